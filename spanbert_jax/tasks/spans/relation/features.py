"""Encodes a sentence with its two entities marked.

An entity with a type is replaced by a placeholder such as [SUBJ-PERSON]. An entity without one
stands between markers such as [SUBJ] and [/SUBJ].
"""

import dataclasses
import itertools

import numpy as np

from spanbert_jax.document import Document, Documents, Span
from spanbert_jax.formats.labels.cells import LabelScheme
from spanbert_jax.formats.labels.spelling import known_label
from spanbert_jax.formats.relations.label_sets import LABELS, TACRED_PLACEHOLDERS
from spanbert_jax.runtime.console import format_count, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.classification.labels import class_index
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.features import Features
from spanbert_jax.tasks.spans.relation.metrics import negative_labels
from spanbert_jax.tokenizers.base import Ids, Tokenizer
from spanbert_jax.tokenizers.spacing import spaces_before

ROLES = ("SUBJ", "OBJ")
# Two entities cut a sentence into five parts: before, entity, between, entity and after.
_NUM_PARTS = 5


@dataclasses.dataclass(frozen=True, kw_only=True)
class RelationState(LabelScheme):
    """What a relation model has learnt about its data, besides the labels.

    Attributes:
      placeholders: The token id of each placeholder and marker, by its name.
      running_text: Whether words get the tokens that they have within a sentence. Otherwise, each
        part of the sentence is tokenized as if it began a text.
      threshold: The probability that all relations together must exceed for one to be predicted.
        If it is None, the most likely label is predicted.
    """

    placeholders: dict[str, int] = dataclasses.field(default_factory=dict)
    running_text: bool = True
    threshold: float | None = None


def learn_relation_state(
    documents: Documents, context: Context[RelationState]
) -> tuple[RelationState, Tokenizer]:
    """Collect the relation labels in the training data, and the tokens that mark its entities.

    The results are the model's metadata, and a tokenizer with those tokens, such as [SUBJ-PERSON],
    added. If the data fits a known benchmark, it gets all of that benchmark's labels and tokens.
    """
    labels = sorted({document.label for document in documents})
    official_labels = LABELS.get(documents[0].corpus.benchmark, [])
    if all(known_label(label, official_labels) for label in labels):
        labels = official_labels
    if len(labels) < 2:
        raise UserError(
            f"data.train has only the label {labels[0]}, but a classifier needs at least two. Add "
            "examples of another label, such as pairs that have no relation."
        )
    if negatives := negative_labels(labels, context.config.relation.negative_label):
        log.info(f"The label that means no relation, and earns no F1: {', '.join(negatives)}.")
    else:
        log.info("No label means no relation. If one does, set relation.negative_label.")

    names = {
        name
        for document in documents
        for role, entity in _entities_in_order(document)
        for name in _marker_names(role, entity)
    }
    if names <= set(TACRED_PLACEHOLDERS):
        names = set(TACRED_PLACEHOLDERS)
    tokenizer = context.tokenizer.with_added_special_tokens(sorted(names))
    placeholders = {name: tokenizer.vocabulary.index(name) for name in sorted(names)}
    return dataclasses.replace(context.state, labels=labels, placeholders=placeholders), tokenizer


def encode_marked_sentences(
    documents: Documents, context: Context[RelationState], with_targets: bool
) -> list[Features]:
    """Encode each sentence for relation classification, with its subject and object marked.

    Special tokens replace or surround the two entities. With `with_targets`, each input also has
    the index of its gold label. A sentence that is too long is shortened, with a warning.
    """
    state, template = context.state, context.template
    max_length = context.config.data.max_length
    max_tokens = template.max_text_tokens(max_length)
    tokenized = _tokenize_parts(documents, context.tokenizer, state.running_text)

    features, num_cut = [], 0
    for document, parts in zip(documents, tokenized, strict=True):
        location = document.location
        for index, (role, entity) in zip((1, 3), _entities_in_order(document), strict=True):
            markers = _marker_ids(role, entity, state.placeholders, location)
            if entity.label:
                parts[index] = markers
            else:
                parts[index] = np.concatenate([markers[:1], parts[index], markers[1:]])
        if sum(map(len, parts)) > max_tokens:
            num_cut += 1
        model_input = template.frame(_join_and_shorten(parts, max_tokens, location))
        targets: tuple[int, ...] = ()
        if with_targets:
            targets = (class_index(document.label, state.labels or (), location),)
        features.append(Features([model_input._replace(targets=targets)], targets))
    if num_cut:
        context.warn(
            f"Cut {num_cut:,} of {format_count(len(documents), 'sentence')} to data.max_length "
            f"({max_length} tokens), keeping the words nearest the entities. Raise that key to "
            "keep the sentences whole."
        )
    return features


def _tokenize_parts(
    documents: Documents, tokenizer: Tokenizer, running_text: bool
) -> list[list[Ids]]:
    """Cut each sentence at its two entities, and return the token ids of the five parts.

    The parts are the text before, the first entity, the text between, the second entity and the
    rest. With `running_text`, a part gets the tokens that it has within the sentence. Otherwise it
    is tokenised as if it began a text.
    """
    texts = [text for document in documents for text in _split_at_entities(document, running_text)]
    ids = list(tokenizer.encode(texts))
    if running_text:
        # Only the part that begins a sentence is encoded as the beginning of a text.
        for index, continuation in enumerate(tokenizer.encode_continuations(texts)):
            if any(texts[index - index % _NUM_PARTS : index]):
                ids[index] = continuation
    return [ids[start : start + _NUM_PARTS] for start in range(0, len(ids), _NUM_PARTS)]


def _split_at_entities(document: Document, running_text: bool) -> list[str]:
    """Cut a sentence into five strings: before, first entity, between, second entity and after.

    With `running_text`, the space before a word goes into that word's string, and the extra spaces
    of TACRED's tokenised text are removed.
    """
    text = document.text
    edges = [edge for _, span in _entities_in_order(document) for edge in (span.start, span.end)]
    if not running_text:
        return [text[start:end] for start, end in itertools.pairwise([0, *edges, None])]
    characters = list(text)
    if document.corpus.benchmark == "tacred":
        # TACRED has a space between any two words. Remove those that ordinary text would lack.
        words = text.split(" ")
        starts = itertools.accumulate((len(word) + 1 for word in words), initial=0)
        for start, has_space in zip(starts, spaces_before(words), strict=False):
            if start and not has_space:
                characters[start - 1] = ""
    # A space belongs to the word after it.
    edges = [len(text[:edge].rstrip(" ")) for edge in edges]
    return ["".join(characters[start:end]) for start, end in itertools.pairwise([0, *edges, None])]


def _entities_in_order(document: Document) -> list[tuple[str, Span]]:
    """Return a relation's two entities from left to right, as ("SUBJ" or "OBJ", span) pairs."""
    return sorted(zip(ROLES, document.arguments, strict=True), key=lambda pair: pair[1].start)


def _marker_names(role: str, entity: Span) -> list[str]:
    """Return the special tokens that mark an entity whose `role` is "SUBJ" or "OBJ".

    An entity with a type gets one, such as [SUBJ-PERSON], which replaces it. Any other gets two,
    such as [SUBJ] and [/SUBJ], which surround it.
    """
    return [f"[{role}-{entity.label.upper()}]"] if entity.label else [f"[{role}]", f"[/{role}]"]


def _marker_ids(role: str, entity: Span, known: dict[str, int], location: str) -> Ids:
    """Return the ids of the special tokens, such as [SUBJ-PERSON], that mark an entity.

    `role` is "SUBJ" or "OBJ", and `known` maps the model's special tokens to their ids. A token
    that it lacks raises a `UserError` that begins with `location`.
    """
    names = _marker_names(role, entity)
    if names[0] not in known:
        raise UserError(
            f"{location}: the model has no token {names[0]} to mark this entity with. It was "
            f"trained with {' '.join(known)}. Give the entity one of the types in that list (in a "
            f"string, write <e1 type=PERSON>), or no type if the list has [{role}]."
        )
    return np.array([known[name] for name in names], np.int32)


def _join_and_shorten(parts: list[Ids], max_tokens: int, location: str) -> Ids:
    """Concatenate a sentence's token ids, and shorten them to at most `max_tokens`.

    The five `parts` are the text before, the first entity, the text between, the second entity and
    the rest. The tokens farthest from both entities are dropped. If the entities alone are too
    long, a `UserError` is raised that begins with `location`.
    """
    ids = np.concatenate(parts)
    if len(ids) <= max_tokens:
        return ids
    if len(parts[1]) + len(parts[3]) > max_tokens:
        raise UserError(
            f"{location}: the two entities alone have more tokens than data.max_length allows. "
            "Raise data.max_length, or mark shorter entities."
        )
    before, first, between, second, after = (np.arange(1, len(part) + 1) for part in parts)
    distances = np.concatenate(
        [
            before[::-1],
            np.zeros_like(first),
            np.minimum(between, between[::-1]),
            np.zeros_like(second),
            after,
        ]
    )
    return ids[np.sort(np.argsort(distances, kind="stable")[:max_tokens])]
