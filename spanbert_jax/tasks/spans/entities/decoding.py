"""Turns the scores of all candidate spans, or a published model's tags, into entities."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from spanbert_jax.data.windows import Window
from spanbert_jax.document import Document, Span
from spanbert_jax.formats.entities.spans import in_layers
from spanbert_jax.formats.entities.tags import chunks_of, is_tag, scheme_of, tags_for
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.features import Prediction
from spanbert_jax.tasks.spans.entities.candidates import (
    NO_CANDIDATE,
    NO_ENTITY,
    UNKNOWN,
    OpenClasses,
    possible_classes,
)
from spanbert_jax.tasks.spans.entities.features import EntityLayout, EntityState, may_nest
from spanbert_jax.tasks.spans.entities.tokens import DocumentTokens
from spanbert_jax.tasks.spans.nesting import keep_compatible_spans
from spanbert_jax.tasks.thresholds import MIN_THRESHOLD


class Candidate(NamedTuple):
    """A span that may be an entity.

    Attributes:
      probability: The probability of its most likely type.
      first: Its first token.
      last: Its last token.
      type: The index of its most likely type.
      entity_probability: The probability that it is an entity of any type.
    """

    probability: float
    first: int
    last: int
    type: int
    entity_probability: float = 1.0


def decode_entities(
    document: Document, layout: EntityLayout, outputs: Iterator[Any], context: Context[EntityState]
) -> Prediction:
    """Predict a document's named entities from the model's outputs, and compute the loss.

    `outputs` yields the log-probabilities for each window of tokens that `layout` lists. The
    prediction's `details` keep the less likely spans too, so that `choose_entities` can apply
    another threshold later.
    """
    tokens, state = layout.tokens, context.state
    window_outputs = zip(layout.windows, outputs, strict=True)
    if state.tags:
        cores = [output[window.core_positions] for window, output in window_outputs]
        log_probs = np.concatenate([np.zeros((0, len(state.tags))), *cores])
        return _decode_tags(
            document, tokens, log_probs, state.tags, context.config.entities.threshold
        )

    threshold = context.config.entities.threshold or state.threshold
    candidates: list[Candidate] = []
    loss = 0.0
    for window, output in window_outputs:
        likely, window_loss = _likely_candidates(
            output, layout, window, min(threshold, MIN_THRESHOLD)
        )
        candidates += likely
        loss += window_loss
    num_words = int((tokens.starts >= 0).sum())
    undecided = Prediction(document, loss, num_words, (tokens, candidates))
    return choose_entities(undecided, threshold, context)


def choose_entities(
    prediction: Prediction, threshold: float, context: Context[EntityState]
) -> Prediction:
    """Return a prediction with its entities selected by a probability threshold.

    `prediction.details` holds the scored spans. Those whose probability of being an entity exceeds
    `threshold` are taken from the likeliest down, skipping any that overlaps one already taken,
    unless it nests and nesting is allowed.
    """
    tokens, candidates = prediction.details
    likely = [candidate for candidate in candidates if candidate.entity_probability > threshold]
    scores = {}
    for candidate in compatible_candidates(likely, len(tokens.ids), may_nest(context)):
        start, end = int(tokens.starts[candidate.first]), int(tokens.ends[candidate.last])
        scores[Span(start, end, context.state.labels[candidate.type])] = candidate.probability
    document = prediction.document.replace(spans=tuple(scores), scores=scores, coverage=None)
    return prediction._replace(document=document)


def compatible_candidates(
    candidates: list[Candidate], num_tokens: int, nested: bool
) -> Iterator[Candidate]:
    """Yield candidate entities from the likeliest down, skipping any that clash with one before.

    Candidates clash if they overlap, except that with `nested` one may lie within another.
    """
    ranked = sorted(candidates, reverse=True)
    edges = ((candidate.first, candidate.last) for candidate in ranked)
    return itertools.compress(ranked, keep_compatible_spans(edges, num_tokens, nested))


def _likely_candidates(
    log_probs: Float[np.ndarray, "tokens widths classes"],
    layout: EntityLayout,
    window: Window,
    threshold: float,
) -> tuple[list[Candidate], float]:
    """Return the spans in one window of a document that may be entities, and the window's loss.

    A span is returned if its probability of being an entity of any type exceeds `threshold`.
    """
    assert layout.classes is not None
    gold, core = layout.classes[window.core], log_probs[window.core_positions]
    starts, widths = np.nonzero(gold != NO_CANDIDATE)
    loss = _loss(core, starts, widths, gold[starts, widths], layout.open_classes)

    entity_probabilities = -np.expm1(core[starts, widths, NO_ENTITY])
    is_likely = entity_probabilities > threshold
    starts, widths = starts[is_likely], widths[is_likely]
    type_probabilities = np.exp(core[starts, widths, NO_ENTITY + 1 :])
    firsts = window.core.start + starts
    fields = (
        type_probabilities.max(axis=1),
        firsts,
        firsts + widths,
        type_probabilities.argmax(axis=1),
        entity_probabilities[is_likely],
    )
    return list(map(Candidate, *(field.tolist() for field in fields))), float(loss)


def _loss(
    log_probs: Float[np.ndarray, "tokens widths classes"],
    starts: Int[np.ndarray, " spans"],
    widths: Int[np.ndarray, " spans"],
    gold: Int[np.ndarray, " spans"],
    open_classes: OpenClasses,
) -> float:
    """Return the cross-entropy of entity classification, summed over the given spans.

    `open_classes` marks the types that the document was not annotated for. With such partial
    labels, a span's loss is the negative log of the total probability of the classes that it may
    have.
    """
    if not open_classes.any() and (gold >= NO_ENTITY).all():
        return -log_probs[starts, widths, gold].sum(dtype=float)
    allowed = np.where(possible_classes(gold, open_classes), log_probs[starts, widths], -np.inf)
    return -np.logaddexp.reduce(allowed[gold != UNKNOWN], axis=-1).sum(dtype=float)


def _decode_tags(
    document: Document,
    tokens: DocumentTokens,
    log_probs: Float[np.ndarray, "tokens tags"],
    tag_names: Sequence[str],
    threshold: float | None,
) -> Prediction:
    """Turn a token classifier's BIO-style tags into entities, and compute the loss.

    A word has the tag of its first token, and an entity's score is the mean probability of its
    words' tags. A bare type such as PER, without a prefix or suffix as in B-PER or PER-B, is read
    as I-PER. If there is a `threshold`, entities with a lower score are left out.
    """
    tags = [name if is_tag(name) else f"I-{name}" for name in tag_names]
    starts, ends = tokens.starts, tokens.ends
    word_log_probs = log_probs[starts >= 0]
    words = list(zip(starts[starts >= 0].tolist(), ends[ends >= 0].tolist(), strict=True))
    probabilities = np.exp(word_log_probs.max(axis=1))
    predicted_tags = [tags[index] for index in word_log_probs.argmax(axis=1)]
    scores = {}
    for first, stop, label, _ in chunks_of(predicted_tags):
        span = Span(words[first][0], words[stop - 1][1], label)
        score = float(probabilities[first:stop].mean())
        if document.text[span.start : span.end].strip() and score >= (threshold or 0):
            scores[span] = score

    gold_spans = document.spans or ()
    on_word_edges = list(itertools.compress(gold_spans, tokens.locate(gold_spans)))
    gold_tags = tags_for(next(iter(in_layers(on_word_edges)), []), words, scheme_of(tags))
    losses = [
        -word_log_probs[word, tags.index(tag)] for word, tag in enumerate(gold_tags) if tag in tags
    ]
    predicted = document.replace(spans=tuple(scores), scores=scores, coverage=None)
    return Prediction(predicted, float(sum(losses)), len(losses))
