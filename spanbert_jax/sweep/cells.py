"""Gathers a sweep's scores over its seeds, and compares two variants seed by seed."""

import statistics
from typing import NamedTuple

from spanbert_jax import runs
from spanbert_jax.sweep.grid import Run
from spanbert_jax.tasks.creation import create_task
from spanbert_jax.training.intervals import Variance, margin


class Cell(NamedTuple):
    """The runs that differ only in their seed."""

    variant: str
    setting: str
    task: str
    metric: str  # The main one. Empty until a run is finished.
    by_seed: dict[str, dict[int, float]]  # Each metric of the finished runs.
    planned: int

    @property
    def row(self) -> str:
        return f"{self.variant} {self.setting}".strip()

    @property
    def scores(self) -> list[float]:
        return list(self.by_seed.get(self.metric, {}).values())

    @property
    def mean(self) -> float | None:
        return statistics.fmean(self.scores) if self.scores else None

    @property
    def deviation(self) -> float | None:
        return statistics.stdev(self.scores) if len(self.scores) > 1 else None


class Difference(NamedTuple):
    """A mean over seeds, with its 95% interval if there are at least two."""

    mean: float | None
    low: float | None
    high: float | None
    pairs: int


def cells_of(all_runs: list[Run]) -> list[Cell]:
    groups: dict[tuple[str, str, str], list[Run]] = {}
    for run in all_runs:
        if run.task:
            groups.setdefault((run.variant, run.setting, run.task), []).append(run)
    return [Cell(*key, *_scores(group), len(group)) for key, group in groups.items()]


def paired_difference(scores: dict[int, float], control: dict[int, float]) -> Difference:
    """Runs with one seed share their head's start and their batches, so much noise cancels."""
    gains = [score - control[seed] for seed, score in scores.items() if seed in control]
    if len(gains) < 2:
        return Difference(gains[0] if gains else None, None, None, len(gains))
    mean = statistics.fmean(gains)
    half = margin(Variance(statistics.variance(gains) / len(gains), len(gains) - 1))
    return Difference(mean, mean - half, mean + half, len(gains))


def _scores(group: list[Run]) -> tuple[str, dict[str, dict[int, float]]]:
    main = ""
    by_seed: dict[str, dict[int, float]] = {}
    for run in group:
        if results := runs.finished_results(run.config, run.workdir):
            metadata = run.workdir.metadata()
            main = create_task(run.config, metadata).best_metric
            for name in [main, *results]:
                if name != "step" and name not in metadata:  # A tuned threshold is no score.
                    by_seed.setdefault(name, {})[run.config.seed] = results[name]
    return main, by_seed
