"""Lays out a stretch of a text, and mentions in it, as the arrays of one row."""

import itertools
import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Integer

from spanbert_jax.config.schema import Config
from spanbert_jax.document import Edges
from spanbert_jax.formats.clusters.conventions import is_partial
from spanbert_jax.tasks.coref.linking.cues import Cues, cues_of, own_features
from spanbert_jax.tasks.coref.linking.detection import spans_in
from spanbert_jax.tasks.coref.linking.pairs import pair_features
from spanbert_jax.tasks.coref.linking.texts import Text
from spanbert_jax.tasks.coref.linking.vectors import WordVectors

Row = dict[str, np.ndarray]

DIVISORS = (8, 4, 2)
_WORDS_A_MENTION = 5
# A partly labelled passage has one decision where another text has a dozen.
_PARTIAL_WEIGHT = 3


class Labelled(NamedTuple):
    text: Text
    cues: Cues  # Of the mentions to link.
    entities: Integer[np.ndarray, " mentions"]
    convention: int


def labelled(text: Text, convention: int, cue_set: int, others: Sequence[Edges] = ()) -> Labelled:
    """The `others` are spans that nothing refers to."""
    owners = text.gold | dict(zip(others, itertools.count(len(text.document.clusters or []))))
    cues = cues_of(text.document, owners, text.lexicon, cue_set)
    if is_partial(text.document):  # The mentions between its own are unknown, but not absent.
        cues.order += cues.head // _WORDS_A_MENTION
    spans = zip(cues.start.tolist(), cues.stop.tolist(), strict=True)
    return Labelled(text, cues, np.array([owners[span] for span in spans], int), convention)


def entity_slots(mentions: int) -> int:
    """In a training row."""
    return mentions // 2


def shrinkage(fits: Callable[[int], bool]) -> int:
    """By how much to divide a row's sizes for a short text. Each choice compiles once."""
    return next((divisor for divisor in DIVISORS if fits(divisor)), 1)


def fits_row(texts: Sequence[Labelled], config: Config, divisor: int) -> bool:
    words, slots = config.linking.words // divisor, config.linking.mentions // divisor
    return (
        sum(len(x.text) for x in texts) <= words
        and sum(len(x.entities) for x in texts) <= slots
        and sum(len(np.unique(x.entities)) for x in texts) <= entity_slots(slots) > 0
    )


def shrinkage_for(batch: Sequence[Sequence[Labelled]], config: Config) -> int:
    """Rows are shrunk only if each still holds the whole of its texts."""
    return shrinkage(lambda divisor: all(fits_row(texts, config, divisor) for texts in batch))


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
    heads = np.array([text.head_of(span) for span in spans.tolist()], int)
    starts, stops = spans.T - start
    arrays = {"starts": starts, "heads": heads - start, "lasts": stops - 1}
    return {name: padded(values, size) for name, values in arrays.items()}


def detection_targets(text: Text, start: int, stop: int, widths: int, size: int) -> Row:
    """They are laid out as `spans_in` has them."""
    spans, marks = np.array(list(text.gold), int).reshape(-1, 2), np.zeros((widths, size), bool)
    places = np.stack([np.diff(spans)[:, 0] - 1, spans[:, 0] - start])
    marks[tuple(places[:, ((places.T >= 0) & (marks.shape > places.T)).all(axis=1)])] = True
    is_known = spans_in(text, start, stop, widths) & (not is_partial(text.document))
    return {"is_known": padded(is_known, widths, size), "is_mention": marks}


def training_row(
    texts: Sequence[Labelled],
    vectors: WordVectors,
    config: Config,
    rng: random.Random,
    divisor: int = 1,
) -> Row:
    """It holds a stretch of one text, or several partly labelled ones that fit it together."""
    options, widths = config.linking, config.coref.max_span_length
    words, slots = options.words // divisor, options.mentions // divisor
    by_word: list[Row] = []
    by_mention: list[Row] = []
    all_cues, done = [], 0
    for number, gold in enumerate(texts):
        text, cues, entities, _ = gold
        start, stop = _random_stretch(gold, options.words, options.mentions, rng)
        inside = np.flatnonzero((start <= cues.start) & (cues.stop <= stop))
        _, firsts, numbers = np.unique(entities[inside], return_index=True, return_inverse=True)
        # An entity that began before the row is neither new nor in it.
        weights, earlier = np.ones(len(inside), np.float32), inside.min(initial=len(entities))
        weights[firsts] = ~np.isin(entities[inside][firsts], entities[:earlier])
        spans = np.stack([cues.start, cues.stop], axis=1)[inside]
        targets = {
            "entities": numbers + sum(len(set(x["entities"])) for x in by_mention),
            "texts": np.full(len(inside), number + 1),
            "weights": weights * (_PARTIAL_WEIGHT if is_partial(text.document) else 1),
        }
        by_mention.append(span_row(text, spans, start - done, len(spans)) | targets)
        by_word.append(word_row(text, start, stop, vectors, stop - start))
        all_cues.append(cues[inside])
        done += stop - start
    cues = np.concatenate(all_cues).view(np.recarray)
    return {
        **_joined(by_word, words),
        **_joined(by_mention, slots),
        **detection_targets(text, start, stop, widths, words),
        "convention": np.array(texts[0].convention, np.int32),
        "own_features": padded(own_features(cues), slots),
        "pair_features": padded(pair_features(cues, cues, options.cue_set), slots, slots),
    }


def _joined(parts: Sequence[Row], size: int) -> Row:
    return {name: padded(np.concatenate([x[name] for x in parts]), size) for name in parts[0]}


def _random_stretch(gold: Labelled, words: int, slots: int, rng: random.Random) -> tuple[int, int]:
    """Grows from a random sentence while the row has room, to the side that is drawn first."""
    (text, cues, entities, _), edges = gold, gold.text.sentence_edges.tolist()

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
