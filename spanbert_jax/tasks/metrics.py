"""What the tasks' metrics have in common: F1 in percent, tables by class, and comparison rows."""

import collections
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from spanbert_jax.training.job import Metrics as Metrics

_CONTEXT_CHARACTERS = 80


class Comparison(NamedTuple):
    """One row of `predict --side-by-side`: a gold answer beside a prediction.

    Attributes:
      texts: The input, under names that are the same in every row of a task.
      gold: The gold answer, or None if there is none.
      prediction: The predicted answer, or None if the model missed the gold one.
      probability: The probability of the prediction, if the task has one.
      correct: Whether the prediction is right. It is None without a gold answer, and for a score.
    """

    texts: dict[str, Any]
    gold: Any
    prediction: Any
    probability: float | None
    correct: bool | None


def span_in_context(text: str, start: int, end: int) -> str:
    """Return a span of a text in square brackets, on one line with some text on each side."""
    before = text[max(start - _CONTEXT_CHARACTERS, 0) : start]
    after = text[end : end + _CONTEXT_CHARACTERS]
    # The outermost word of a side that was cut may be incomplete, so dots take its place.
    if start > _CONTEXT_CHARACTERS:
        before = f"... {before.split(' ', 1)[-1]}"
    if end + _CONTEXT_CHARACTERS < len(text):
        after = f"{after.rsplit(' ', 1)[0]} ..."
    return " ".join(f"{before}[{text[start:end]}]{after}".split())


def f1_scores(correct: int, predicted: int, gold: int) -> dict[str, float]:
    """Return F1, precision and recall in percent, from the three counts of items."""
    return {
        "f1": 200 * correct / max(predicted + gold, 1),
        "precision": 100 * correct / max(predicted, 1),
        "recall": 100 * correct / max(gold, 1),
    }


def scores_by_class(
    correct: Iterable[str], predicted: Iterable[str], gold: Iterable[str]
) -> dict[str, dict[str, float]]:
    """Return each class's F1, precision, recall and number of gold items.

    Args:
      correct: The class of every correctly predicted item.
      predicted: The class of every predicted item.
      gold: The class of every gold item.
    """
    correct_counts = collections.Counter(correct)
    predicted_counts = collections.Counter(predicted)
    gold_counts = collections.Counter(gold)
    return {
        name: f1_scores(correct_counts[name], predicted_counts[name], gold_counts[name])
        | {"gold": gold_counts[name]}
        for name in sorted(gold_counts | predicted_counts)
    }


def log_softmax(logits: Float[np.ndarray, "choices *rest"]) -> Float[np.ndarray, "choices *rest"]:
    """Return the log softmax over the first axis, computed with NumPy in float64."""
    logits = logits.astype(np.float64)
    return logits - np.logaddexp.reduce(logits, axis=0)
