"""Comparing two models, each represented by one finished run or by several with different seeds."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.plots import escape_for_plot, render_png
from spanbert_jax.sweep.scores import (
    Difference,
    FinishedRun,
    estimate_difference,
    have_same_examples,
)
from spanbert_jax.training.workdir import Workdir, logged_lines


class Side(NamedTuple):
    """One of the two models in a comparison. Both sides list their runs in the order of seeds."""

    name: str
    runs: Sequence[FinishedRun]


class Verdict(NamedTuple):
    """The conclusion of a comparison.

    Attributes:
      better: "A" or "B" if that side is better by more than both the validation examples and the
        seeds can explain, and otherwise None.
      text: The conclusion and its limits, in sentences for the user.
    """

    better: str | None
    text: str


def compare_metrics(first: Side, second: Side) -> dict[str, Difference]:
    """Return the second model's score minus the first's, for each metric that both have.

    The main metric comes first. A difference has a 95% interval only if the sampling error of the
    validation examples could be estimated.
    """
    run_a, run_b = first.runs[0], second.runs[0]
    if run_a.settings["task"] != run_b.settings["task"]:
        raise UserError(
            f"{first.name} is a run of the task {run_a.settings['task']}, and {second.name} is a "
            f"run of {run_b.settings['task']}. Compare two runs of one task."
        )
    differences = {}
    for metric in dict.fromkeys([run_a.metric, *run_a.scores]):
        if metric in run_b.scores:
            difference = estimate_difference(metric, first.runs, second.runs)
            if not difference.covers_examples:
                difference = difference._replace(low=None, high=None)
            differences[metric] = difference
    return differences


def differing_settings(first: Side, second: Side) -> dict[str, tuple[Any, Any]]:
    """Map each config key in which two compared runs differ to the pair of their values."""
    a, b = first.runs[0].settings, second.runs[0].settings
    return {key: (a.get(key), b.get(key)) for key in a | b if a.get(key) != b.get(key)}


def reach_verdict(first: Side, second: Side) -> Verdict:
    """Decide whether either of two models is significantly better on the task's main metric.

    The result names the better one, "A" or "B", or None if that is not established, and has an
    explanation for the user.
    """
    all_runs, metric = [*first.runs, *second.runs], first.runs[0].metric
    difference = compare_metrics(first, second).get(metric)
    if not have_same_examples(all_runs):
        text = "The runs were not validated on the same examples, so their scores do not compare."
        return Verdict(None, text)
    if difference is None or difference.low is None or difference.high is None:
        text = f"These runs have no interval for {metric}, so any difference could be chance."
        return Verdict(None, text)

    if difference.covers_seeds:
        scope = (
            "The intervals allow for the choice of validation examples and for the variation "
            f"between {len(first.runs)} seeds."
        )
    else:
        scope = (
            "The intervals allow only for the choice of validation examples. With one run on each "
            "side, the effect of the seed was not measured, and it can be as large. To measure it, "
            "use `compare --config` with two or more --seeds, or a sweep with a control."
        )
    if difference.low <= 0 <= difference.high:
        return Verdict(None, f"The difference in {metric} could be chance. {scope}")

    higher, lower = ("B", "A") if difference.low > 0 else ("A", "B")
    if not difference.covers_seeds:
        return Verdict(None, f"In these two runs, {higher} has the higher {metric}. {scope}")
    higher_is_better = first.runs[0].higher_is_better
    if higher_is_better is None:
        return Verdict(None, f"{higher} has the higher {metric}. {scope}")
    better, extreme = (higher, "higher") if higher_is_better else (lower, "lower")
    return Verdict(better, f"{better} is better: its {metric} is {extreme}. {scope}")


def plot_curves(first: Side, second: Side) -> bytes:
    """Plot every run's training loss and main validation metric by step, and return a PNG."""
    figure = Figure(figsize=(10, 4), layout="constrained")
    curves = [("train", "Training", "loss"), ("valid", "Validation", first.runs[0].metric)]
    for panel, (split, title, metric) in zip(figure.subplots(1, 2), curves, strict=True):
        for letter, side, colour in [("A", first, "C0"), ("B", second, "C1")]:
            label = escape_for_plot(f"{letter}: {side.name[-40:]}")
            for number, run in enumerate(side.runs):
                points = np.reshape(list(logged_values(run.workdir, split, metric)), (-1, 2))
                panel.plot(*points.T, ".-", color=colour, label=None if number else label)
        panel.set(xlabel="step", title=escape_for_plot(f"{title} {metric}"))
        panel.grid(color="0.9")
    figure.axes[0].legend()
    return render_png(figure)


def logged_values(workdir: Workdir, split: str, metric: str) -> Iterator[tuple[int, float]]:
    """Yield the step and the value each time that a run logged a metric for this split."""
    for _, record in logged_lines(workdir.metrics):
        if record["split"] == split and metric in record:
            yield record["step"], record[metric]
