"""Writing a sweep's results as Markdown and CSV tables and as a plot."""

import statistics
from collections.abc import Iterator

from matplotlib.figure import Figure

from spanbert_jax.data import tables
from spanbert_jax.runtime import outputs, storage
from spanbert_jax.sweep.cells import Cell, difference_from_control
from spanbert_jax.sweep.comparison import escape_for_plot, render_png
from spanbert_jax.sweep.scores import Difference, decimals_for

REPORT_FILES = ("table.md", "table.csv", "differences.csv", "plot.png")


def write_report(cells: list[Cell], control: str | None, folder: storage.Path) -> str:
    """Write a sweep's tables and plot into its folder, and return the text of `table.md`.

    Args:
      cells: The cells of the table.
      control: The variant with which the others are compared, if there is one.
      folder: The sweep's work directory.
    """
    cells_by_task: dict[str, list[Cell]] = {}
    for cell in cells:
        cells_by_task.setdefault(cell.task, []).append(cell)
    columns = {_column_title(column): column for column in cells_by_task.values()}
    markdown = _scores_as_markdown(columns)
    if control:
        markdown += _differences_as_markdown(cells, control)
        _write_csv(folder / "differences.csv", _differences_as_rows(cells, control))
    outputs.write_report(folder / "table.md", markdown.encode())
    _write_csv(folder / "table.csv", _scores_as_rows(cells))
    outputs.write_report(folder / "plot.png", _plot_scores(columns))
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


def _scores_as_markdown(columns: dict[str, list[Cell]]) -> str:
    """Return a Markdown table of each model's mean score and standard deviation over seeds.

    `columns` maps each task's heading to that task's results, with one entry for each row.
    """

    def format_column(column: list[Cell]) -> Iterator[str]:
        """Yield the text "mean ± deviation" for each row of one task's column."""
        decimals = decimals_for(max((abs(cell.mean or 0) for cell in column), default=0))
        for cell in column:
            text = "-" if cell.mean is None else f"{cell.mean:.{decimals}f}"
            if cell.deviation is not None:
                text += f" ± {cell.deviation:.{decimals}f}"
            if len(cell.scores) < cell.planned:
                text += f" ({len(cell.scores)} of {cell.planned} runs)"
            yield text

    row_names = [cell.row_name for cell in next(iter(columns.values()))]
    rows = zip(row_names, *map(format_column, columns.values()), strict=True)
    return _markdown_table(["Variant", *columns], [list(row) for row in rows])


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
    rows = []
    for base, metric, others in _comparisons(cells, control):
        mean = statistics.fmean(run.scores[metric] for run in base.runs_with(metric).values())
        decimals = decimals_for(mean)
        row = [" ".join(filter(None, (base.task, base.setting, metric))), f"{mean:.{decimals}f}"]
        for cell in others:
            difference, _ = difference_from_control(cell, base, metric)
            row.append(_format_difference(difference, decimals))
        rows.append(row)
    variants = dict.fromkeys([control, *(cell.variant for cell in cells)])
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
            numbers, covers = ["", "", ""], ""
            if difference:
                values = difference.difference, difference.low, difference.high
                numbers = [_format_for_csv(value) for value in values]
            if difference and difference.covers_seeds:
                covers = "seeds and examples" if difference.covers_examples else "seeds"
            rows.append(
                [cell.variant, cell.setting, cell.task, metric, *numbers, str(pairs), covers]
            )
    return rows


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
