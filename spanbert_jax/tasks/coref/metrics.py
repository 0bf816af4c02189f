"""Scores predicted clusters in percent.

MUC, B-cubed and CEAF-e are computed as version 8.01 of the CoNLL-2012 scorer computes them. GAP's
passages are scored by GAP's own F1.
"""

import collections
import statistics
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from spanbert_jax.document import Clusters, Document, Documents, Edges
from spanbert_jax.formats.clusters import gap
from spanbert_jax.formats.clusters.conventions import is_partial
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.metrics import Comparison, Metrics, f1_scores, span_in_context

Sizes = Float[np.ndarray, " clusters"]

_PRONOUN_GENDERS = {
    **dict.fromkeys(("he", "him", "his"), "masculine"),
    **dict.fromkeys(("she", "her", "hers"), "feminine"),
}
_COST_SCALE = 2**30
_GREEDY_ROUNDS = 4


class Overlaps(NamedTuple):
    """The pairs of a key cluster and a response cluster that have mentions in common.

    Attributes:
        key: The index of each pair's key cluster, which is the gold one when computing recall.
        response: The index of each pair's response cluster.
        counts: The number of mentions that each pair has in common.
    """

    key: Int[np.ndarray, " pairs"]
    response: Int[np.ndarray, " pairs"]
    counts: Int[np.ndarray, " pairs"]


def score_documents(gold: Documents, predicted: Documents) -> Metrics:
    """Score predicted coreference clusters against the gold ones, in percent.

    Fully labelled documents get the CoNLL metrics (MUC, B-cubed, CEAF-e and their mean). Passages
    of the GAP data set, which label only a pronoun and two names, get GAP's F1.

    Raises:
        UserError: None of the gold documents has a cluster.
    """
    if not any(document.clusters for document in gold):
        where = f", from {gold[0].location} on," if gold else ""
        raise UserError(
            f"The gold documents{where} have no coreference cluster, so there is nothing to "
            "score. Use a file with labelled clusters, or run `spanbert predict` to get this "
            "file's predictions."
        )
    pairs = list(zip(gold, predicted, strict=True))
    gap_pairs = [pair for pair in pairs if is_partial(pair[0])]
    cluster_pairs = [
        [document.clusters or [] for document in pair] for pair in pairs if not is_partial(pair[0])
    ]
    has_clusters = any(gold_clusters for gold_clusters, _ in cluster_pairs)
    result = coreference_metrics(*zip(*cluster_pairs, strict=True)) if has_clusters else {}
    return result | (gap_metrics(gap_pairs) if gap_pairs else {})


def gap_metrics(pairs: Sequence[tuple[Document, Document]]) -> dict[str, float]:
    """Return the F1 of the GAP pronoun benchmark, overall and by the pronoun's gender.

    `pairs` holds the gold and the predicted document of each passage. A passage has a pronoun and
    two names, and whether the pronoun refers to a name is one decision. `gap_bias` is the feminine
    F1 divided by the masculine F1.
    """
    counts: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(3, int))
    for gold, predicted in pairs:
        is_gold, is_predicted = np.array([gap.answers_of(gold), gap.answers_of(predicted)])
        pronoun = gold.arguments[0]
        gender = _PRONOUN_GENDERS.get(gold.text[pronoun.start : pronoun.end].lower(), "other")
        counts[gender] += [(is_gold & is_predicted).sum(), is_predicted.sum(), is_gold.sum()]
    overall = f1_scores(*np.sum(list(counts.values()), axis=0).tolist())
    result = {f"gap_{name}": overall[name] for name in ("f1", "precision", "recall")}
    for gender in sorted(counts):
        result[f"gap_{gender}_f1"] = f1_scores(*counts[gender].tolist())["f1"]
    if result.get("gap_masculine_f1") and "feminine" in counts:
        result["gap_bias"] = result["gap_feminine_f1"] / result["gap_masculine_f1"]
    return result


def baseline_predictions(gold: Documents) -> dict[str, list[Document]]:
    """Return a trivial coreference baseline, by its name: each document with no clusters."""
    return {"finding nothing": [document.replace(clusters=[]) for document in gold]}


def compare_mentions(gold: Document, predicted: Document, _: Context[Any]) -> Iterator[Comparison]:
    """Yield a table row for each mention, comparing its gold and its predicted cluster.

    A cluster is shown as the text of its first mention. A passage of the GAP data set labels only a
    pronoun and two names, so it gets a row for each name instead.
    """
    if is_partial(gold):
        yield from _compare_gap_names(gold, predicted)
        return
    gold_firsts, predicted_firsts = _first_mentions(gold), _first_mentions(predicted)
    for span in sorted(gold_firsts | predicted_firsts):
        firsts = gold_firsts.get(span), predicted_firsts.get(span)
        gold_answer, answer = (gold.text[slice(*first)] if first else None for first in firsts)
        correct = None if gold.clusters is None else firsts[0] == firsts[1]
        texts = {"text": span_in_context(gold.text, *span)}
        yield Comparison(texts, gold_answer, answer, predicted.scores.get(span), correct)


def _first_mentions(document: Document) -> dict[Edges, Edges]:
    """Map each mention's character span to that of the first mention in its coreference cluster."""
    return {span: cluster[0] for cluster in document.clusters or [] for span in cluster}


def _compare_gap_names(gold: Document, predicted: Document) -> Iterator[Comparison]:
    """Yield a table row for each of the two candidate names in a passage of the GAP data set.

    A row has the gold and the predicted answer to whether the passage's pronoun refers to the name.
    """
    pronoun, *names = gold.arguments
    context = span_in_context(gold.text, pronoun.start, pronoun.end)
    rows = zip(names, gap.answers_of(gold), gap.answers_of(predicted), strict=True)
    for name, gold_answer, answer in rows:
        texts = {"text": context, "name": gold.text[name.start : name.end]}
        if gold.clusters is None:
            yield Comparison(texts, None, answer, None, None)
        else:
            yield Comparison(texts, gold_answer, answer, None, gold_answer == answer)


def coreference_metrics(
    gold: Sequence[Clusters], predicted: Sequence[Clusters]
) -> dict[str, float]:
    """Return `conll_f1`, and the F1, precision and recall of MUC, B-cubed, CEAF-e and mentions.

    Each argument has the clusters of every document. Counts are pooled over the documents, and
    each precision is the recall with the gold and the predicted clusters swapped.
    """
    recalls = {"muc": _muc, "b_cubed": _b_cubed, "ceaf_e": _ceaf_e, "mention": _mention_recall}
    # For each metric, the numerator and the denominator of its recall and of its precision.
    sums: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros((2, 2)))
    for gold_clusters, predicted_clusters in zip(gold, predicted, strict=True):
        overlaps = _find_overlaps(gold_clusters, predicted_clusters)
        swapped = Overlaps(overlaps.response, overlaps.key, overlaps.counts)
        gold_sizes = np.array(list(map(len, gold_clusters)), float)
        predicted_sizes = np.array(list(map(len, predicted_clusters)), float)
        for name, recall_of in recalls.items():
            sums[name] += [
                recall_of(overlaps, gold_sizes, predicted_sizes),
                recall_of(swapped, predicted_sizes, gold_sizes),
            ]

    metrics = {}
    for name in recalls:
        recall, precision = (
            100 * float(numerator / denominator) if denominator else 0.0
            for numerator, denominator in sums[name]
        )
        metrics[f"{name}_f1"] = float(statistics.harmonic_mean([recall, precision]))
        metrics |= {f"{name}_precision": precision, f"{name}_recall": recall}
    mean = statistics.fmean(metrics[f"{name}_f1"] for name in ("muc", "b_cubed", "ceaf_e"))
    return {"conll_f1": mean, **metrics}


def _find_overlaps(key: Clusters, response: Clusters) -> Overlaps:
    """Count the mentions that each key cluster has in common with each response cluster.

    "Key" and "response" are the CoNLL scorer's terms for the gold and the predicted coreference
    clusters. Only the pairs of clusters that share a mention are listed.
    """
    response_cluster = {span: number for number, cluster in enumerate(response) for span in cluster}
    counts = collections.Counter(
        (number, response_cluster[span])
        for number, cluster in enumerate(key)
        for span in cluster
        if span in response_cluster
    )
    table = np.array([(*pair, count) for pair, count in counts.items()], int).reshape(-1, 3)
    return Overlaps(*table.T)


def _muc(overlaps: Overlaps, key_sizes: Sizes, response_sizes: Sizes) -> tuple[float, float]:
    """Return the numerator and the denominator of recall for MUC, a coreference metric on links.

    `overlaps` counts the mentions that gold (key) and predicted (response) clusters share, and the
    sizes count the mentions in each cluster.
    """
    return (overlaps.counts - 1).sum(), (key_sizes - 1).sum()


def _b_cubed(overlaps: Overlaps, key_sizes: Sizes, response_sizes: Sizes) -> tuple[float, float]:
    """Return the numerator and the denominator of recall for B-cubed, a coreference metric.

    It averages over mentions. `overlaps` counts the mentions that gold (key) and predicted
    (response) clusters share, and the sizes count the mentions in each cluster.
    """
    return (overlaps.counts**2 / key_sizes[overlaps.key]).sum(), key_sizes.sum()


def _ceaf_e(overlaps: Overlaps, key_sizes: Sizes, response_sizes: Sizes) -> tuple[float, float]:
    """Return the numerator and the denominator of recall for CEAF-e, a coreference metric.

    The numerator is the total similarity of the best one-to-one matching of the clusters.

    `overlaps` counts the mentions that gold (key) and predicted (response) clusters share, and the
    sizes count the mentions in each cluster.
    """
    keys, responses = overlaps.key, overlaps.response
    similarities = 2 * overlaps.counts / (key_sizes[keys] + response_sizes[responses])
    total = 0.0
    # A pair that beats all its rivals together is in the best matching. That settles most pairs.
    for _ in range(_GREEDY_ROUNDS):
        rivals = sum(
            np.bincount(side, similarities)[side] - similarities for side in (keys, responses)
        )
        is_matched = similarities > rivals + 1e-9
        is_open = ~np.isin(keys, keys[is_matched]) & ~np.isin(responses, responses[is_matched])
        total += similarities[is_matched].sum()
        keys, responses, similarities = keys[is_open], responses[is_open], similarities[is_open]
    if len(keys):
        total += _best_matching(keys, responses, similarities)
    return total, len(key_sizes)


def _best_matching(keys: np.ndarray, responses: np.ndarray, similarities: np.ndarray) -> float:
    """Return the total similarity of the best one-to-one matching of two sets of clusters.

    Pair `n` would match the gold cluster `keys[n]` with the predicted cluster `responses[n]`, and
    is worth `similarities[n]`.
    """
    from scipy import sparse  # It is slow to import, and seldom needed.
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    rows, columns = (np.unique(side, return_inverse=True)[1] for side in (keys, responses))
    # The solver matches every row, so each gets an extra partner with a similarity of 0.
    extra = np.arange(rows.max() + 1)
    # The costs are whole numbers, because rounding errors can keep the solver from ending.
    costs = np.round(_COST_SCALE * (2 - np.append(similarities, np.zeros(len(extra)))))
    edges = np.append(rows, extra), np.append(columns, columns.max() + 1 + extra)
    _, partners = min_weight_full_bipartite_matching(
        sparse.csr_array((costs, np.array(edges, np.int32)))
    )
    return similarities[partners[rows] == columns].sum()


def _mention_recall(
    overlaps: Overlaps, key_sizes: Sizes, response_sizes: Sizes
) -> tuple[float, float]:
    """Return how many gold (key) mentions were predicted, and the number of all gold mentions."""
    return overlaps.counts.sum(), key_sizes.sum()
