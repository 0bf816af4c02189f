"""Reading the scores of finished runs, and estimating the difference between two sets of runs."""

import contextlib
import dataclasses
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from spanbert_jax.config import keys
from spanbert_jax.config.registry import task_names
from spanbert_jax.config.schema import Config
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.creation import create_task, metric_of
from spanbert_jax.training.intervals import Estimate, examples_margin, read_estimates, seeds_margin
from spanbert_jax.training.metric_direction import standard_direction
from spanbert_jax.training.workdir import Workdir


@dataclasses.dataclass(frozen=True)
class FinishedRun:
    """The stored results of one run.

    Attributes:
      workdir: The run's work directory.
      settings: The config keys that the run used.
      metric: The name of the task's main metric.
      higher_is_better: The direction of the main metric, or None if it is not known.
      scores: The value of every validation metric.
      estimates: The jackknife results of the metrics that have them.
      valid_digest: A digest of the validation examples, or None if the run recorded none.
    """

    workdir: Workdir
    settings: keys.Settings
    metric: str
    higher_is_better: bool | None
    scores: dict[str, float]
    estimates: dict[str, Estimate]
    valid_digest: str | None


class Difference(NamedTuple):
    """Two mean scores, the second minus the first, and the 95% interval of that difference.

    Attributes:
      covers_examples: Whether the interval allows for the choice of validation examples.
      covers_seeds: Whether the interval allows for the variation between seeds. If it allows for
        neither, `low` and `high` are None.
    """

    first: float
    second: float
    difference: float
    low: float | None
    high: float | None
    covers_examples: bool
    covers_seeds: bool


def read_run(workdir: Workdir) -> FinishedRun:
    """Read a finished run's settings and scores, without running any of the user's code."""
    if not workdir.holds_a_run() or (config := workdir.config()) is None:
        raise UserError(
            f"{workdir.path} is not a work directory. To compare two models, add "
            "--config=finetune/TASK and --config.data.train=FILE."
        )
    if not workdir.results.exists():
        raise UserError(
            f"The run in {workdir.path} is not finished. Repeat its train command to finish it."
        )
    # A value that validation has tuned, such as a threshold, is not a score.
    not_scores = {"step", *workdir.metadata()}
    results = storage.read_json(workdir.results)
    scores = {name: value for name, value in results.items() if name not in not_scores}
    intervals = storage.read_json(workdir.intervals) if workdir.intervals.exists() else {}
    estimates = read_estimates(scores, intervals)
    metric, higher_is_better = workdir.main_metric() or _infer_main_metric(
        config, workdir, estimates
    )
    return FinishedRun(
        workdir=workdir,
        settings=keys.used_settings(config),
        metric=metric,
        higher_is_better=higher_is_better,
        scores=scores,
        estimates=estimates,
        valid_digest=workdir.valid_digest() or None,
    )


def estimate_difference(
    metric: str, first: Sequence[FinishedRun], second: Sequence[FinishedRun]
) -> Difference:
    """Estimate how much higher a metric is in the second runs than in the first.

    The runs are paired by position. Two runs with the same seed share their head's initial weights
    and their batches, so part of the noise cancels.
    """
    gains = [b.scores[metric] - a.scores[metric] for a, b in zip(first, second, strict=True)]
    all_runs = [*first, *second]
    covers_seeds = len(gains) > 1
    covers_examples = have_same_examples(all_runs) and all(
        metric in run.estimates for run in all_runs
    )
    margins = [seeds_margin(gains)] if covers_seeds else []
    if covers_examples:
        estimates = ([run.estimates[metric] for run in side] for side in (first, second))
        margins.append(examples_margin(*estimates))
    mean_gain, margin = statistics.fmean(gains), math.hypot(*margins)
    return Difference(
        first=statistics.fmean(run.scores[metric] for run in first),
        second=statistics.fmean(run.scores[metric] for run in second),
        difference=mean_gain,
        low=mean_gain - margin if margins else None,
        high=mean_gain + margin if margins else None,
        covers_examples=covers_examples,
        covers_seeds=covers_seeds,
    )


def have_same_examples(finished_runs: Sequence[FinishedRun]) -> bool:
    """Return False if any two of the runs are known to have had different validation examples."""
    return len({run.valid_digest for run in finished_runs} - {None}) <= 1


def decimals_for(*scores: float) -> int:
    """Return how many decimals to show: one for typical percentages, and three for small values."""
    return 1 if min(map(abs, scores), default=0) >= 10 else 3


def _infer_main_metric(
    config: Config, workdir: Workdir, estimates: dict[str, Estimate]
) -> tuple[str, bool | None]:
    """Return a task's main metric and whether higher is better, for a run that stored neither.

    The second value is None if it is not known. If the task's code is unavailable, the first metric
    in `estimates` is taken.
    """
    if config.task in task_names():
        with contextlib.suppress(UserError):  # A user's task may state no direction.
            return metric_of(create_task(config, workdir.metadata()))
    # Without the code of a user's task, its first metric stands for the main one.
    name = next(iter(estimates), "loss")
    return name, standard_direction(name)
