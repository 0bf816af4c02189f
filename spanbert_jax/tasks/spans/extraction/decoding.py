"""From entities to their relations and clusters. A pair may span windows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from spanbert_jax.data.windows import Window
from spanbert_jax.document import Clusters, Document, Relation
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.features import Prediction
from spanbert_jax.tasks.spans.entities import decoding as entities
from spanbert_jax.tasks.spans.entities.features import Layout
from spanbert_jax.tasks.spans.extraction.features import (
    UNTYPED,
    ExtractionState,
    candidate_pairs,
    may_be_related,
    mentions_of,
)
from spanbert_jax.tasks.spans.extraction.pairs import Mentions, Pairs, pair_logits

_PAIRS_AT_A_TIME = 4096


def decode(
    document: Document,
    layout: Layout,
    outputs: Iterator[Any],
    context: Context[ExtractionState],
) -> Prediction:
    """The loss is that of the entities alone."""
    pieces, state, threshold = (
        layout.pieces,
        context.state,
        context.config.extraction.threshold,
    )
    vectors = np.empty((len(pieces.ids), context.config.model.hidden_size), np.float32)
    weights: dict[str, Any] = {}

    def noted(window: Window, output: Any) -> Any:
        vectors[window.own] = output["pairs"][window.own_tokens]
        weights.update(output["weights"])
        return output["entities"]

    found = entities.decode(document, layout, map(noted, layout.windows, outputs), context)
    mentions = mentions_of(found.document, pieces, state)
    pairs = candidate_pairs(mentions, context)
    probabilities = np.empty((len(pairs), 2 * len(state.relations) + 1), np.float32)
    for first in range(0, len(pairs), _PAIRS_AT_A_TIME):
        some = slice(first, first + _PAIRS_AT_A_TIME)
        probabilities[some] = expit(_logits(weights, vectors, mentions, pairs[some]))

    relations = related(mentions, pairs, probabilities[:, :-1], threshold, state)
    clusters = (
        linked(mentions, pairs, probabilities[:, -1], threshold) if state.has_clusters else None
    )
    predicted = found.document.replace(
        spans=tuple(span for span in mentions.spans if span.label != UNTYPED),
        relations=tuple(relations),
        span_clusters=clusters,
        scores={**found.document.scores, **relations},
    )
    return found._replace(document=predicted, details=None)


def related(
    mentions: Mentions,
    pairs: Pairs,
    probabilities: Float[np.ndarray, "pairs outputs"],
    threshold: float,
    state: ExtractionState,
) -> dict[Relation, float]:
    """A symmetric relation is given once, with the earlier mention as its subject."""
    forwards, backwards = np.split(probabilities, 2, axis=1)
    is_symmetric = np.isin(state.relations, state.symmetric)
    both = [np.where(is_symmetric, (forwards + backwards) / 2, forwards), backwards * ~is_symmetric]
    scores = np.stack(both, axis=1) * may_be_related(mentions, pairs, state)[:, None, None]
    found = {}
    for row, is_backwards, kind in np.argwhere(scores > threshold).tolist():
        subject, target = (mentions.spans[n] for n in pairs[row, :: -1 if is_backwards else 1])
        signature = [subject.label, state.relations[kind], target.label]
        if signature in state.signatures or (
            is_symmetric[kind] and signature[::-1] in state.signatures
        ):
            found[Relation(subject, target, signature[1])] = float(scores[row, is_backwards, kind])
    return found


def linked(
    mentions: Mentions, pairs: Pairs, probabilities: Float[np.ndarray, " pairs"], threshold: float
) -> Clusters:
    """Each mention joins the cluster of its likeliest antecedent."""
    likely = np.flatnonzero(probabilities > threshold)
    antecedents = {
        later: earlier
        for earlier, later in pairs[likely[np.argsort(probabilities[likely])]].tolist()
    }
    clusters: dict[int, list[tuple[int, int]]] = {}
    firsts: list[int] = []
    for number, span in enumerate(mentions.spans):
        firsts.append(firsts[antecedents[number]] if number in antecedents else number)
        clusters.setdefault(firsts[-1], []).append(span[:2])
    return [cluster for cluster in clusters.values() if cluster[1:]]


def _logits(
    weights: dict[str, Any], vectors: np.ndarray, mentions: Mentions, pairs: Pairs
) -> Float[np.ndarray, "pairs outputs"]:
    """Only the part of the text that these pairs cover is read, so the time grows linearly."""
    used = slice(pairs.min(), pairs.max() + 1)
    places = mentions.places[used]
    start, stop = places.min(), places.max() + 1
    arrays = places - start, mentions.types[used], pairs - used.start, mentions.cues(pairs)
    return pair_logits(weights, vectors[start:stop], *arrays)
