"""Builds the linker's inputs: a stretch of a text and its mentions, as arrays of a fixed size."""

import itertools
import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Integer

from spanbert_jax.config.schema import Config
from spanbert_jax.document import Edges
from spanbert_jax.inference.runner import Arrays
from spanbert_jax.tasks.coref.linking.cues import (
    Cues,
    compute_cues,
    mention_features,
    mention_spans,
)
from spanbert_jax.tasks.coref.linking.detection import allowed_spans
from spanbert_jax.tasks.coref.linking.pairs import pair_features
from spanbert_jax.tasks.coref.linking.texts import EncodedText
from spanbert_jax.tasks.coref.linking.vectors import WordVectors

# The arrays of a short text are smaller by one of these factors. Each size is compiled once.
SIZE_DIVISORS = (8, 4, 2)
_WORDS_PER_MENTION = 5
# A partly labelled passage has one decision where a fully labelled one has a dozen.
_PARTIAL_TEXT_WEIGHT = 3


class LabelledText(NamedTuple):
    """A text with the mentions that the linker learns to link.

    Attributes:
        text: The text.
        cues: The cues of the mentions, in the order of linking.
        clusters: The number of each mention's gold cluster.
        convention: The index of the text's annotation convention among those of the model.
    """

    text: EncodedText
    cues: Cues
    clusters: Integer[np.ndarray, " mentions"]
    convention: int


def label_text(
    text: EncodedText, config: Config, convention: int = 0, distractors: Sequence[Edges] = ()
) -> LabelledText:
    """Prepare a text for coreference training: list its mentions' features and gold clusters.

    Args:
        text: A text with gold clusters.
        config: The run's config.
        convention: The index of the annotation scheme of the text's corpus, among the model's.
        distractors: Further spans, as negative examples. Each forms a cluster by itself.
    """
    new_numbers = itertools.count(len(text.source.clusters or []))
    cluster_of = text.gold_mentions | dict(zip(distractors, new_numbers, strict=False))
    cues = compute_cues(text.source, cluster_of, text.lexicon, config.linking)
    if text.source.is_partial:  # Estimate the unlabelled mentions in between, for the distances.
        cues.order += cues.head // _WORDS_PER_MENTION
    clusters = np.array([cluster_of[span] for span in mention_spans(cues)], int)
    return LabelledText(text, cues, clusters, convention)


def max_clusters(max_mentions: int) -> int:
    """Return how many coreference clusters fit in an example with room for `max_mentions`."""
    return max_mentions // 2


def largest_divisor(fits: Callable[[int], bool]) -> int:
    """Return the largest factor (8, 4 or 2) by which padded arrays can shrink, or else 1.

    `fits(divisor)` tells whether the data still fits into arrays that are so many times smaller.
    """
    return next((divisor for divisor in SIZE_DIVISORS if fits(divisor)), 1)


def fit_in_one_example(texts: Sequence[LabelledText], config: Config, divisor: int) -> bool:
    """Return whether all these texts fit together into one padded training example.

    The limits on its words, mentions and clusters are those of the config, divided by `divisor`.
    """
    max_mentions = config.linking.mentions // divisor
    return (
        max_clusters(max_mentions) > 0
        and sum(len(gold.text) for gold in texts) <= config.linking.words // divisor
        and sum(len(gold.clusters) for gold in texts) <= max_mentions
        and sum(len(np.unique(gold.clusters)) for gold in texts) <= max_clusters(max_mentions)
    )


def batch_divisor(batch: Sequence[Sequence[LabelledText]], config: Config) -> int:
    """Return the largest factor by which a batch's padded arrays can shrink and hold its texts.

    `batch` lists the texts of each example. The factor is 8, 4, 2 or 1.
    """
    return largest_divisor(
        lambda divisor: all(fit_in_one_example(texts, config, divisor) for texts in batch)
    )


def pad(values: np.ndarray, *sizes: int) -> np.ndarray:
    """Pad the leading axes of an array with zeros, up to the given sizes."""
    result = np.zeros((*sizes, *values.shape[len(sizes) :]), values.dtype)
    result[tuple(map(slice, values.shape))] = values
    return result


def word_inputs(
    text: EncodedText, start: int, stop: int, vectors: WordVectors, size: int
) -> Arrays:
    """Return the model's inputs for the words from `start` to `stop`, padded to `size` words.

    They are each word's encoder vector, its binary features (`flags`), and a padding mask.
    """
    arrays = {
        "vectors": vectors(text, start, stop),
        "flags": text.flags[start:stop],
        "is_word": np.ones(stop - start, bool),
    }
    return {name: pad(values, size) for name, values in arrays.items()}


def span_inputs(
    text: EncodedText, spans: Integer[np.ndarray, "mentions 2"], offset: int, size: int
) -> Arrays:
    """Return the positions of each span's first, head and last words, padded to `size` spans.

    `offset` is subtracted from every position, to make it relative to the model's input.
    """
    heads = np.array([text.find_head(span) for span in spans.tolist()], int)
    starts, stops = spans.T - offset
    arrays = {"starts": starts, "heads": heads - offset, "lasts": stops - 1}
    return {name: pad(values, size) for name, values in arrays.items()}


def detection_targets(
    text: EncodedText, start: int, stop: int, max_width: int, size: int
) -> Arrays:
    """Return the targets of mention detection for the words from `start` to `stop`.

    `is_mention` marks the gold mentions, and `is_known` the spans that count in the loss. Both are
    indexed by [length - 1, first word], and have the padded shape `(max_width, size)`.
    """
    spans = np.array(list(text.gold_mentions), int).reshape(-1, 2)
    widths, firsts = spans[:, 1] - spans[:, 0] - 1, spans[:, 0] - start
    is_inside = (widths >= 0) & (widths < max_width) & (firsts >= 0) & (firsts < size)
    is_mention = np.zeros((max_width, size), bool)
    is_mention[widths[is_inside], firsts[is_inside]] = True
    is_known = allowed_spans(text, start, stop, max_width) & (not text.source.is_partial)
    return {"is_known": pad(is_known, max_width, size), "is_mention": is_mention}


def training_example(
    texts: Sequence[LabelledText],
    vectors: WordVectors,
    config: Config,
    rng: random.Random,
    divisor: int = 1,
) -> Arrays:
    """Return the padded input and target arrays of one example for coreference training.

    Args:
        texts: Either one text, of which a random stretch is taken, or several partly labelled
            texts that fit into the example together.
        vectors: The source of word vectors.
        config: The run's config.
        rng: The random generator that chooses the stretch.
        divisor: The factor by which the arrays are smaller than their full size.
    """
    options = config.linking
    max_words, max_mentions = options.words // divisor, options.mentions // divisor
    word_arrays: list[Arrays] = []
    mention_arrays: list[Arrays] = []
    cues_of_texts = []
    word_count = cluster_count = 0
    for number, gold in enumerate(texts, 1):
        text, cues, clusters, _ = gold
        start, stop = _random_stretch(gold, options.words, options.mentions, rng)
        inside = np.flatnonzero((start <= cues.start) & (cues.stop <= stop))
        present, firsts, renumbered = np.unique(
            clusters[inside], return_index=True, return_inverse=True
        )
        # If a cluster began before the stretch, its first mention here has no right answer.
        weights = np.ones(len(inside), np.float32)
        weights[firsts] = ~np.isin(present, clusters[: inside.min(initial=len(clusters))])
        spans = np.stack([cues.start, cues.stop], axis=1)[inside]
        targets = {
            "entities": renumbered + cluster_count,
            "texts": np.full(len(inside), number),
            "weights": weights * (_PARTIAL_TEXT_WEIGHT if text.source.is_partial else 1),
        }
        mention_arrays.append(span_inputs(text, spans, start - word_count, len(spans)) | targets)
        word_arrays.append(word_inputs(text, start, stop, vectors, stop - start))
        cues_of_texts.append(cues[inside])
        word_count += stop - start
        cluster_count += len(present)
    cues = np.concatenate(cues_of_texts).view(np.recarray)
    return {
        **_concatenate_and_pad(word_arrays, max_words),
        **_concatenate_and_pad(mention_arrays, max_mentions),
        **detection_targets(text, start, stop, config.coref.max_span_length, max_words),
        "convention": np.array(texts[0].convention, np.int32),
        "own_features": pad(mention_features(cues), max_mentions),
        "pair_features": pad(pair_features(cues, cues, options), max_mentions, max_mentions),
    }


def _concatenate_and_pad(parts: Sequence[Arrays], size: int) -> Arrays:
    """Concatenate the arrays of the same name along their first axis, and pad each to `size`."""
    return {name: pad(np.concatenate([part[name] for part in parts]), size) for name in parts[0]}


def _random_stretch(
    gold: LabelledText, max_words: int, max_mentions: int, rng: random.Random
) -> tuple[int, int]:
    """Return the word span of a random run of sentences that fits into a training example.

    The stretch grows from a random sentence, first forwards and then backwards, while it fits.
    """
    text, cues, clusters, _ = gold
    edges = text.sentence_edges.tolist()

    def fits(start: int, stop: int) -> bool:
        """Return whether a word span is within the limits on words, mentions and clusters."""
        inside = clusters[(start <= cues.start) & (cues.stop <= stop)]
        has_room = stop - start <= max_words and len(inside) <= max_mentions
        return has_room and len(np.unique(inside)) <= max_clusters(max_mentions)

    # A stretch that would stick out of the text is moved back in, so its ends are not neglected.
    first_word = rng.randrange(-max_words // 2, max(len(text) - max_words // 2, 1))
    first = last = min(int(np.searchsorted(edges, first_word)), len(edges) - 2)
    while last + 1 < len(edges) and fits(edges[first], edges[last + 1]):
        last += 1
    if last == first:  # Even this one sentence has too many mentions, so it is cut.
        stops = range(edges[first + 1], edges[first], -1)
        return edges[first], next(stop for stop in stops if fits(edges[first], stop))
    while first and fits(edges[first - 1], edges[last]):
        first -= 1
    return edges[first], edges[last]
