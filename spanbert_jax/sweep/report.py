"""A sweep's tables, as Markdown and CSV, and its plot."""

import io
import statistics
from collections.abc import Iterator

from matplotlib.figure import Figure

from spanbert_jax.data import tables
from spanbert_jax.runtime import storage
from spanbert_jax.sweep.cells import Cell, Difference, cells_of, paired_difference
from spanbert_jax.sweep.grid import Run


def write_report(all_runs: list[Run], control: str | None, folder: storage.Path) -> str:
    """Returns the Markdown."""
    cells = cells_of(all_runs)
    columns = {cell.task: [x for x in cells if x.task == cell.task] for cell in cells}
    titles = {
        f"{task} {max(x.metric for x in column)}".strip(): column
        for task, column in columns.items()
    }
    markdown = _markdown(titles)
    if control:
        markdown += _differences_as_markdown(cells, control)
        tables.write_rows(folder / "differences.csv", _differences_as_rows(cells, control))
    storage.write_bytes(folder / "table.md", markdown.encode())
    tables.write_rows(folder / "table.csv", _csv_rows(cells))
    storage.write_bytes(folder / "plot.png", _plot(titles))
    return markdown


def _markdown(columns: dict[str, list[Cell]]) -> str:
    def written(cell: Cell) -> str:
        mean = "-" if cell.mean is None else f"{cell.mean:.1f}"
        spread = "" if cell.deviation is None else f" ± {cell.deviation:.1f}"
        missing = f" ({len(cell.scores)} of {cell.planned} runs)"
        return mean + spread + missing * (len(cell.scores) < cell.planned)

    rows = [[row[0].row, *map(written, row)] for row in zip(*columns.values(), strict=True)]
    return _table(["Variant", *columns], rows)


def _csv_rows(cells: list[Cell]) -> list[list[str]]:
    rows = [["variant", "setting", "task", "metric", "mean", "std", "runs", "planned"]]
    for cell in cells:
        figures = map(_in_full, (cell.mean, cell.deviation))
        rows.append([*cell[:4], *figures, str(len(cell.scores)), str(cell.planned)])
    return rows


def _compared(cells: list[Cell], control: str) -> Iterator[tuple[Cell, str, dict[str, Difference]]]:
    """For each metric of each of the control's cells, the other variants' differences."""
    for base in [cell for cell in cells if cell.variant == control]:
        others = [x for x in cells if (x.setting, x.task) == (base.setting, base.task)]
        for metric, scores in base.by_seed.items():
            differences = {
                x.variant: paired_difference(x.by_seed.get(metric, {}), scores)
                for x in others
                if x is not base
            }
            yield base, metric, differences


def _differences_as_markdown(cells: list[Cell], control: str) -> str:
    def written(own: Difference, digits: int) -> str:
        mean = "-" if own.mean is None else f"{own.mean:+.{digits}f}"
        return (
            mean if own.low is None else f"{mean} ({own.low:+.{digits}f}, {own.high:+.{digits}f})"
        )

    rows = []
    for base, metric, differences in _compared(cells, control):
        digits = 3 if metric.endswith("loss") else 1
        title = " ".join(filter(None, (base.task, base.setting, metric)))
        mean = f"{statistics.fmean(base.by_seed[metric].values()):.{digits}f}"
        rows.append([title, mean, *(written(x, digits) for x in differences.values())])
    variants = dict.fromkeys([control, *(cell.variant for cell in cells)])
    caption = f"Differences from {control}, paired by seed, with 95% intervals:"
    return f"\n{caption}\n\n{_table(['Metric', *variants], rows)}"


def _differences_as_rows(cells: list[Cell], control: str) -> list[list[str]]:
    rows = [["variant", "setting", "task", "metric", "difference", "low", "high", "pairs"]]
    for base, metric, differences in _compared(cells, control):
        for variant, own in differences.items():
            figures = map(_in_full, (own.mean, own.low, own.high))
            rows.append([variant, base.setting, base.task, metric, *figures, str(own.pairs)])
    return rows


def _table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def _in_full(number: float | None) -> str:
    return "" if number is None else f"{number:.4f}"


def _plot(columns: dict[str, list[Cell]]) -> bytes:
    names = [cell.row for cell in next(iter(columns.values()))]
    size = (1.5 + max(map(len, names)) / 12 + 3 * len(columns), min(1.2 + 0.4 * len(names), 200))
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(1, len(columns), sharey=True, squeeze=False)[0]
    for panel, (title, cells) in zip(panels, columns.items(), strict=True):
        for row, cell in enumerate(cells):
            if cell.mean is not None:
                panel.errorbar(cell.mean, row, xerr=cell.deviation, fmt="o", color="C0", capsize=4)
                panel.plot(cell.scores, [row] * len(cell.scores), "|", color="0.3", zorder=3)
        panel.set(xlabel=title, ylim=(len(names) - 0.5, -0.5))
        panel.grid(axis="x", color="0.9")
    panels[0].set_yticks(range(len(names)), names)
    figure.suptitle("Mean, standard deviation and each seed", fontsize="medium")
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=120)
    return picture.getvalue()
