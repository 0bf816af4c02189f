"""Two models side by side. Each is one finished run, or several that differ in their seed."""

import dataclasses
import io
import statistics
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from spanbert_jax.config import keys
from spanbert_jax.config.registry import task_names
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.creation import create_task
from spanbert_jax.training.intervals import REPLICATES, Variance, jackknife_variance, margin
from spanbert_jax.training.workdir import Workdir, logged_lines


@dataclasses.dataclass(frozen=True)
class FinishedRun:
    workdir: Workdir
    settings: keys.Settings
    metric: str  # The main one.
    scores: dict[str, float]
    replicates: dict[str, list[float]]


class Side(NamedTuple):
    name: str
    runs: Sequence[FinishedRun]  # Both sides list them in the order of their seeds.


class Difference(NamedTuple):
    """The second side's score less the first's, with its 95% interval where that is known."""

    first: float
    second: float
    difference: float
    low: float | None
    high: float | None


def read_run(workdir: Workdir) -> FinishedRun:
    if not workdir.holds_a_run() or (config := workdir.config()) is None:
        raise UserError(
            f"{workdir.path} is not a work directory. To compare two models, add "
            "--config=finetune/TASK and --config.data.train=FILE."
        )
    if not workdir.results.exists():
        raise UserError(f"The run in {workdir.path} is not finished. Repeat its train command.")
    metadata, results = workdir.metadata(), storage.read_json(workdir.results)
    scores = {name: x for name, x in results.items() if name != "step" and name not in metadata}
    intervals = storage.read_json(workdir.intervals) if workdir.intervals.exists() else {}
    replicates = {name: x[REPLICATES] for name, x in intervals.items()}
    # The code of a user's task is not loaded, so its first metric stands for the main one.
    metric = config.task in task_names() and create_task(config, metadata).best_metric
    metric = metric or next(iter(replicates), "loss")
    return FinishedRun(workdir, keys.used_settings(config), metric, scores, replicates)


def differences(first: Side, second: Side) -> dict[str, Difference]:
    """The main metric comes first."""
    a, b = first.runs[0], second.runs[0]
    if a.settings["task"] != b.settings["task"]:
        raise UserError(
            f"{first.name} is a run of the task {a.settings['task']}, and {second.name} of "
            f"{b.settings['task']}. Compare two runs of one task."
        )
    names = [name for name in dict.fromkeys([a.metric, *a.scores]) if name in b.scores]
    return {name: _difference(name, first.runs, second.runs) for name in names}


def differing_settings(first: Side, second: Side) -> dict[str, tuple[Any, Any]]:
    a, b = first.runs[0].settings, second.runs[0].settings
    return {key: (a.get(key), b.get(key)) for key in a | b if a.get(key) != b.get(key)}


def verdict(first: Side, second: Side) -> str:
    metric, found = next(iter(differences(first, second).items()))
    if found.low is None or found.high is None:
        if not _share_examples([*first.runs, *second.runs]):
            return "The runs were not validated on the same examples, so no difference is known."
        return "These runs have no intervals, so it is unknown whether the difference is real."
    seeds = len(first.runs)
    noise = "the choice of validation examples"
    noise += f" and of {seeds} seeds" if seeds > 1 else ", but not of the seed"
    if found.low <= 0 <= found.high:
        outcome = f"The difference in {metric} could be chance"
    else:
        better = "B" if (found.low > 0) != metric.endswith("loss") else "A"
        outcome = f"The difference in {metric} is real: {better} is better"
    return f"{outcome}. The intervals cover {noise}."


def plot(first: Side, second: Side) -> bytes:
    """Each run's training loss and main metric, by step."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    curves = [("train", "loss"), ("valid", first.runs[0].metric)]
    for panel, (split, metric) in zip(figure.subplots(1, 2), curves, strict=True):
        for colour, (letter, side) in enumerate(zip("AB", (first, second), strict=True)):
            # Between dollar signs, Matplotlib would read a name as a formula.
            label = f"{letter}: {side.name[-40:]}".replace("$", r"\$")
            for number, run in enumerate(side.runs):
                points = np.reshape(list(_curve(run.workdir, split, metric)), (-1, 2))
                panel.plot(*points.T, ".-", color=f"C{colour}", label=None if number else label)
        panel.set(
            xlabel="step", title=f"{'Training' if split == 'train' else 'Validation'} {metric}"
        )
        panel.grid(color="0.9")
    figure.axes[0].legend()
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=120)
    return picture.getvalue()


def _difference(
    name: str, first: Sequence[FinishedRun], second: Sequence[FinishedRun]
) -> Difference:
    a, b = ([run.scores[name] for run in side] for side in (first, second))
    gains, runs = np.subtract(b, a), [*first, *second]
    found = Difference(statistics.fmean(a), statistics.fmean(b), float(gains.mean()), None, None)
    if not _share_examples(runs) or not all(name in run.replicates for run in runs):
        return found
    before, after = (np.mean([x.replicates[name] for x in side], 0) for side in (first, second))
    variances = [jackknife_variance(after - before)]
    if len(gains) > 1:
        variances.append(Variance(gains.var(ddof=1) / len(gains), len(gains) - 1))
    half = margin(*variances)
    return found._replace(low=found.difference - half, high=found.difference + half)


def _share_examples(runs: Sequence[FinishedRun]) -> bool:
    return len({run.workdir.valid_digest() for run in runs} - {None}) <= 1


def _curve(workdir: Workdir, split: str, metric: str) -> Iterator[tuple[int, float]]:
    for _, record in logged_lines(workdir.metrics):
        if record["split"] == split and metric in record:
            yield record["step"], record[metric]
