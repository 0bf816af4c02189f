"""Predicts the clusters of a document of any length, in overlapping windows of its segments."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from spanbert_jax.config.schema import Config
from spanbert_jax.document import Edges
from spanbert_jax.formats.clusters.mentions import clusters_of
from spanbert_jax.inference.runner import Forward, Runner
from spanbert_jax.tasks.coref.clustering import Clustering
from spanbert_jax.tasks.coref.ranking.segments import (
    SegmentedDocument,
    Shape,
    Window,
    all_shapes,
    batch_windows,
    choose_shape,
)


class Choices(NamedTuple):
    """The model's outputs for the spans that it kept in one window, in the order of the text.

    Attributes:
        starts: Each span's first token, counted through the window's padded segments.
        widths: Each span's length in tokens, minus one.
        valid: False for the padding that follows the last span.
        antecedents: The indices of each span's candidate antecedents.
        probabilities: The probability of having no antecedent, and then that of each candidate.
        mention_scores: Each span's logit of being a mention.
        losses: Each span's antecedent loss.
    """

    starts: Int[np.ndarray, " spans"]
    widths: Int[np.ndarray, " spans"]
    valid: Bool[np.ndarray, " spans"]
    antecedents: Int[np.ndarray, "spans antecedents"]
    probabilities: Float[np.ndarray, "spans choices"]
    mention_scores: Float[np.ndarray, " spans"]
    losses: Float[np.ndarray, " spans"]


class RankingForward(Forward):
    """Runs the ranker's program on whole documents, with one window on each device."""

    def __init__(self, config: Config, runner: Runner) -> None:
        """Set up coreference prediction. `runner` runs the compiled span-ranking model."""
        self._config = config
        self._runner = runner

    def __call__(self, documents: Sequence[SegmentedDocument]) -> list[Clustering]:
        """Predict each document's coreference clusters, from overlapping windows of its text."""
        options, batch_size = self._config.coref, self._runner.devices
        max_segments, max_length = options.prediction_segments, self._config.data.max_length
        all_windows = [list(sliding_windows(document, max_segments)) for document in documents]
        by_shape: dict[Shape, list[Window]] = collections.defaultdict(list)
        for window in itertools.chain(*all_windows):
            by_shape[choose_shape([window], max_segments, max_length)].append(window)

        results = {}
        for shape, windows in by_shape.items():
            groups = [windows[n : n + batch_size] for n in range(0, len(windows), batch_size)]
            indices = np.arange(batch_size)
            batches = (batch_windows(group, indices, shape, options) for group in groups)
            outputs = self._runner.map_batches(batches, len(groups))
            for group, output in zip(groups, outputs, strict=True):
                for index, window in enumerate(group):
                    choices = Choices(**{name: array[index] for name, array in output.items()})
                    results[window] = window, shape, choices
        return [build_clusters([results[window] for window in windows]) for windows in all_windows]

    def warm_up(self) -> None:
        """Compile the coreference model ahead of time for every padded size of its input."""
        options = self._config.coref
        for shape in all_shapes(options.prediction_segments, self._config.data.max_length):
            slots = shape.max_kept_spans(options)
            self._runner.warm_up(batch=self._runner.devices, slots=slots, **shape._asdict())


def sliding_windows(document: SegmentedDocument, max_segments: int) -> Iterator[Window]:
    """Yield overlapping windows of at most `max_segments` segments that cover a document.

    A segment is a piece of the document that fits the encoder. Each window repeats about a quarter
    or more of the one before, so that its mentions can be linked to earlier clusters.
    """
    count = document.segment_count
    if not count:
        return
    stride = max_segments - max(max_segments // 4, 1)
    last_start = max(count - max_segments, 0)
    for start in [*range(0, last_start, stride), last_start]:
        yield Window(document, range(start, min(start + max_segments, count)))


def build_clusters(windows: list[tuple[Window, Shape, Choices]]) -> Clustering:
    """Build a document's coreference clusters from the antecedents predicted in its windows.

    `windows` has each overlapping window of the document in order, with its padded shape and the
    model's outputs for it. A span is decided by the first window that holds its segment. Mentions
    never cross: a segment has the same scores in every window, so the spans that one window keeps
    in it are among those that the other keeps.
    """
    cluster_of: dict[Edges, Edges] = {}  # A cluster is named by its first mention.
    confidences = {}
    finished_segments = 0
    loss = 0.0
    for window, shape, choices in windows:
        segments, columns = np.divmod(choices.starts[choices.valid], shape.length)
        starts = window.edges[segments] + columns - 1
        token_spans = np.stack([starts, starts + choices.widths[choices.valid] + 1], axis=1)
        word_spans = np.searchsorted(window.document.word_starts, token_spans)
        spans = [(start, stop) for start, stop in word_spans.tolist()]
        for index in np.flatnonzero(window.segments.start + segments >= finished_segments):
            span = spans[index]
            loss += float(choices.losses[index])
            antecedents = [spans[n] for n in choices.antecedents[index].tolist() if n < index]
            cluster, confidences[span] = _likeliest_cluster(
                [None, *(cluster_of.get(antecedent, antecedent) for antecedent in antecedents)],
                choices.probabilities[index].tolist(),
            )
            if cluster:
                cluster_of[span] = cluster_of.setdefault(cluster, cluster)
            elif choices.mention_scores[index] > 0:
                cluster_of[span] = span
        finished_segments = window.segments.stop
    clusters = clusters_of([(cluster, span) for span, cluster in cluster_of.items()], "")
    return Clustering(clusters, loss, {span: confidences.get(span, 1.0) for span in cluster_of})


def _likeliest_cluster(
    clusters: list[Edges | None], probabilities: list[float]
) -> tuple[Edges | None, float]:
    """Return the cluster whose antecedents have the highest total probability, and that total.

    The loss lets the model spread a cluster's probability over its mentions, so these add up.

    Args:
        clusters: The cluster of each choice of antecedent, or None for having no antecedent.
        probabilities: The probability of each choice. Any further entries are padding.
    """
    totals: dict[Edges | None, float] = collections.defaultdict(float)
    for cluster, probability in zip(clusters, probabilities, strict=False):
        totals[cluster] += probability
    return max(totals.items(), key=lambda item: item[1])
