"""Sums a sweep up over its seeds: one table, as Markdown and CSV, and a plot."""

import io
import statistics
from typing import NamedTuple

from matplotlib.figure import Figure

from spanbert_jax import runs
from spanbert_jax.data import tables
from spanbert_jax.runtime import storage
from spanbert_jax.sweep.grid import Run
from spanbert_jax.tasks.base import new_task


class Cell(NamedTuple):
    """The runs that differ only in their seed, and the scores of those that are finished."""

    variant: str
    setting: str
    task: str
    metric: str
    scores: list[float]
    planned: int

    @property
    def row(self) -> str:
        return f"{self.variant} {self.setting}".strip()

    @property
    def mean(self) -> float | None:
        return statistics.fmean(self.scores) if self.scores else None

    @property
    def deviation(self) -> float | None:
        return statistics.stdev(self.scores) if len(self.scores) > 1 else None


def write_report(all_runs: list[Run], folder: storage.Path) -> str:
    """Returns the Markdown table."""
    groups: dict[tuple[str, str, str], list[Run]] = {}
    for run in all_runs:
        if run.task:
            groups.setdefault((run.variant, run.setting, run.task), []).append(run)
    cells = [Cell(*key, *_scores(group), len(group)) for key, group in groups.items()]
    columns = {cell.task: [x for x in cells if x.task == cell.task] for cell in cells}
    titles = {
        f"{task} {max(x.metric for x in column)}".strip(): column
        for task, column in columns.items()
    }
    markdown = _markdown(titles)
    storage.write_bytes(folder / "table.md", markdown.encode())
    tables.write_rows(folder / "table.csv", _csv_rows(cells), ",")
    storage.write_bytes(folder / "plot.png", _plot(titles))
    return markdown


def _scores(group: list[Run]) -> tuple[str, list[float]]:
    metric, scores = "", []
    for run in group:
        if results := runs.finished_results(run.config, run.workdir):
            metric = str(new_task(run.config, run.workdir.metadata()).main_metric())
            scores.append(results[metric])
    return metric, scores


def _markdown(columns: dict[str, list[Cell]]) -> str:
    def written(cell: Cell) -> str:
        mean = "-" if cell.mean is None else f"{cell.mean:.1f}"
        spread = "" if cell.deviation is None else f" ± {cell.deviation:.1f}"
        missing = f" ({len(cell.scores)} of {cell.planned} runs)"
        return mean + spread + missing * (len(cell.scores) < cell.planned)

    rows = [["Variant", *columns], ["---"] * (len(columns) + 1)]
    rows += [[row[0].row, *map(written, row)] for row in zip(*columns.values(), strict=True)]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def _csv_rows(cells: list[Cell]) -> list[list[str]]:
    rows = [["variant", "setting", "task", "metric", "mean", "std", "runs", "planned"]]
    for cell in cells:
        figures = ["" if x is None else f"{x:.4f}" for x in (cell.mean, cell.deviation)]
        rows.append([*cell[:4], *figures, str(len(cell.scores)), str(cell.planned)])
    return rows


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
