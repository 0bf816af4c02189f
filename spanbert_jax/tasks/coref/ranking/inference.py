"""Predicts the clusters of a document of any length, in overlapping windows of its segments."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from spanbert_jax.document import Edges
from spanbert_jax.formats.clusters.mentions import clusters_of
from spanbert_jax.inference.runner import Forward, Runners
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.coref.features import Clustering
from spanbert_jax.tasks.coref.ranking.segments import (
    Excerpt,
    Segmented,
    Shape,
    all_shapes,
    shape_for,
    stack_rows,
)
from spanbert_jax.tasks.custom import MAIN_PROGRAM


class Choices(NamedTuple):
    """For each kept span of a window. The slots after the last one are not `valid`."""

    starts: Int[np.ndarray, " spans"]
    widths: Int[np.ndarray, " spans"]
    valid: Bool[np.ndarray, " spans"]
    antecedents: Int[np.ndarray, "spans antecedents"]
    probabilities: Float[np.ndarray, "spans choices"]  # The dummy's, and then the antecedents'.
    mention_scores: Float[np.ndarray, " spans"]
    losses: Float[np.ndarray, " spans"]


class RankingForward(Forward):
    def __init__(self, context: Context[Any], runners: Runners) -> None:
        self._config, self._runner = context.config, runners(MAIN_PROGRAM)

    def __call__(self, inputs: Sequence[Segmented]) -> list[Clustering]:
        config, rows = self._config, self._runner.devices
        most = config.coref.prediction_segments
        windows = [list(windows_of(document, most)) for document in inputs]
        by_shape: dict[Shape, list[Excerpt]] = {}
        for window in itertools.chain(*windows):
            by_shape.setdefault(shape_for([window], most, config.data.max_length), []).append(
                window
            )

        chosen = {}
        for shape, alike in by_shape.items():
            groups = [alike[first : first + rows] for first in range(0, len(alike), rows)]
            batches = (stack_rows(x, np.arange(rows), shape, config.coref) for x in groups)
            outputs = self._runner.on_batches(batches, len(groups))
            for group, output in zip(groups, outputs, strict=True):
                for row, window in enumerate(group):
                    chosen[window] = shape, Choices(**{name: x[row] for name, x in output.items()})
        return [link([(window, *chosen[window]) for window in own]) for own in windows]

    def warm_up(self) -> None:
        options, rows = self._config.coref, self._runner.devices
        for shape in all_shapes(options.prediction_segments, self._config.data.max_length):
            self._runner.warm_up(batch=rows, slots=shape.slots(options), **shape._asdict())


def windows_of(document: Segmented, most: int) -> Iterator[Excerpt]:
    """Each repeats at least a quarter of the one before, which is where it finds old entities."""
    last = max(document.segments - most, 0)
    for first in [*range(0, last, most - max(most // 4, 1)), last] if document.segments else []:
        yield Excerpt(document, range(first, min(first + most, document.segments)))


def link(windows: list[tuple[Excerpt, Shape, Choices]]) -> Clustering:
    """Each span is judged by the first window that holds its segment.

    Mentions never cross: a segment has the same scores in every window, so one window's spans in it
    are among the other's.
    """
    cluster_of: dict[Edges, Edges] = {}  # A cluster is named by its first mention.
    judged, loss, probabilities = 0, 0.0, {}
    for window, shape, choices in windows:
        valid = choices.valid
        segments, columns = np.divmod(choices.starts[valid], shape.length)
        starts = window.edges[segments] + columns - 1
        edges = np.stack([starts, starts + choices.widths[valid] + 1], axis=1)
        spans = [(a, b) for a, b in np.searchsorted(window.document.word_starts, edges).tolist()]
        for index in np.flatnonzero(window.segments.start + segments >= judged):
            span, loss = spans[index], loss + float(choices.losses[index])
            antecedents = [spans[y] for y in choices.antecedents[index].tolist() if y < index]
            names = [None, *(cluster_of.get(antecedent, antecedent) for antecedent in antecedents)]
            name, probabilities[span] = _likeliest(names, choices.probabilities[index].tolist())
            if name:
                cluster_of[span] = cluster_of.setdefault(name, name)
            elif choices.mention_scores[index] > 0:
                cluster_of[span] = span
        judged = window.segments.stop
    clusters = clusters_of([(name, span) for span, name in cluster_of.items()], "")
    return Clustering(clusters, loss, {span: probabilities.get(span, 1.0) for span in cluster_of})


def _likeliest(
    clusters: list[Edges | None], probabilities: list[float]
) -> tuple[Edges | None, float]:
    """The loss lets a cluster's probability be spread over its mentions, so theirs add up."""
    totals: dict[Edges | None, float] = collections.defaultdict(float)
    for cluster, probability in zip(
        clusters, probabilities, strict=False
    ):  # Spare slots come last.
        totals[cluster] += probability
    return max(totals.items(), key=lambda item: item[1])
