"""Finds out what a trained model still gets wrong, from its predictions for held-out examples."""

import collections
import heapq
from typing import Any, NamedTuple

from spanbert_jax.document import Documents
from spanbert_jax.tasks.creation import compute_metrics
from spanbert_jax.tasks.metrics import Comparison
from spanbert_jax.tasks.task import Task

_MAX_LISTED = 20
_MAX_QUOTED_CHARACTERS = 200


class Findings(NamedTuple):
    """A model's weaknesses. Each list has the most important first, with a phrase for each.

    Attributes:
      weakest: The types or classes with the lowest F1.
      confusions: The commonest pairs of a gold label and another predicted label.
      error_kinds: How many errors are of each kind, such as wrong boundaries.
      doubtful_labels: The gold labels that the model contradicts most confidently.
    """

    weakest: list[str]
    confusions: list[str]
    error_kinds: list[str]
    doubtful_labels: list[str]


def examine(task: Task[Any], gold: Documents, predicted: Documents) -> Findings:
    """Compare gold documents with the predictions of a model that has not trained on them."""
    interface = task.user_interface
    assert interface.mistakes, "The task has no report."
    errors = [
        (document.location, row)
        for document, prediction in zip(gold, predicted, strict=True)
        for row in interface.mistakes(document, prediction, task.context)
        if row.correct is False
    ]
    confusions = collections.Counter(
        (_name(row.gold), _name(row.prediction)) for _, row in errors if row.gold and row.prediction
    )
    kinds = interface.error_kinds(gold, predicted) if interface.error_kinds else {}
    # A label that the model merely misses has no probability. It is seldom the annotator's mistake.
    contradicted = (error for error in errors if error[1].probability)
    doubtful = heapq.nlargest(
        _MAX_LISTED, contradicted, key=lambda error: error[1].probability or 0
    )
    return Findings(
        weakest=_weakest(compute_metrics(task, gold, predicted)),
        confusions=[
            f"{label} taken for {other} ({count:,})"
            for (label, other), count in confusions.most_common(_MAX_LISTED)
        ],
        error_kinds=[f"{kind} ({count:,})" for kind, count in kinds.items() if count],
        doubtful_labels=[_describe_doubt(location, row) for location, row in doubtful],
    )


def _weakest(metrics: dict[str, Any]) -> list[str]:
    """Return the labels with the lowest F1 in any of the metrics' tables by label."""
    rows = [
        (scores["f1"], -scores["gold"], label)
        for table in metrics.values()
        if isinstance(table, dict)
        for label, scores in table.items()
        if scores.keys() == {"f1", "precision", "recall", "gold"} and scores["gold"]
    ]
    lowest = heapq.nsmallest(_MAX_LISTED, rows)
    return [
        f"{label} (F1 {f1:.0f}, {-count:,} labelled)" for f1, count, label in lowest if f1 < 100
    ]


def _describe_doubt(location: str, row: Comparison) -> str:
    """Return where a label is, what the model says instead, and the text in question."""
    text = " / ".join(text for text in row.texts.values() if isinstance(text, str))
    if len(text) > _MAX_QUOTED_CHARACTERS:
        text = f"{text[:_MAX_QUOTED_CHARACTERS]}..."
    labelled = f"labelled {_name(row.gold)}" if row.gold else "not labelled"
    predicted = f"predicted {_name(row.prediction)} ({row.probability:.0%})"
    return f"{location}: {labelled}, but {predicted}: {text}"


def _name(label: Any) -> str:
    """Return a label, or a list of labels, as text."""
    return (" and ".join(label) or "nothing") if isinstance(label, list) else str(label)
