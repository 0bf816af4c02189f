"""Says whether a higher or a lower value of a metric is better."""

from collections.abc import Mapping
from typing import NamedTuple

from spanbert_jax.runtime.errors import UserError

_HIGHER_IS_BETTER = (
    "accuracy",
    "auc",
    "bleu",
    "exact_match",
    "f1",
    "matthews",
    "pearson",
    "precision",
    "recall",
    "spearman",
)
_LOWER_IS_BETTER = ("cer", "error_rate", "loss", "mae", "mse", "perplexity", "rmse", "wer")
_STANDARD_METRICS = dict.fromkeys(_HIGHER_IS_BETTER, True) | dict.fromkeys(_LOWER_IS_BETTER, False)


class Metric(NamedTuple):
    """The name of a metric, and its direction."""

    name: str
    higher_is_better: bool

    def is_better(self, value: float, other: float) -> bool:
        """Return whether `value` is strictly better than `other`."""
        return value > other if self.higher_is_better else value < other


def standard_direction(name: str) -> bool | None:
    """Return whether higher is better for a standard metric, or None for any other metric.

    A standard name may have a qualifier in front, as in `macro_f1` or `dev_matched/accuracy`.
    """
    for standard, higher_is_better in _STANDARD_METRICS.items():
        if name.lower() == standard or name.lower().endswith((f"_{standard}", f"/{standard}")):
            return higher_is_better
    return None


def metric_with_direction(name: str, stated: Mapping[str, bool] = {}) -> Metric:
    """Pair a metric's name with whether higher is better, as `stated` or else by convention.

    Args:
      name: The name of the metric. With several validation files it may begin with `FILE/`.
      stated: Whether higher is better, for each metric that the task has said this about.

    Raises:
      UserError: The direction is not known.
    """
    higher_is_better = stated.get(name.rpartition("/")[2], standard_direction(name))
    if higher_is_better is None:
        raise UserError(
            f"The metric {name!r} is to select the best model, but it is not known whether a "
            "higher or a lower value is better. If the name comes from train.best_metric, check "
            "its spelling. If your own task computes it, state its direction in the task's class: "
            f'higher_is_better = {{"{name}": True}}, or False.'
        )
    return Metric(name, higher_is_better)
