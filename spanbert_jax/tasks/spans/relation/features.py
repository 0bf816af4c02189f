"""Typed entities become placeholders in the sentence, and the others get markers."""

import dataclasses
import itertools

import numpy as np

from spanbert_jax.document import Document, Documents, Span
from spanbert_jax.formats.labels.cells import LabelScheme
from spanbert_jax.formats.labels.relation_sets import LABELS, TACRED_PLACEHOLDERS
from spanbert_jax.formats.labels.spelling import known_label
from spanbert_jax.runtime.console import counted, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.classification.labels import class_index
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.features import Features
from spanbert_jax.tasks.spans.relation.metrics import negative_labels
from spanbert_jax.tokenizers.base import Ids, Tokenizer
from spanbert_jax.tokenizers.spacing import spaces_before

_PARTS = 5  # Of a sentence with two entities.


@dataclasses.dataclass(frozen=True, kw_only=True)
class RelationState(LabelScheme):
    placeholders: dict[str, int] = dataclasses.field(default_factory=dict)  # And markers, with ids.
    running_text: bool = True  # Whether words get the pieces that they have in a sentence.
    threshold: float | None = None  # Without one, the likeliest label wins.


def learn(
    documents: Documents, context: Context[RelationState], tokenizer: Tokenizer
) -> tuple[RelationState, Tokenizer]:
    official, labels = LABELS.get(documents[0].benchmark, []), sorted({x.label for x in documents})
    if all(known_label(label, official) for label in labels):
        labels = official
    if len(labels) < 2:
        raise UserError(f"data.train has only the label {labels[0]}. Add examples of another.")
    if negatives := negative_labels(labels, context.config.relation.negative_label):
        log.info(f"The label that means no relation, and earns no F1: {', '.join(negatives)}.")
    else:
        log.info("No label means no relation. If one does, set relation.negative_label.")
    names = {name for x in documents for pair in _entities(x) for name in _tokens_for(*pair)}
    if names <= set(TACRED_PLACEHOLDERS):
        names = set(TACRED_PLACEHOLDERS)
    tokenizer = tokenizer.with_controls(sorted(names))
    placeholders = {name: tokenizer.pieces.index(name) for name in sorted(names)}
    return dataclasses.replace(context.state, labels=labels, placeholders=placeholders), tokenizer


def encode(
    documents: Documents, context: Context[RelationState], tokenizer: Tokenizer, with_targets: bool
) -> list[Features]:
    state, length, template = (
        context.state,
        context.config.data.max_length,
        context.template,
    )
    texts = [text for document in documents for text in _parts(document, state.running_text)]
    encoded = iter(tokenizer.encode(texts))
    if state.running_text:
        # Only what begins a sentence is encoded as the beginning of a text.
        rest = tokenizer.encode_continuations(texts)
        is_first = [not "".join(texts[n - n % _PARTS : n]) for n in range(len(texts))]
        encoded = (a if first else b for a, b, first in zip(encoded, rest, is_first, strict=True))
    features, cut, room = [], 0, template.room(length)
    for document in documents:
        parts, location = [next(encoded)], document.location
        for role, entity in _entities(document):
            words, ids = next(encoded), _ids_for(role, entity, state.placeholders, location)
            parts += [
                ids if entity.label else np.concatenate([ids[:1], words, ids[1:]]),
                next(encoded),
            ]
        cut += sum(map(len, parts)) > room
        each = template.frame(_around_entities(parts, room, location))
        targets = (
            (class_index(document.label, state.labels or (), location),) if with_targets else ()
        )
        features.append(Features([each._replace(targets=targets)], targets))
    if cut:
        context.warn(
            f"Cut {cut:,} of {counted(len(documents), 'sentence')} to data.max_length ({length} "
            "pieces), keeping the words nearest the entities."
        )
    return features


def _parts(document: Document, running_text: bool) -> list[str]:
    """What comes before, in, between, in and after the entities."""
    text, edges = document.text, [edge for _, x in _entities(document) for edge in x[:2]]
    if not running_text:
        return [text[start:end] for start, end in itertools.pairwise([0, *edges, None])]
    letters = list(text)
    if document.benchmark == "tacred":  # Its text has a space between any two words.
        words = text.split(" ")
        starts = itertools.accumulate((len(word) + 1 for word in words), initial=0)
        for start, has_space in zip(starts, spaces_before(words), strict=False):
            if start and not has_space:
                letters[start - 1] = ""
    # A space belongs to the word after it.
    edges = [len(text[:edge].rstrip(" ")) for edge in edges]
    return ["".join(letters[start:end]) for start, end in itertools.pairwise([0, *edges, None])]


def _ids_for(role: str, entity: Span, known: dict[str, int], location: str) -> Ids:
    names = _tokens_for(role, entity)
    if names[0] not in known:
        raise UserError(
            f"{location}: the model has no token {names[0]}. It was trained with "
            f"{' '.join(known)}; give the entity one of those types (<e1 type=PERSON> in a "
            "string), or none for markers."
        )
    return np.array([known[name] for name in names], np.int32)


def _entities(document: Document) -> list[tuple[str, Span]]:
    """From left to right."""
    return sorted(zip(("SUBJ", "OBJ"), document.arguments, strict=True), key=lambda x: x[1].start)


def _tokens_for(role: str, entity: Span) -> list[str]:
    return [f"[{role}-{entity.label.upper()}]"] if entity.label else [f"[{role}]", f"[/{role}]"]


def _around_entities(parts: list[Ids], room: int, location: str) -> Ids:
    """`parts` alternate between context and entity. The context farthest from both goes first."""
    ids = np.concatenate(parts)
    if len(ids) <= room:
        return ids
    if len(parts[1]) + len(parts[3]) > room:
        raise UserError(
            f"{location}: the entities alone are longer than data.max_length. Raise it."
        )
    before, first, between, second, after = (np.arange(1, len(part) + 1) for part in parts)
    distances = np.concatenate(
        [before[::-1], 0 * first, np.minimum(between, between[::-1]), 0 * second, after]
    )
    return ids[np.sort(np.argsort(distances, kind="stable")[:room])]
