"""Learns the entity types from the training data, and cuts documents into model inputs."""

import dataclasses
import statistics
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from spanbert_jax.data.windows import Window
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.entities.spans import has_nesting
from spanbert_jax.formats.labels.spelling import distinct_labels
from spanbert_jax.runtime.console import format_count, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.features import Features
from spanbert_jax.tasks.spans.entities.candidates import (
    NO_CANDIDATE,
    CandidateLabeller,
    Classes,
    OpenClasses,
)
from spanbert_jax.tasks.spans.entities.tokens import (
    DocumentTokens,
    tokenize_documents,
    tokenize_for_tagger,
)
from spanbert_jax.tokenizers.sentences import find_words

_MAX_TYPES = 1000
# By default, candidates are long enough for this fraction of the training entities.
_COVERED_FRACTION = 0.995
_MIN_SPAN_LENGTH = 8
_SURVEYED_DOCUMENTS = 200


@dataclasses.dataclass(frozen=True, kw_only=True)
class EntityState:
    """What an entity model has learnt about its data.

    Attributes:
      labels: The entity types.
      max_span_length: The number of tokens in the longest candidate, unless the config sets it.
      nested: Whether the training data has entities within entities.
      by_sentence: Whether the training data came one sentence at a time. Running text is then
        encoded one sentence at a time too.
      threshold: The probability of being an entity that a span must exceed to be predicted.
      tags: The tags of a published token classifier, which uses none of the other attributes.
    """

    labels: list[str] = dataclasses.field(default_factory=list)
    max_span_length: int = 1
    nested: bool = False
    by_sentence: bool = False
    threshold: float = 0.5
    tags: list[str] | None = None


class EntityLayout(NamedTuple):
    """What decoding needs to know about a document's inputs.

    Attributes:
      tokens: The document's tokens.
      windows: The window that each input holds.
      classes: The gold class of each span. It is None for a published token classifier.
      open_classes: The types that the document was not annotated for.
    """

    tokens: DocumentTokens
    windows: list[Window]
    classes: Classes | None
    open_classes: OpenClasses


def learn_entity_state(documents: Documents, context: Context[EntityState]) -> EntityState:
    """Find the entity types in the training data, how long entities are, and whether they nest."""
    spans_by_document = [document.spans or () for document in documents]
    labels = distinct_labels(span.label for spans in spans_by_document for span in spans)
    if not 1 <= len(labels) <= _MAX_TYPES:
        raise UserError(
            f"data.train has {format_count(len(labels), 'type')} of entity, but training needs "
            f"from 1 to {_MAX_TYPES:,}. Check how the labels are read with `spanbert inspect`. If "
            "the files have several columns, set entities.tag_columns to those that hold the tags."
        )
    tokenized = tokenize_documents(documents, context.tokenizer, by_sentence=False)
    lengths = [
        last - first + 1
        for spans, tokens in zip(spans_by_document, tokenized, strict=True)
        for first, last in filter(None, tokens.locate(spans))
    ]
    covering_length = int(np.quantile(lengths or [0], _COVERED_FRACTION, method="higher"))
    sample = documents[:: max(1, len(documents) // _SURVEYED_DOCUMENTS)]
    sentence_counts = [len(find_words(document.text).sentence_starts) for document in sample]
    state = EntityState(
        labels=labels,
        max_span_length=max(covering_length, _MIN_SPAN_LENGTH),
        nested=any(map(has_nesting, documents)),
        by_sentence=statistics.median(sentence_counts) <= 1,
    )
    context = dataclasses.replace(context, state=state)
    log.info(
        f"Fine-tuning for {'nested' if may_nest(context) else 'flat'} entities of up to "
        f"{max_span_length(context)} tokens: {', '.join(labels)[:300]}."
    )
    return state


def encode_entities(
    documents: Documents, context: Context[EntityState], with_targets: bool
) -> list[Features]:
    """Tokenise documents for entity recognition, with one model input for each window of tokens.

    With `with_targets`, each input has the target `classes`: the gold class of each of its spans.
    If any document is only partly annotated, all inputs also have the target `open_classes`: the
    entity types that were not annotated. With `train.soft_labels`, they have `certainties`: the
    probability of each span's class. Gold entities that the model cannot predict cause a warning.
    """
    state, tokenizer, template = context.state, context.tokenizer, context.template
    if state.tags:
        tokenized = [tokenize_for_tagger(document, tokenizer) for document in documents]
    else:
        tokenized = tokenize_documents(documents, tokenizer, state.by_sentence)
    max_tokens = template.max_text_tokens(context.config.data.max_length)
    num_widths = max_span_length(context)
    labeller = CandidateLabeller(state.labels, num_widths)
    has_partial_labels = any(document.coverage for document in documents)

    features = []
    for document, tokens in zip(documents, tokenized, strict=True):
        windows = list(tokens.windows(max_tokens, reach=num_widths - 1))
        inputs = [template.frame(tokens.ids[window.tokens]) for window in windows]
        classes = None if state.tags else labeller.gold_classes(document, tokens)
        open_classes = labeller.open_classes(document)
        if with_targets and classes is not None:
            is_soft = context.config.train.soft_labels
            certainties = _certainties(document, tokens, num_widths) if is_soft else None
            for index, window in enumerate(windows):
                targets: dict[str, np.ndarray] = {
                    "classes": _window_targets(classes, window, NO_CANDIDATE)
                }
                if certainties is not None:
                    targets["certainties"] = _window_targets(certainties, window, 1)
                if has_partial_labels:
                    targets["open_classes"] = np.tile(open_classes, (len(targets["classes"]), 1))
                inputs[index] = inputs[index]._replace(token_targets=targets)
        features.append(Features(inputs, EntityLayout(tokens, windows, classes, open_classes)))
    for warning in labeller.warnings():
        context.warn(warning)
    return features


def may_nest(context: Context[EntityState]) -> bool:
    """Return whether one predicted entity may lie within another. The config overrides the data."""
    configured = context.config.entities.nested
    return context.state.nested if configured is None else configured


def max_span_length(context: Context[EntityState]) -> int:
    """Return the number of tokens in the longest span that the model can predict as an entity.

    It is at most half a window, since a window must hold a whole candidate and still advance.
    """
    requested = context.config.entities.max_span_length or context.state.max_span_length
    return min(requested, max((context.config.data.max_length - 2) // 2, 1))


def _certainties(
    document: Document, tokens: DocumentTokens, num_widths: int
) -> Float[np.ndarray, "tokens widths"]:
    """Return each span's score in a document, or 1 for a span that has none."""
    certainties = np.ones((len(tokens.ids), num_widths), np.float16)
    scored = [span for span in document.spans or () if span in document.scores]
    for span, place in zip(scored, tokens.locate(scored), strict=True):
        if place and (width := place[1] - place[0]) < num_widths:
            certainties[place[0], width] = np.clip(document.scores[span], 0, 1)
    return certainties


def _window_targets(targets: np.ndarray, window: Window, elsewhere: int) -> np.ndarray:
    """Cut a document's span targets down to one window, with rows for its two special tokens.

    Windows overlap, and each token belongs to the core of only one. Spans that start outside this
    window's core get the value `elsewhere`, so that the loss can count each span only once.
    """
    length = window.tokens.stop - window.tokens.start + 2  # With the two special tokens.
    in_window = np.full((length, targets.shape[1]), elsewhere, targets.dtype)
    in_window[window.core_positions] = targets[window.core]
    return in_window
