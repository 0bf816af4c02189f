"""What the tasks' metrics share: F1 in percent, tables by class, and rows of comparison."""

import collections
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

Metrics = dict[str, Any]

_CONTEXT = 80  # Characters to each side of a span.


class Comparison(NamedTuple):
    texts: dict[str, Any]  # The input, under the same names in every row of a task.
    gold: Any
    prediction: Any
    probability: float | None
    correct: bool | None  # None without a gold answer, and for a score.


def in_context(text: str, start: int, end: int) -> str:
    before, after = text[max(start - _CONTEXT, 0) : start], text[end : end + _CONTEXT]
    return " ".join(f"{before}[{text[start:end]}]{after}".split())


def scores(correct: int, predicted: int, gold: int) -> dict[str, float]:
    return {
        "f1": 200 * correct / max(predicted + gold, 1),
        "precision": 100 * correct / max(predicted, 1),
        "recall": 100 * correct / max(gold, 1),
    }


def by_class(
    correct: Iterable[str], predicted: Iterable[str], gold: Iterable[str]
) -> dict[str, dict[str, float]]:
    """Each argument has the class of every such item."""
    right, given, wanted = map(collections.Counter, (correct, predicted, gold))
    return {
        name: scores(right[name], given[name], wanted[name]) | {"gold": wanted[name]}
        for name in sorted(wanted | given)
    }


def log_softmax(scores: np.ndarray) -> np.ndarray:
    """On the host, over the first axis."""
    wide = scores.astype(np.float64)
    return wide - np.logaddexp.reduce(wide, axis=0)
