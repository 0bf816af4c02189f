"""Chooses one annotation when several people have annotated the same text.

The rule is the same for every tool and every export: the annotation that is marked as the ground
truth is used, or else the last one.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from spanbert_jax.formats.base import Record
from spanbert_jax.formats.report import Report

Annotation = TypeVar("Annotation", bound=Mapping[str, Any])


def choose_annotation(
    annotations: Sequence[Annotation], location: str, report: Report
) -> Annotation | None:
    """Choose one of several people's annotations of a text, and warn if there are several.

    The one that is marked as the ground truth is chosen, or else the last. The result is None if
    every annotator skipped the text.
    """
    submitted = [item for item in annotations if not _is_true(item.get("was_cancelled"))]
    if len(submitted) > 1:
        report.add(
            location,
            "this text has several annotations. Using the one that is marked as the ground truth, "
            "or else the last",
        )
    return max(
        reversed(submitted), key=lambda item: _is_true(item.get("ground_truth")), default=None
    )


def choose_row(rows: Sequence[Record], report: Report) -> Record | None:
    """Choose one of the (location, record) rows in which several people annotated one text.

    The row that is marked as the ground truth is chosen, or else the last. The result is None if
    every annotator skipped the text.
    """
    chosen = choose_annotation([record for _, record in rows], rows[0][0], report)
    return next((row for row in rows if row[1] is chosen), None)


def _is_true(value: Any) -> bool:
    """Return whether a JSON value or a table's cell means true."""
    return str(value).lower() in ("true", "1")
