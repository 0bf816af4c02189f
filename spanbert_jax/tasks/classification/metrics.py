"""The metrics of GLUE and of a user's labels, all in percent."""

import collections
import itertools
import statistics
from collections.abc import Callable, Iterable

import numpy as np

from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.labels.cells import members
from spanbert_jax.formats.labels.glue import BENCHMARKS
from spanbert_jax.formats.labels.spelling import as_number, known_label, labels_in, same_label
from spanbert_jax.tasks.classification.labels import ClassifierState, is_multi_label, is_regression
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.metrics import Metrics, f1_scores, scores_by_class

LabelSets = Iterable[Iterable[str]]


def metric_names(benchmark: str | None, is_regression: bool) -> tuple[str, ...]:
    """Return the names of the metrics to report: a GLUE task's official ones, or the usual ones."""
    if benchmark in BENCHMARKS:
        return BENCHMARKS[benchmark].metrics
    return ("pearson", "spearman") if is_regression else ("accuracy", "macro_f1")


def classification_metrics(
    gold: Documents, predicted: Documents, context: Context[ClassifierState]
) -> Metrics:
    """Return the metrics that suit the kind of label. With a model, add tables by class."""
    state, options, benchmark = (
        context.state,
        context.config.classification,
        gold[0].corpus.benchmark,
    )
    gold_labels = [document.label for document in gold]
    predicted_labels = [document.label for document in predicted]
    if state.is_known:
        multi_label, has_scores = state.multi_label, state.labels is None
    else:
        # There is no model, as in `spanbert score`, so the kind must be told from the two files.
        are_all_lists = all(labels_in(label) != [label] for label in predicted_labels)
        multi_label = are_all_lists or is_multi_label(gold, options)
        has_scores = benchmark == "stsb" or (
            benchmark not in BENCHMARKS and is_regression(gold_labels + predicted_labels, options)
        )

    if multi_label:
        metrics = multi_label_metrics(map(members, gold_labels), map(labels_in, predicted_labels))
        if state.is_known:
            gold_sets = (gold_label_set(document, state.labels) for document in gold)
            metrics["by_class"] = _scores_by_label(gold_sets, map(members, predicted_labels))
        return metrics
    sides = gold_labels, predicted_labels
    if has_scores:
        locations = [f"For {document.location}" for document in gold]
        columns = [np.array(list(map(as_number, labels, locations))) for labels in sides]
    else:
        columns = [np.array(list(map(same_label, labels))) for labels in sides]
    metrics = {name: METRICS[name](*columns) for name in metric_names(benchmark, has_scores)}
    return metrics | class_tables(gold, predicted, state.labels)


def class_tables(gold: Documents, predicted: Documents, labels: list[str] | None) -> Metrics:
    """Return each class's scores, and the confusion matrix with a row for each gold class."""
    if not labels:
        return {}
    gold_labels = [gold_label(document, labels) for document in gold]
    predicted_labels = [document.label for document in predicted]
    pairs = list(zip(gold_labels, predicted_labels, strict=True))
    correct = [label for label, other in pairs if label == other]
    counts, names = collections.Counter(pairs), sorted({*gold_labels, *predicted_labels})
    confusion = {row: {column: counts[row, column] for column in names} for row in names}
    return {
        "by_class": scores_by_class(correct, predicted_labels, gold_labels),
        "confusion": confusion,
    }


def multi_label_metrics(gold: LabelSets, predicted: LabelSets) -> Metrics:
    """Return macro-F1, micro-F1, and as `accuracy` the texts whose labels are all correct."""
    gold_sets = [set(map(same_label, labels)) for labels in gold]
    predicted_sets = [set(map(same_label, labels)) for labels in predicted]
    pairs = list(zip(gold_sets, predicted_sets, strict=True))
    correct_count = sum(len(labels & others) for labels, others in pairs)
    micro = f1_scores(correct_count, sum(map(len, predicted_sets)), sum(map(len, gold_sets)))
    label_f1s = [row["f1"] for row in _scores_by_label(gold_sets, predicted_sets).values()]
    return {
        "macro_f1": statistics.fmean(label_f1s or [0]),
        "micro_f1": micro["f1"],
        "accuracy": 100 * statistics.fmean(labels == others for labels, others in pairs),
    }


def gold_label(document: Document, labels: list[str]) -> str:
    """Return a document's gold label in the spelling that the model's predictions have."""
    if document.corpus.benchmark in BENCHMARKS:
        return document.label
    return known_label(document.label, labels) or document.label


def gold_label_set(document: Document, labels: list[str] | None) -> list[str]:
    """Return a document's gold labels, sorted, and spelt as the model spells them."""
    return sorted({known_label(label, labels or ()) or label for label in members(document.label)})


def accuracy(gold: np.ndarray, predicted: np.ndarray) -> float:
    """Return the percentage of labels that are correct."""
    return 100 * float(np.mean(gold == predicted))


def f1(gold: np.ndarray, predicted: np.ndarray, label: str = "1") -> float:
    """Return the F1 of one label. The default is the positive label of GLUE's binary tasks."""
    is_gold, is_predicted = gold == label, predicted == label
    return 200 * float(np.sum(is_gold & is_predicted) / max(is_gold.sum() + is_predicted.sum(), 1))


def macro_f1(gold: np.ndarray, predicted: np.ndarray) -> float:
    """Return the mean F1 of all the labels that occur on either side."""
    return float(np.mean([f1(gold, predicted, label) for label in np.union1d(gold, predicted)]))


def pearson(gold: np.ndarray, predicted: np.ndarray) -> float:
    """Return Pearson's correlation, which is taken to be 0 if either side is constant."""
    if np.ptp(gold) == 0 or np.ptp(predicted) == 0:
        return 0.0
    return 100 * float(np.corrcoef(gold, predicted)[0, 1])


def spearman(gold: np.ndarray, predicted: np.ndarray) -> float:
    """Return Spearman's rank correlation."""
    return pearson(_ranks(gold), _ranks(predicted))


def matthews(gold: np.ndarray, predicted: np.ndarray) -> float:
    """Return Matthews' correlation of the binary labels "0" and "1"."""
    return pearson((gold == "1").astype(float), (predicted == "1").astype(float))


def _scores_by_label(gold: LabelSets, predicted: LabelSets) -> dict[str, dict[str, float]]:
    """Return each label's F1, precision and recall, where a text may have several labels."""
    gold_sets, predicted_sets = list(map(set, gold)), list(map(set, predicted))
    correct_sets = map(set.intersection, gold_sets, predicted_sets)
    flatten = itertools.chain.from_iterable
    return scores_by_class(flatten(correct_sets), flatten(predicted_sets), flatten(gold_sets))


def _ranks(values: np.ndarray) -> np.ndarray:
    """Return the rank of each value. Tied values share the mean of their ranks."""
    _, value_index, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[value_index]


METRICS: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {
    "accuracy": accuracy,
    "f1": f1,
    "macro_f1": macro_f1,
    "pearson": pearson,
    "spearman": spearman,
    "matthews": matthews,
}
