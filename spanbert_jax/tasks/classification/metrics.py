"""The metrics of GLUE and of a user's labels, in percent. A correlation with a constant is 0."""

import collections
import itertools
import statistics
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.labels.cells import members
from spanbert_jax.formats.labels.glue import BENCHMARKS
from spanbert_jax.formats.labels.spelling import (
    as_number,
    known_label,
    labels_in,
    number_in,
    same_label,
)
from spanbert_jax.tasks.classification.features import ClassifierState, are_sets, is_regression
from spanbert_jax.tasks.finetuning.parts import Context
from spanbert_jax.tasks.metrics import Comparison, Metrics, by_class, scores

Sets = Iterable[Iterable[str]]


def metric_names(benchmark: str | None, is_score: bool) -> tuple[str, ...]:
    if benchmark in BENCHMARKS:
        return BENCHMARKS[benchmark].metrics
    return ("pearson", "spearman") if is_score else ("accuracy", "macro_f1")


def metrics(gold: Documents, predicted: Documents, context: Context[ClassifierState]) -> Metrics:
    state, options, benchmark = context.state, context.config.classification, gold[0].benchmark
    wanted, given = [x.label for x in gold], [x.label for x in predicted]
    if state.is_known:
        has_sets, is_score = state.multi_label, state.labels is None
    else:  # Without a model, as in `score`, the two files must tell.
        has_sets = all(labels_in(x) != [x] for x in given) or are_sets(gold, options)
        is_score = benchmark == "stsb" or (
            benchmark not in BENCHMARKS and is_regression(wanted + given, options)
        )
    if has_sets:
        figures = set_metrics(map(members, wanted), map(labels_in, given))
        if state.is_known:
            spelled = (_gold_set(document, state.labels) for document in gold)
            figures["by_class"] = _set_table(spelled, map(members, given))
        return figures
    if is_score:
        locations = [f"For {document.location}" for document in gold]
        columns = [np.array(list(map(as_number, x, locations))) for x in (wanted, given)]
    else:
        columns = [np.array(list(map(same_label, x))) for x in (wanted, given)]
    figures = {name: METRICS[name](*columns) for name in metric_names(benchmark, is_score)}
    return figures | class_tables(gold, predicted, state.labels)


def class_tables(gold: Documents, predicted: Documents, labels: list[str] | None) -> Metrics:
    if not labels:
        return {}
    wanted, given = [_spelled(x, labels) for x in gold], [x.label for x in predicted]
    correct = [a for a, b in zip(wanted, given, strict=True) if a == b]
    counts, names = collections.Counter(zip(wanted, given, strict=True)), sorted({*wanted, *given})
    # Each row is a gold class, and each column a predicted one.
    confusion = {row: {column: counts[row, column] for column in names} for row in names}
    return {"by_class": by_class(correct, given, wanted), "confusion": confusion}


def compare(gold: Document, predicted: Document, context: Context[Any]) -> Iterator[Comparison]:
    texts = dict(zip(("text", "text_pair"), gold.texts, strict=False))
    for role, span in zip(("subject", "object"), gold.arguments, strict=False):
        texts[role] = gold.text[span.start : span.end]
    labels, wanted, given = context.state.labels, gold.label, predicted.label
    if labels is None:
        yield Comparison(texts, wanted and number_in(wanted), float(given), None, None)
        return
    probability, same = predicted.scores[given], wanted and _spelled(gold, labels)
    if context.state.multi_label:
        same = wanted = wanted and _gold_set(gold, labels)
        given = members(given)
    yield Comparison(texts, wanted, given, probability, None if wanted is None else same == given)


def baselines(gold: Documents) -> dict[str, list[Document]]:
    """The two commonest labels, since an F1 may count only the rarer one."""
    commonest = collections.Counter(document.label for document in gold).most_common(2)
    return {f"always answering {x!r}": [gold[0].replace(label=x)] * len(gold) for x, _ in commonest}


def set_metrics(gold: Sets, predicted: Sets) -> Metrics:
    """`accuracy` counts the texts whose labels are all right."""
    wanted, given = ([set(map(same_label, own)) for own in sets] for sets in (gold, predicted))
    pairs = list(zip(wanted, given, strict=True))
    counts = sum(len(a & b) for a, b in pairs), sum(map(len, given)), sum(map(len, wanted))
    return {
        "macro_f1": statistics.fmean([x["f1"] for x in _set_table(wanted, given).values()] or [0]),
        "micro_f1": scores(*counts)["f1"],
        "accuracy": 100 * statistics.fmean(a == b for a, b in pairs),
    }


def _set_table(gold: Sets, predicted: Sets) -> dict[str, dict[str, float]]:
    wanted, given = list(map(set, gold)), list(map(set, predicted))
    correct = (a & b for a, b in zip(wanted, given, strict=True))
    return by_class(*(itertools.chain.from_iterable(x) for x in (correct, given, wanted)))


def _spelled(document: Document, labels: list[str]) -> str:
    """The gold label as the model would write it."""
    is_official = document.benchmark in BENCHMARKS
    return document.label if is_official else known_label(document.label, labels) or document.label


def _gold_set(document: Document, labels: list[str] | None) -> list[str]:
    return sorted({known_label(x, labels or ()) or x for x in members(document.label)})


def accuracy(gold: np.ndarray, predicted: np.ndarray) -> float:
    return 100 * float(np.mean(gold == predicted))


def f1(gold: np.ndarray, predicted: np.ndarray) -> float:
    """Of the label "1"."""
    wanted, given = gold == "1", predicted == "1"
    return 200 * float(np.sum(wanted & given) / max(wanted.sum() + given.sum(), 1))


def macro_f1(gold: np.ndarray, predicted: np.ndarray) -> float:
    def as_binary(labels: np.ndarray, label: str) -> np.ndarray:
        return np.where(labels == label, "1", "0")

    labels = np.union1d(gold, predicted)
    return float(np.mean([f1(as_binary(gold, x), as_binary(predicted, x)) for x in labels]))


def pearson(gold: np.ndarray, predicted: np.ndarray) -> float:
    if np.ptp(gold) == 0 or np.ptp(predicted) == 0:
        return 0.0
    return 100 * float(np.corrcoef(gold, predicted)[0, 1])


def spearman(gold: np.ndarray, predicted: np.ndarray) -> float:
    return pearson(_ranks(gold), _ranks(predicted))


def matthews(gold: np.ndarray, predicted: np.ndarray) -> float:
    return pearson((gold == "1").astype(float), (predicted == "1").astype(float))


def _ranks(values: np.ndarray) -> np.ndarray:
    """Tied values share the mean of their ranks."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[which]


METRICS: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {
    metric.__name__: metric for metric in (accuracy, f1, macro_f1, pearson, spearman, matthews)
}
