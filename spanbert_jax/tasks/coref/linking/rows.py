"""Lays out a stretch of a text, and mentions in it, as the arrays of one row."""

import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Integer

from spanbert_jax.config.schema import Config
from spanbert_jax.tasks.coref.linking.cues import Cues, cues_of, own_features, pair_features
from spanbert_jax.tasks.coref.linking.english import head_of, plain
from spanbert_jax.tasks.coref.linking.texts import Text
from spanbert_jax.tasks.coref.linking.vectors import WordVectors

Row = dict[str, np.ndarray]

DIVISORS = (8, 4, 2)


class Labelled(NamedTuple):
    text: Text
    cues: Cues  # Of the gold mentions.
    entities: Integer[np.ndarray, " mentions"]


def labelled(text: Text) -> Labelled:
    owners = {span: n for n, own in enumerate(text.document.clusters or []) for span in own}
    cues = cues_of(text.document, owners)
    spans = zip(cues.start.tolist(), cues.stop.tolist(), strict=True)
    return Labelled(text, cues, np.array([owners[span] for span in spans], int))


def entity_slots(mentions: int) -> int:
    """In a training row."""
    return mentions // 2


def shrinkage(fits: Callable[[int], bool]) -> int:
    """By how much to divide a row's sizes for a short text. Each choice compiles once."""
    return next((divisor for divisor in DIVISORS if fits(divisor)), 1)


def shrinkage_for(texts: Sequence[Labelled], config: Config) -> int:
    """A row is shrunk only if it still holds the whole of any of the texts."""

    def fits(divisor: int) -> bool:
        words, slots = config.linking.words // divisor, config.linking.mentions // divisor
        return all(
            len(x.text) <= words
            and len(x.entities) <= slots
            and len(np.unique(x.entities)) <= entity_slots(slots) > 0
            for x in texts
        )

    return shrinkage(fits)


def padded(values: np.ndarray, *sizes: int) -> np.ndarray:
    """With zeros, along its first axes."""
    result = np.zeros((*sizes, *values.shape[len(sizes) :]), values.dtype)
    result[tuple(map(slice, values.shape))] = values
    return result


def word_row(text: Text, start: int, stop: int, vectors: WordVectors, size: int) -> Row:
    arrays = {
        "vectors": vectors(text, start, stop),
        "flags": text.flags[start:stop],
        "is_word": np.ones(stop - start, bool),
    }
    return {name: padded(values, size) for name, values in arrays.items()}


def span_row(text: Text, spans: Integer[np.ndarray, "mentions 2"], start: int, size: int) -> Row:
    """`start` is the word at which the row begins."""
    heads = [head_of(list(map(plain, text.document.words[a:b]))) for a, b in spans.tolist()]
    starts, stops = spans.T - start
    arrays = {"starts": starts, "heads": starts + np.array(heads, int), "lasts": stops - 1}
    return {name: padded(values, size) for name, values in arrays.items()}


def candidates(text: Text, start: int, stop: int, widths: int) -> Bool[np.ndarray, "widths words"]:
    """By their length less one, and their first word. None crosses a sentence's edge."""
    starts, edges = np.arange(start, stop), text.sentence_edges
    limits = np.minimum(edges[np.searchsorted(edges, starts, "right")], stop)
    return starts + np.arange(widths)[:, None] < limits


def gold_among(
    spans: Integer[np.ndarray, "mentions 2"], start: int, shape: tuple[int, ...]
) -> Bool[np.ndarray, "widths words"]:
    """Laid out as `candidates` are."""
    marks, places = np.zeros(shape, bool), np.stack([np.diff(spans)[:, 0] - 1, spans[:, 0] - start])
    marks[tuple(places[:, ((places.T >= 0) & (shape > places.T)).all(axis=1)])] = True
    return marks


def training_row(
    gold: Labelled, vectors: WordVectors, config: Config, rng: random.Random, divisor: int = 1
) -> Row:
    (text, cues, entities), words, slots = gold, config.linking.words, config.linking.mentions
    start, stop = _random_stretch(gold, words, slots, rng)
    words, slots = words // divisor, slots // divisor
    inside = np.flatnonzero((start <= cues.start) & (cues.stop <= stop))
    _, firsts, numbers = np.unique(entities[inside], return_index=True, return_inverse=True)
    # An entity that began before the row is neither new nor in it.
    is_judged = np.ones(len(inside), bool)
    is_judged[firsts] = ~np.isin(
        entities[inside][firsts], entities[: inside.min(initial=len(entities))]
    )
    shape, spans = (config.coref.max_span_length, words), np.stack([cues.start, cues.stop], axis=1)
    return {
        **word_row(text, start, stop, vectors, words),
        **span_row(text, spans[inside], start, slots),
        "own_features": padded(own_features(cues[inside]), slots),
        "is_candidate": padded(candidates(text, start, stop, shape[0]), *shape),
        "is_mention": gold_among(spans, start, shape),
        "entities": padded(numbers, slots),
        "is_real": padded(np.ones_like(is_judged), slots),
        "is_judged": padded(is_judged, slots),
        "pair_features": padded(pair_features(cues[inside], cues[inside]), slots, slots),
    }


def _random_stretch(gold: Labelled, words: int, slots: int, rng: random.Random) -> tuple[int, int]:
    """Grows from a random sentence while the row has room, to the side that is drawn first."""
    (text, cues, entities), edges = gold, gold.text.sentence_edges.tolist()

    def fits(start: int, stop: int) -> bool:
        inside = entities[(start <= cues.start) & (cues.stop <= stop)]
        has_room = stop - start <= words and len(inside) <= slots
        return has_room and len(np.unique(inside)) <= entity_slots(slots)

    # Stretches that would stick out are moved back in, so a text's two ends are not neglected.
    wanted = rng.randrange(-words // 2, max(len(text) - words // 2, 1))
    first = last = min(int(np.searchsorted(edges, wanted)), len(edges) - 2)
    while last + 1 < len(edges) and fits(edges[first], edges[last + 1]):
        last += 1
    if last == first:  # One sentence with too many mentions.
        stops = range(edges[first + 1], edges[first], -1)
        return edges[first], next(stop for stop in stops if fits(edges[first], stop))
    while first and fits(edges[first - 1], edges[last]):
        first -= 1
    return edges[first], edges[last]
