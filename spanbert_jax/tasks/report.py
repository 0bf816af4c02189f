"""Logs a short summary of a trained model's weaknesses, and writes a longer report beside it."""

from collections.abc import Sequence
from typing import NamedTuple

from spanbert_jax.runtime import outputs, storage
from spanbert_jax.runtime.console import escape_control_characters, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.findings import Findings

REPORT_FILE, CURVE_FILE = "report.md", "learning_curve.png"
_ITEMS_IN_SUMMARY = 3
_HEADINGS = {
    "weakest": "Weakest labels",
    "confusions": "Commonest confusions",
    "error_kinds": "Kinds of error",
    "doubtful_labels": "Labels that may be mistakes",
}


class LearningCurve(NamedTuple):
    """A metric's cross-validated scores, by the number of examples that the heads trained on."""

    metric: str
    scores: dict[int, float]

    def describe(self) -> str:
        """Return the scores as a sentence."""
        points = ", ".join(f"{score:.1f} from {count:,}" for count, score in self.scores.items())
        return f"{self.metric} by the number of training examples: {points}."


def report(findings: Findings, curve: LearningCurve | None, workdir: storage.Path) -> None:
    """Log the summary, and write the report with any learning curve into the work directory."""
    if curve:
        log.info(curve.describe())
    for name, items in findings._asdict().items():
        if name == "doubtful_labels" and items:
            lines = (f"\n  {_on_one_line(item)}" for item in items[:_ITEMS_IN_SUMMARY])
            log.info(f"{_HEADINGS[name]}:{''.join(lines)}")
        elif shown := items if name == "error_kinds" else items[:_ITEMS_IN_SUMMARY]:
            log.info(f"{_HEADINGS[name]}: {_on_one_line(', '.join(shown))}.")
    try:
        if curve:
            outputs.write_report(workdir / CURVE_FILE, _plot(curve))
        outputs.write_report(workdir / REPORT_FILE, _markdown(findings, curve).encode())
    except UserError as error:  # The model is trained, so this must not fail the run.
        log.warning(f"The report was not written. {error}")
    else:
        log.info(f"The full report is {workdir / REPORT_FILE}")


def _markdown(findings: Findings, curve: LearningCurve | None) -> str:
    """Return the report. All of the user's text is in code blocks, where nothing is markup."""
    sections = [
        "# What the model still gets wrong",
        "Each example was predicted by a model that had not been trained on it.",
    ]
    if curve:
        sections += [
            "## Are more labels worth it?",
            f"![The score against the number of training examples]({CURVE_FILE})",
            _code_block([curve.describe()]),
            "If the curve still rises at its right end, more labels will help. Each further "
            "doubling usually gains a little less than the last one did.",
        ]
    for name, items in findings._asdict().items():
        if items:
            sections += [f"## {_HEADINGS[name]}", _code_block(items)]
    return "\n\n".join(sections) + "\n"


def _code_block(lines: Sequence[str]) -> str:
    """Return lines as an indented block of Markdown."""
    return "\n".join(f"    {_on_one_line(line)}" for line in lines)


def _on_one_line(text: str) -> str:
    """Return a text without line breaks, and with its control characters escaped."""
    return escape_control_characters(" ".join(text.split()))


def _plot(curve: LearningCurve) -> bytes:
    """Return a PNG of the learning curve, on which each doubling takes the same width."""
    from matplotlib.figure import Figure  # Its import is slow, and most runs have no curve.

    from spanbert_jax.runtime.plots import escape_for_plot, render_png

    figure = Figure(figsize=(5.5, 3.5), layout="constrained")
    panel, counts = figure.subplots(), list(curve.scores)
    panel.plot(counts, list(curve.scores.values()), marker="o")
    panel.set_xscale("log")
    panel.set_xticks(counts, [f"{count:,}" for count in counts])
    panel.minorticks_off()
    panel.set(xlabel="Training examples", ylabel=escape_for_plot(f"Cross-validated {curve.metric}"))
    panel.grid(color="0.9")
    return render_png(figure)
