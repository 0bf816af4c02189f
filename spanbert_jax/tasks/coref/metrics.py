"""MUC, B-cubed and CEAF-e in percent, as version 8.01 of CoNLL's scorer computes them; GAP's F1."""

import collections
import itertools
import statistics
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from spanbert_jax.document import Clusters, Document, Documents
from spanbert_jax.formats.clusters import gap
from spanbert_jax.formats.clusters.conventions import is_partial
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.metrics import Comparison, Metrics, in_context, scores

Sizes = Float[np.ndarray, " clusters"]

_GENDERS = dict.fromkeys(("he", "him", "his"), "masculine")
_GENDERS |= dict.fromkeys(("she", "her", "hers"), "feminine")
_SCALE = 2**30
_SETTLING_ROUNDS = 4


class Overlaps(NamedTuple):
    """For each pair of clusters, one of each side, that share mentions: how many."""

    own: Int[np.ndarray, " pairs"]
    other: Int[np.ndarray, " pairs"]
    counts: Int[np.ndarray, " pairs"]


def metrics(gold: Documents, predicted: Documents, context: Context[Any]) -> Metrics:
    pairs = list(zip(gold, predicted, strict=True))
    whole = [(x.clusters or [], y.clusters or []) for x, y in pairs if not is_partial(x)]
    pronouns = [(x, y) for x, y in pairs if is_partial(x)]
    result = coreference_metrics(*zip(*whole, strict=True)) if whole else {}
    return result | (gap_metrics(pronouns) if pronouns else {})


def gap_metrics(pairs: Sequence[tuple[Document, Document]]) -> dict[str, float]:
    """Each name is one decision. The bias is the feminine F1 over the masculine."""
    counts: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(3, int))
    for gold, predicted in pairs:
        wanted, given = np.array([gap.answers_of(gold), gap.answers_of(predicted)])
        gender = _GENDERS.get(gold.text[slice(*gold.arguments[0][:2])].lower(), "other")
        counts[gender] += [(wanted & given).sum(), given.sum(), wanted.sum()]
    overall = scores(*np.sum(list(counts.values()), axis=0).tolist())
    result = {f"gap_{name}": overall[name] for name in ("f1", "precision", "recall")}
    result |= {f"gap_{x}_f1": scores(*counts[x].tolist())["f1"] for x in sorted(counts)}
    if result.get("gap_masculine_f1") and "feminine" in counts:
        result["gap_bias"] = result["gap_feminine_f1"] / result["gap_masculine_f1"]
    return result


def baselines(gold: Documents) -> dict[str, list[Document]]:
    return {"finding nothing": [document.replace(clusters=[]) for document in gold]}


def compare(gold: Document, predicted: Document, context: Context[Any]) -> Iterator[Comparison]:
    """Gives a row for each mention, whose answer is the first mention of its cluster."""
    if is_partial(gold):
        yield from _compare_names(gold, predicted)
        return
    words, text = gold.words, " ".join(gold.words)
    wanted, given = (
        {span: x[0] for x in y.clusters or [] for span in x} for y in (gold, predicted)
    )
    starts = list(itertools.accumulate((len(word) + 1 for word in words), initial=0))
    for span in sorted(wanted | given):
        firsts = wanted.get(span), given.get(span)
        right, answer = (x and " ".join(words[slice(*x)]) for x in firsts)
        shown = {"text": in_context(text, starts[span[0]], starts[span[1]] - 1)}
        correct = None if gold.clusters is None else firsts[0] == firsts[1]
        yield Comparison(shown, right, answer, predicted.scores.get(span), correct)


def _compare_names(gold: Document, predicted: Document) -> Iterator[Comparison]:
    pronoun, *names = gold.arguments
    shown = in_context(gold.text, pronoun.start, pronoun.end)
    for name, *answers in zip(names, gap.answers_of(gold), gap.answers_of(predicted), strict=True):
        texts = {"text": shown, "name": gold.text[name.start : name.end]}
        if gold.clusters is None:
            yield Comparison(texts, None, answers[1], None, None)
        else:
            yield Comparison(texts, answers[0], answers[1], None, answers[0] == answers[1])


def coreference_metrics(gold: Sequence[Clusters], given: Sequence[Clusters]) -> dict[str, float]:
    """Each precision is the recall with the two sides swapped. Documents are pooled."""
    recalls = {"muc": _muc, "b_cubed": _b_cubed, "ceaf_e": _ceaf_e, "mention": _mentions}
    sums: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros((2, 2)))
    for sides in zip(gold, given, strict=True):
        shared = _overlaps(*sides)
        swapped = Overlaps(shared.other, shared.own, shared.counts)
        sizes = [np.array(list(map(len, clusters)), float) for clusters in sides]
        for name, recall in recalls.items():
            sums[name] += [recall(shared, *sizes), recall(swapped, *sizes[::-1])]

    metrics = {}
    for name in recalls:
        found, precise = (100 * float(a / b) if b else 0.0 for a, b in sums[name])
        metrics[f"{name}_f1"] = float(statistics.harmonic_mean([found, precise]))
        metrics |= {f"{name}_precision": precise, f"{name}_recall": found}
    mean = statistics.fmean(metrics[f"{name}_f1"] for name in ("muc", "b_cubed", "ceaf_e"))
    return {"conll_f1": mean, **metrics}


def _overlaps(gold: Clusters, given: Clusters) -> Overlaps:
    owners = {span: number for number, cluster in enumerate(given) for span in cluster}
    pairs = collections.Counter(
        (number, owners[span]) for number, own in enumerate(gold) for span in own if span in owners
    )
    return Overlaps(*np.array([(*pair, n) for pair, n in pairs.items()], int).reshape(-1, 3).T)


def _muc(shared: Overlaps, own: Sizes, other: Sizes) -> tuple[float, float]:
    return (shared.counts - 1).sum(), (own - 1).sum()


def _b_cubed(shared: Overlaps, own: Sizes, other: Sizes) -> tuple[float, float]:
    return (shared.counts**2 / own[shared.own]).sum(), own.sum()


def _ceaf_e(shared: Overlaps, own: Sizes, other: Sizes) -> tuple[float, float]:
    """The total likeness of the best one-to-one matching."""
    rows, columns = shared.own, shared.other
    likeness = 2 * shared.counts / (own[rows] + other[columns])
    total = 0.0
    # A pair that beats all its rivals together is in that matching, which settles most of them.
    for _ in range(_SETTLING_ROUNDS):
        rivals = sum(np.bincount(x, likeness)[x] - likeness for x in (rows, columns))
        is_sure = likeness > rivals + 1e-9
        is_open = ~np.isin(rows, rows[is_sure]) & ~np.isin(columns, columns[is_sure])
        total += likeness[is_sure].sum()
        rows, columns, likeness = rows[is_open], columns[is_open], likeness[is_open]
    return total + (_best_matching(rows, columns, likeness) if len(rows) else 0), len(own)


def _best_matching(rows: np.ndarray, columns: np.ndarray, likeness: np.ndarray) -> float:
    from scipy import sparse  # Slow to import, and seldom needed.
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    rows, columns = (np.unique(x, return_inverse=True)[1] for x in (rows, columns))
    spare = np.arange(rows.max() + 1)  # Each row may take a partner of its own, of likeness 0.
    # Whole numbers, since rounding errors can keep the solver from ending.
    costs = np.round(_SCALE * (2 - np.append(likeness, 0 * spare)))
    edges = np.append(rows, spare), np.append(columns, columns.max() + 1 + spare)
    _, partners = min_weight_full_bipartite_matching(
        sparse.csr_array((costs, np.array(edges, np.int32)))
    )
    return likeness[partners[rows] == columns].sum()


def _mentions(shared: Overlaps, own: Sizes, other: Sizes) -> tuple[float, float]:
    return shared.counts.sum(), own.sum()
