"""Grouping a sweep's runs into the cells of its table, each of which averages over seeds."""

import statistics
from collections.abc import Collection
from typing import NamedTuple

from spanbert_jax.sweep.grid import Run
from spanbert_jax.sweep.scores import Difference, FinishedRun, estimate_difference, read_run


class Cell(NamedTuple):
    """The runs of a sweep that differ only in their seed.

    Attributes:
      variant: The name of the pre-training variant or model.
      setting: The name of the point in the fine-tuning grid, or "" without a grid.
      task: The task's name in the sweep.
      runs_by_seed: The runs that are finished and up to date.
      planned: How many runs the cell will have in the end.
      incomparable_because: Why its scores cannot be compared with the control's, or None.
    """

    variant: str
    setting: str
    task: str
    runs_by_seed: dict[int, FinishedRun]
    planned: int
    incomparable_because: str | None = None

    @property
    def row_name(self) -> str:
        """The row label in a sweep's table: the model variant and its hyperparameter values."""
        return f"{self.variant} {self.setting}".strip()

    @property
    def metric(self) -> str:
        """The name of the task's main metric, or "" until a run is finished."""
        return next((run.metric for run in self.runs_by_seed.values()), "")

    @property
    def scores(self) -> list[float]:
        """The value of the task's main metric for each seed whose run is finished."""
        return [run.scores[run.metric] for run in self.runs_by_seed.values()]

    @property
    def mean(self) -> float | None:
        """The mean of the main metric over the seeds, or None if no run is finished."""
        return statistics.fmean(self.scores) if self.scores else None

    @property
    def deviation(self) -> float | None:
        """The main metric's sample standard deviation over seeds, or None with fewer than two."""
        return statistics.stdev(self.scores) if len(self.scores) > 1 else None

    def runs_with(self, metric: str) -> dict[int, FinishedRun]:
        """Return the finished runs that have a value for this metric, by seed."""
        return {seed: run for seed, run in self.runs_by_seed.items() if metric in run.scores}


def group_into_cells(all_runs: list[Run], done: Collection[str]) -> list[Cell]:
    """Group a sweep's fine-tuning runs that differ only in seed, one group for each table cell.

    Scores are read only for the runs whose names are in `done`.
    """
    groups: dict[tuple[str, str, str], list[Run]] = {}
    for run in all_runs:
        if run.task:
            groups.setdefault((run.variant, run.setting, run.task), []).append(run)
    cells = []
    for labels, group in groups.items():
        finished = {run.config.seed: read_run(run.workdir) for run in group if run.name in done}
        cells.append(Cell(*labels, finished, len(group)))
    return cells


def difference_from_control(
    cell: Cell, control: Cell, metric: str
) -> tuple[Difference | None, int]:
    """Estimate how much higher a metric is in one group of a sweep's runs than in the baseline.

    `cell` and `control`, the baseline, each hold runs that differ only in seed. Only the seeds that
    both have finished are compared.

    Returns:
      The difference, or None if there is no such seed or the two cannot be compared, and the number
      of those seeds. The difference has an interval only if there are at least two.
    """
    runs, control_runs = cell.runs_with(metric), control.runs_with(metric)
    seeds = [seed for seed in runs if seed in control_runs]
    if not seeds or cell.incomparable_because:
        return None, 0
    difference = estimate_difference(
        metric, [control_runs[seed] for seed in seeds], [runs[seed] for seed in seeds]
    )
    if not difference.covers_seeds:
        difference = difference._replace(low=None, high=None)
    return difference, len(seeds)
