"""Plotting the validation losses of a sweep's pre-training runs against tokens and seconds."""

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from spanbert_jax.runtime.plots import escape_for_plot, render_png
from spanbert_jax.sweep.comparison import logged_values
from spanbert_jax.sweep.pretraining import PretrainedVariant, all_losses
from spanbert_jax.sweep.scores import FinishedRun
from spanbert_jax.training.costs import read_costs

_AXIS_LABELS = {"tokens": "Training tokens", "seconds": "Training seconds"}
_MARKERS = "osD^v<>"  # They tell apart curves that overlap, or that share one of the ten colours.


def plot_validation_curves(variants: list[PretrainedVariant]) -> bytes:
    """Return a PNG with a row of two panels for each validation loss that the variants share.

    A variant whose losses cannot be compared with the others' is left out, and named in the title.
    """
    shown = [variant for variant in variants if not variant.incomparable_because]
    losses = all_losses(shown)
    shared = [loss for loss in losses if sum(loss in variant.losses for variant in shown) > 1]
    losses = shared or losses or ["loss"]
    figure = Figure(figsize=(11, 0.6 + 3.4 * len(losses)), layout="constrained")
    rows = figure.subplots(len(losses), len(_AXIS_LABELS), sharey="row", squeeze=False)
    for loss, panels in zip(losses, rows, strict=True):
        for panel, (cost, label) in zip(panels, _AXIS_LABELS.items(), strict=True):
            for number, variant in enumerate(shown):
                _draw_variant(panel, variant, number, loss, cost)
            panel.set(xlabel=label, xlim=(0, None))
            panel.grid(color="0.9")
        panels[0].set_ylabel(escape_for_plot(f"Validation {loss}"))
        panels[0].xaxis.set_major_formatter(EngFormatter(sep=""))

    lines = {line.get_label(): line for panel in figure.axes for line in panel.get_lines()}
    figure.legend(
        handles=[line for label, line in lines.items() if not str(label).startswith("_")],
        loc="outside right center",
    )
    title = "Bold lines are means over the seeds, and faint lines are single seeds."
    if left_out := [variant.name for variant in variants if variant.incomparable_because]:
        title += f"\nNot comparable, and so left out: {', '.join(left_out)}."
    figure.suptitle(escape_for_plot(title), fontsize="medium")
    return render_png(figure)


def _draw_variant(
    panel: Axes, variant: PretrainedVariant, number: int, loss: str, cost: str
) -> None:
    """Draw each seed's curve and their mean, in the colour and marker with this number."""
    curves = [_curve(run, loss, cost) for run in variant.runs_by_seed.values()]
    curves = [curve for curve in curves if curve]
    if not curves:
        return
    colour, marker = f"C{number}", _MARKERS[number % len(_MARKERS)]
    for curve in curves:
        panel.plot(*np.transpose(list(curve.values())), color=colour, alpha=0.25, linewidth=0.8)
    steps = [step for step in curves[0] if all(step in curve for curve in curves)]
    if steps:
        mean = np.mean([[curve[step] for step in steps] for curve in curves], axis=0)
        label = escape_for_plot(variant.name)
        panel.plot(*mean.T, color=colour, marker=marker, markersize=4, label=label)


def _curve(run: FinishedRun, loss: str, cost: str) -> dict[int, Float[np.ndarray, " 2"]]:
    """Return a run's cost so far and its validation loss, by step.

    Step 0 is left out if enough others remain, because its high loss would flatten the rest.
    """
    costs = read_costs(run.workdir)
    points = {
        step: np.array([getattr(costs[step], cost), value])
        for step, value in logged_values(run.workdir, "valid", loss)
        if step in costs
    }
    if len(points) > 2:
        points.pop(0, None)
    return points
