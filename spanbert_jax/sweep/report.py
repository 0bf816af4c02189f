"""Writing a sweep's results as Markdown and CSV tables and as plots."""

import statistics
from collections.abc import Iterator

from matplotlib.figure import Figure

from spanbert_jax.data import tables
from spanbert_jax.runtime import outputs, storage
from spanbert_jax.runtime.plots import escape_for_plot, render_png
from spanbert_jax.sweep.cells import Cell, difference_from_control
from spanbert_jax.sweep.curves import plot_validation_curves
from spanbert_jax.sweep.pretraining import MAIN_LOSS, PretrainedVariant, all_losses
from spanbert_jax.sweep.scores import Difference, decimals_for
from spanbert_jax.training.costs import Costs

REPORT_FILES = (
    "table.md",
    "table.csv",
    "differences.csv",
    "plot.png",
    "pretraining.csv",
    "curves.png",
)
_PRETRAINING_CAPTION = (
    "Losses are those of the final model on the validation text, as the mean ± standard deviation "
    "over the seeds. Lower is better. Tokens, seconds and FLOPs are for one pre-training run, and "
    "the seconds leave out compiling, validating and saving."
)


def write_report(
    cells: list[Cell],
    control: str | None,
    folder: storage.Path,
    pretrained: list[PretrainedVariant] | None = None,
) -> str:
    """Write a sweep's tables and plots into its folder, and return the text of `table.md`.

    Args:
      cells: The fine-tuning runs, grouped into the cells of the table.
      control: The variant with which the others are compared, if there is one.
      folder: The sweep's work directory.
      pretrained: The pre-training runs, grouped by variant.
    """
    pretrained = pretrained or []
    cells_by_task: dict[str, list[Cell]] = {}
    for cell in cells:
        cells_by_task.setdefault(cell.task, []).append(cell)
    columns = {_column_title(column): column for column in cells_by_task.values()}
    markdown = _scores_as_markdown(columns, pretrained) + _notes_on_pretraining(pretrained)
    if control:
        losses = [variant.cell(loss) for loss in all_losses(pretrained) for variant in pretrained]
        markdown += _differences_as_markdown(losses + cells, control)
    outputs.write_report(folder / "table.md", markdown.encode())
    if cells:
        _write_csv(folder / "table.csv", _scores_as_rows(cells))
        outputs.write_report(folder / "plot.png", _plot_scores(columns))
    if cells and control:
        _write_csv(folder / "differences.csv", _differences_as_rows(cells, control))
    if pretrained:
        _write_csv(folder / "pretraining.csv", _pretraining_as_rows(pretrained, control))
        outputs.write_report(folder / "curves.png", plot_validation_curves(pretrained))
    return markdown


def _column_title(column: list[Cell]) -> str:
    """Return the heading of a task's column in a sweep's table, such as "qa f1".

    It names the task and its main metric, and adds "(lower is better)" where that is so.
    """
    task = column[0].task
    run = next((run for cell in column for run in cell.runs_by_seed.values()), None)
    if run is None:
        return task
    direction = " (lower is better)" if run.higher_is_better is False else ""
    return f"{task} {run.metric}{direction}"


def _scores_as_markdown(columns: dict[str, list[Cell]], pretrained: list[PretrainedVariant]) -> str:
    """Return a Markdown table of each variant's validation losses, costs and scores on the tasks.

    `columns` maps each task's heading to that task's results, with one entry for each row.
    """
    if columns:
        variant_by_row = {cell.row_name: cell.variant for cell in next(iter(columns.values()))}
    else:
        variant_by_row = {variant.name: variant.name for variant in pretrained}
    texts = {"Variant": list(variant_by_row)}
    if pretrained:
        # A variant that names an existing model has no pre-training runs.
        by_name = {variant.name: variant for variant in pretrained}
        rows = [by_name.get(x) or PretrainedVariant(x, {}, 0) for x in variant_by_row.values()]
        for loss in all_losses(pretrained):
            texts[loss] = list(_format_column([variant.cell(loss) for variant in rows]))
        costs = zip(*(_format_costs(variant.mean_costs()) for variant in rows), strict=True)
        texts |= zip(["Tokens", "Seconds", "FLOPs"], map(list, costs), strict=True)
    texts |= {title: list(_format_column(column)) for title, column in columns.items()}
    return _markdown_table(list(texts), [list(row) for row in zip(*texts.values(), strict=True)])


def _format_column(column: list[Cell]) -> Iterator[str]:
    """Yield the text "mean ± deviation" for each cell of one column."""
    decimals = decimals_for(max((abs(cell.mean or 0) for cell in column), default=0))
    for cell in column:
        text = "-" if cell.mean is None else f"{cell.mean:.{decimals}f}"
        if cell.deviation is not None:
            text += f" ± {cell.deviation:.{decimals}f}"
        if len(cell.scores) < cell.planned:
            text += f" ({len(cell.scores)} of {cell.planned} runs)"
        yield f"{text} (not comparable)" if cell.incomparable_because and cell.scores else text


def _format_costs(costs: Costs | None) -> list[str]:
    """Format a run's tokens, seconds and FLOPs as three table cells."""
    if costs is None:
        return ["-"] * len(Costs._fields)
    return [f"{costs.tokens:,.0f}", f"{costs.seconds:,.1f}", f"{costs.flops:.2e}"]


def _notes_on_pretraining(pretrained: list[PretrainedVariant]) -> str:
    """Return paragraphs that explain the columns, and why any losses cannot be compared."""
    notes = [_PRETRAINING_CAPTION] if pretrained else []
    for variant in pretrained:
        if variant.incomparable_because:
            notes.append(variant.incomparable_because)
        elif variant.runs_by_seed and MAIN_LOSS not in variant.losses:
            notes.append(
                f"{variant.name} has no {MAIN_LOSS}, because it trains without masked language "
                "modelling. Compare it with the others on a fine-tuning task."
            )
    return "".join(f"\n{note}\n" for note in notes)


def _pretraining_as_rows(
    pretrained: list[PretrainedVariant], control: str | None
) -> list[list[str]]:
    """Return the rows of `pretraining.csv`, which has one for each variant and validation loss."""
    header = ["variant", "metric", "mean", "std", "runs", "planned", "difference", "low", "high"]
    rows = [[*header, *Costs._fields, "note"]]
    baseline = next((variant for variant in pretrained if variant.name == control), None)
    for variant in pretrained:
        costs = list(map(_format_for_csv, variant.mean_costs() or [None] * len(Costs._fields)))
        for loss in variant.losses:
            cell, difference = variant.cell(loss), None
            if baseline and variant is not baseline:
                difference, _ = difference_from_control(cell, baseline.cell(loss), loss)
            row = [variant.name, loss, _format_for_csv(cell.mean), _format_for_csv(cell.deviation)]
            row += [str(len(cell.scores)), str(cell.planned), *_difference_for_csv(difference)]
            rows.append([*row, *costs, variant.incomparable_because or ""])
    return rows


def _scores_as_rows(cells: list[Cell]) -> list[list[str]]:
    """Return the rows of a sweep's `table.csv`, beginning with the header.

    Each row has the mean and standard deviation over seeds of one model, grid point and task.
    """
    rows = [["variant", "setting", "task", "metric", "mean", "std", "runs", "planned"]]
    for cell in cells:
        labels = [cell.variant, cell.setting, cell.task, cell.metric]
        numbers = [_format_for_csv(cell.mean), _format_for_csv(cell.deviation)]
        rows.append([*labels, *numbers, str(len(cell.scores)), str(cell.planned)])
    return rows


def _comparisons(cells: list[Cell], control: str) -> Iterator[tuple[Cell, str, list[Cell]]]:
    """Yield each comparison with a sweep's baseline as (baseline's runs, metric, others' runs).

    Each of `cells` holds runs that differ only in seed, and `control` names the baseline model. The
    others are the remaining models' cells with the same task and hyperparameters.
    """
    for base in (cell for cell in cells if cell.variant == control):
        others = [
            cell
            for cell in cells
            if (cell.setting, cell.task) == (base.setting, base.task) and cell is not base
        ]
        runs = base.runs_by_seed.values()
        for metric in dict.fromkeys(name for run in runs for name in (run.metric, *run.scores)):
            yield base, metric, others


def _differences_as_markdown(cells: list[Cell], control: str) -> str:
    """Return a captioned Markdown table of how each model's metrics differ from the baseline's.

    Each of `cells` holds runs that differ only in seed, and `control` names the baseline model.
    """
    rows, variants = [], dict.fromkeys([control, *(cell.variant for cell in cells)])
    for base, metric, others in _comparisons(cells, control):
        mean = statistics.fmean(run.scores[metric] for run in base.runs_with(metric).values())
        decimals = decimals_for(mean)
        texts = dict.fromkeys(variants, "-") | {control: f"{mean:.{decimals}f}"}
        for cell in others:
            if cell.runs_with(metric):
                difference, _ = difference_from_control(cell, base, metric)
                text = _format_difference(difference, decimals)
                texts[cell.variant] = "not comparable" if cell.incomparable_because else text
        rows.append([" ".join(filter(None, (base.task, base.setting, metric))), *texts.values()])
    if not rows or len(variants) == 1:
        return ""
    caption = (
        f"Differences from {control}, paired by seed. The 95% intervals allow for the seeds and "
        "for the choice of validation examples, or only for the seeds where marked with *."
    )
    return f"\n{caption}\n\n{_markdown_table(['Metric', *variants], rows)}"


def _format_difference(difference: Difference | None, decimals: int) -> str:
    """Format a difference and its interval for Markdown, as in "+2.0 (-0.4, +4.4)"."""
    if difference is None:
        return "-"
    text = f"{difference.difference:+.{decimals}f}"
    if difference.low is None:
        return text
    text += f" ({difference.low:+.{decimals}f}, {difference.high:+.{decimals}f})"
    return text if difference.covers_examples else f"{text} *"


def _differences_as_rows(cells: list[Cell], control: str) -> list[list[str]]:
    """Return the rows of a sweep's `differences.csv`, beginning with the header.

    Each row has one model's difference in one metric from the baseline model that `control` names,
    with its 95% interval.
    """
    header = ["variant", "setting", "task", "metric", "difference", "low", "high", "pairs"]
    rows = [[*header, "covers"]]
    for base, metric, others in _comparisons(cells, control):
        for cell in others:
            difference, pairs = difference_from_control(cell, base, metric)
            numbers, covers = _difference_for_csv(difference), ""
            if difference and difference.covers_seeds:
                covers = "seeds and examples" if difference.covers_examples else "seeds"
            rows.append(
                [cell.variant, cell.setting, cell.task, metric, *numbers, str(pairs), covers]
            )
    return rows


def _difference_for_csv(difference: Difference | None) -> list[str]:
    """Format a difference and the two ends of its interval as three cells, which may be empty."""
    if difference is None:
        return ["", "", ""]
    return [_format_for_csv(x) for x in (difference.difference, difference.low, difference.high)]


def _markdown_table(header: list[str], rows: list[list[str]]) -> str:
    """Format a header and rows of cells as a Markdown table."""
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def _format_for_csv(number: float | None) -> str:
    """Format a number with four decimals, or return "" for None."""
    return "" if number is None else f"{number:.4f}"


def _write_csv(path: storage.Path, rows: list[list[str]]) -> None:
    """Write rows to one of a sweep's CSV tables, unless that would replace a user's file."""
    outputs.write_report(path, b"".join(tables.encode_rows(rows, ",")))


def _plot_scores(columns: dict[str, list[Cell]]) -> bytes:
    """Plot each model's mean score, standard deviation and single seeds, and return a PNG.

    `columns` maps each task's heading to its results. Every task gets its own panel.
    """
    row_names = [cell.row_name for cell in next(iter(columns.values()))]
    width = 1.5 + max(map(len, row_names)) / 12 + 3 * len(columns)
    height = min(1.2 + 0.4 * len(row_names), 200)
    figure = Figure(figsize=(width, height), layout="constrained")
    panels = figure.subplots(1, len(columns), sharey=True, squeeze=False)[0]
    for panel, (title, cells) in zip(panels, columns.items(), strict=True):
        for row, cell in enumerate(cells):
            if cell.mean is not None:
                panel.errorbar(cell.mean, row, xerr=cell.deviation, fmt="o", color="C0", capsize=4)
                panel.plot(cell.scores, [row] * len(cell.scores), "|", color="0.3", zorder=3)
        panel.set(xlabel=escape_for_plot(title), ylim=(len(row_names) - 0.5, -0.5))
        panel.grid(axis="x", color="0.9")
    panels[0].set_yticks(range(len(row_names)), row_names)
    figure.suptitle("Mean, standard deviation and each seed", fontsize="medium")
    return render_png(figure)
