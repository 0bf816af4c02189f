"""Precision, recall and F1 in percent, overall and by class."""

import collections
from collections.abc import Iterable, Sequence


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


def confusion(gold: Sequence[str], predicted: Sequence[str]) -> dict[str, dict[str, int]]:
    """A row for each gold class, and a column for each predicted one."""
    counts, names = (
        collections.Counter(zip(gold, predicted, strict=True)),
        sorted({*gold, *predicted}),
    )
    return {row: {column: counts[row, column] for column in names} for row in names}
