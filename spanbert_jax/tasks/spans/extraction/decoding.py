"""Decodes a document's entities, and then their relations and clusters, even across windows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.special import expit

from spanbert_jax.data.windows import Window
from spanbert_jax.document import Clusters, Document, Edges, Relation
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.features import Prediction
from spanbert_jax.tasks.spans.entities.decoding import decode_entities
from spanbert_jax.tasks.spans.entities.features import EntityLayout
from spanbert_jax.tasks.spans.extraction.features import (
    UNTYPED,
    ExtractionState,
    candidate_pairs,
    may_be_related,
    mentions_of,
)
from spanbert_jax.tasks.spans.extraction.pairs import Mentions, Pairs, pair_logits

_PAIRS_AT_A_TIME = 4096


def decode_extraction(
    document: Document,
    layout: EntityLayout,
    outputs: Iterator[Any],
    context: Context[ExtractionState],
) -> Prediction:
    """Predict a document's entities, their relations and their coreference clusters.

    `outputs` yields the model's output for each window of tokens that `layout` lists. The
    prediction's loss covers only the entities.
    """
    state, threshold = context.state, context.config.extraction.threshold
    vectors = np.empty((len(layout.tokens.ids), context.config.model.head_input_size), np.float32)
    weights: dict[str, Any] = {}

    def entity_output(window: Window, output: Any) -> Any:
        """Return a window's entity scores, and save its token vectors for scoring pairs."""
        # The outputs are streamed, so keep what the pairs need as each window goes by.
        vectors[window.core] = output["pairs"][window.core_positions]
        weights.update(output["weights"])
        return output["entities"]

    found = decode_entities(document, layout, map(entity_output, layout.windows, outputs), context)
    mentions = mentions_of(found.document, layout.tokens, state)
    pairs = candidate_pairs(mentions, context)
    probabilities = np.empty((len(pairs), 2 * len(state.relations) + 1), np.float32)
    for start in range(0, len(pairs), _PAIRS_AT_A_TIME):
        batch = slice(start, start + _PAIRS_AT_A_TIME)
        probabilities[batch] = expit(_score_pairs(weights, vectors, mentions, pairs[batch]))

    relations = _choose_relations(mentions, pairs, probabilities[:, :-1], threshold, state)
    clusters = None
    if state.has_clusters:
        clusters = _link_clusters(mentions, pairs, probabilities[:, -1], threshold)
    predicted = found.document.replace(
        spans=tuple(span for span in mentions.spans if span.label != UNTYPED),
        relations=tuple(relations),
        clusters=clusters,
        scores={**found.document.scores, **relations},
    )
    return found._replace(document=predicted)


def _score_pairs(
    weights: dict[str, Any],
    vectors: Float[np.ndarray, "tokens hidden"],
    mentions: Mentions,
    pairs: Pairs,
) -> Float[np.ndarray, "pairs outputs"]:
    """Return the relation and coreference logits of pairs of mentions, computed with NumPy.

    Only the part of the text that they cover is read, so a long text takes linear time.
    """
    used = slice(pairs.min(), pairs.max() + 1)
    boundaries = mentions.boundaries[used]
    start, stop = boundaries.min(), boundaries.max() + 1
    return pair_logits(
        weights,
        vectors[start:stop],
        boundaries - start,
        mentions.types[used],
        pairs - used.start,
        mentions.cues(pairs),
    )


def _choose_relations(
    mentions: Mentions,
    pairs: Pairs,
    probabilities: Float[np.ndarray, "pairs outputs"],
    threshold: float,
    state: ExtractionState,
) -> dict[Relation, float]:
    """Return the relations whose probability exceeds the threshold, each with that probability.

    A relation is kept only if the training data has it between the same types of entity. A
    symmetric relation is returned once, with the earlier mention as its subject.
    """
    forwards, backwards = np.split(probabilities, 2, axis=1)
    is_symmetric = np.isin(state.relations, state.symmetric)
    forwards = np.where(is_symmetric, (forwards + backwards) / 2, forwards)
    scores = np.stack([forwards, np.where(is_symmetric, 0, backwards)], axis=1)
    scores[~may_be_related(mentions, pairs, state)] = 0

    relations = {}
    for pair, direction, label in np.argwhere(scores > threshold).tolist():
        subject, target = (mentions.spans[index] for index in pairs[pair])
        if direction == 1:
            subject, target = target, subject
        name = state.relations[label]
        signature = [subject.label, name, target.label]
        if signature in state.signatures or (
            is_symmetric[label] and signature[::-1] in state.signatures
        ):
            relations[Relation(subject, target, name)] = float(scores[pair, direction, label])
    return relations


def _link_clusters(
    mentions: Mentions, pairs: Pairs, probabilities: Float[np.ndarray, " pairs"], threshold: float
) -> Clusters:
    """Build coreference clusters by joining each mention to its most likely antecedent.

    A link's probability must exceed `threshold`. Clusters of a single mention are left out.
    """
    likely = np.flatnonzero(probabilities > threshold)
    # In ascending order, so that each mention's most likely antecedent is the one that remains.
    ascending = pairs[likely[np.argsort(probabilities[likely])]].tolist()
    antecedents = {later: earlier for earlier, later in ascending}
    clusters: dict[int, list[Edges]] = {}
    cluster_ids: list[int] = []
    for index, span in enumerate(mentions.spans):
        cluster_ids.append(cluster_ids[antecedents[index]] if index in antecedents else index)
        clusters.setdefault(cluster_ids[-1], []).append((span.start, span.end))
    return [cluster for cluster in clusters.values() if len(cluster) > 1]
