"""Predicts the clusters of a document of any length, in overlapping windows of its segments."""

import collections
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from spanbert_jax.config.schema import Config
from spanbert_jax.documents.clusters.mentions import clusters_of
from spanbert_jax.documents.document import Edges
from spanbert_jax.models.weights import Params
from spanbert_jax.tasks.coref.features import Clustering
from spanbert_jax.tasks.coref.ranking.model import Kept, Scores, antecedent_losses, with_dummy
from spanbert_jax.tasks.coref.ranking.segments import (
    Excerpt,
    Segmented,
    Shape,
    shape_for,
    stack_rows,
)
from spanbert_jax.training.inference import BuildModel, Inference


class Choices(NamedTuple):
    """For each kept span of a window."""

    kept: Kept
    antecedents: Int[Array, "spans antecedents"]
    chances: Float[Array, "spans choices"]  # The dummy's, and then the antecedents'.
    mention_scores: Float[Array, " spans"]
    losses: Float[Array, " spans"]


class DocumentInference(Inference):
    def __init__(self, build_model: BuildModel, config: Config, mesh: Mesh) -> None:
        super().__init__(build_model, mesh)
        self._config = config

    def __call__(self, params: Params, inputs: Sequence[Segmented]) -> list[Clustering]:
        config, rows = self._config, self.mesh.size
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
            read = functools.partial(stack_rows, shape=shape, config=config.coref)
            for group, output in zip(groups, self.run(params, groups, read, rows), strict=True):
                for row, window in enumerate(group):
                    chosen[window] = shape, jax.tree.map(lambda x, row=row: x[row], output)
        return [link([(window, *chosen[window]) for window in own]) for own in windows]

    def outputs(self, model: Any, rows: dict[str, Array]) -> Choices:
        return jax.vmap(_choices)(model(rows), rows)


def windows_of(document: Segmented, most: int) -> Iterator[Excerpt]:
    """Each repeats at least a quarter of the one before, which is where it finds old entities."""
    last = max(document.segments - most, 0)
    for first in [*range(0, last, most - max(most // 4, 1)), last] if document.segments else []:
        yield Excerpt(document, range(first, min(first + most, document.segments)))


def _choices(scores: Scores, row: dict[str, Array]) -> Choices:
    return Choices(
        kept=scores.kept,
        antecedents=scores.antecedents,
        chances=jax.nn.softmax(with_dummy(scores.links)),
        mention_scores=scores.candidates[scores.kept.widths, scores.kept.starts],
        losses=antecedent_losses(scores, row),
    )


def link(windows: list[tuple[Excerpt, Shape, Any]]) -> Clustering:
    """Each span is judged by the first window that holds its segment.

    Mentions never cross: a segment has the same scores in every window, so one window's spans in it
    are among the other's.
    """
    cluster_of: dict[Edges, Edges] = {}  # A cluster is named by its first mention.
    judged, loss, chances = 0, 0.0, {}
    for window, shape, choices in windows:
        valid = choices.kept.valid
        segments, columns = np.divmod(choices.kept.starts[valid], shape.length)
        starts = window.edges[segments] + columns - 1
        edges = np.stack([starts, starts + choices.kept.widths[valid] + 1], axis=1)
        spans = [(a, b) for a, b in np.searchsorted(window.document.word_starts, edges).tolist()]
        for index in np.flatnonzero(window.segments.start + segments >= judged):
            span, loss = spans[index], loss + float(choices.losses[index])
            antecedents = [spans[y] for y in choices.antecedents[index].tolist() if y < index]
            names = [None, *(cluster_of.get(antecedent, antecedent) for antecedent in antecedents)]
            name, chances[span] = _likeliest(names, choices.chances[index].tolist())
            if name:
                cluster_of[span] = cluster_of.setdefault(name, name)
            elif choices.mention_scores[index] > 0:
                cluster_of[span] = span
        judged = window.segments.stop
    clusters = clusters_of([(name, span) for span, name in cluster_of.items()], "")
    return Clustering(clusters, loss, {span: chances.get(span, 1.0) for span in cluster_of})


def _likeliest(clusters: list[Edges | None], chances: list[float]) -> tuple[Edges | None, float]:
    """The loss lets a cluster's probability be spread over its mentions, so theirs add up."""
    totals: dict[Edges | None, float] = collections.defaultdict(float)
    for cluster, chance in zip(clusters, chances, strict=False):  # Spare slots come last.
        totals[cluster] += chance
    return max(totals.items(), key=lambda item: item[1])
