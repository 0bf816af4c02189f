"""Flattens the classification exports of annotation tools into one row for each text.

Only what a person has confirmed becomes a label.
"""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

from spanbert_jax.data.json_files import required_field
from spanbert_jax.formats.annotators import choose_row
from spanbert_jax.formats.base import Record
from spanbert_jax.formats.entities import argilla, label_studio, prodigy
from spanbert_jax.formats.report import Report


def is_export(fields: dict[str, Any]) -> bool:
    """Return whether a record with these fields comes from Label Studio, Argilla or Prodigy."""
    is_label_studio = label_studio.is_task(fields) or "annotation_id" in fields
    return is_label_studio or argilla.is_record(fields) or fields.get("answer") in prodigy.ANSWERS


def flatten_export(records: Iterator[Record], report: Report) -> Iterable[Record]:
    """Turn a classification export of Label Studio, Argilla or Prodigy into a flat row per text.

    Each row has the text and the label that a person confirmed. Other records are left as they are.
    """
    if (first := next(records, None)) is None:
        return ()
    records, fields = itertools.chain([first], records), first[1]
    if label_studio.is_task(fields):
        return ((location, _label_studio_row(task, location, report)) for location, task in records)
    if "annotation_id" in fields:
        rows = label_studio.choose_rows(records, report)
        return ((at, _without(row, label_studio.ROW_BOOKKEEPING)) for at, row in rows)
    if argilla.is_record(fields):
        return ((location, _argilla_row(record, location, report)) for location, record in records)
    if fields.get("answer") in prodigy.ANSWERS and ("label" in fields or "accept" in fields):
        return _prodigy_rows(list(records), report)
    return records


def _without(record: dict[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Return a copy of a record without the fields `names`."""
    return {name: value for name, value in record.items() if name not in names}


def _label_studio_row(task: dict[str, Any], location: str, report: Report) -> dict[str, Any]:
    """Return a Label Studio task's id and `data`, with the annotator's choices as `label`."""
    labels = []
    for result in label_studio.results_of(task, location, report) or ():
        kind, value = result["type"], result.get("value")
        if kind in ("choices", "taxonomy") and not (isinstance(value, dict) and "start" in value):
            choices = required_field(value, kind, list, location)
            labels += ["/".join(map(str, c)) if isinstance(c, list) else c for c in choices]
        else:
            report.add(location, f"a result of the type {kind[:40]!r} is not read")
    named = {"id": task["id"]} if "id" in task else {}
    return named | required_field(task, "data", dict, location) | {"label": labels or None}


def _argilla_row(record: dict[str, Any], location: str, report: Report) -> dict[str, Any]:
    """Flatten an Argilla record into its fields and the response to each annotation question.

    If there is only one question, its response is the field `label`.
    """
    fields, answers = argilla.split_record(record, location, report)
    questions = argilla.question_names(record)
    if len(questions) == 1:
        return fields | {"label": answers.get(questions[0])}
    return fields | {question: answers.get(question) for question in questions}


def _prodigy_rows(records: list[Record], report: Report) -> Iterator[Record]:
    """Yield a labelled row for each text of Prodigy's multiple-choice or yes-or-no export.

    If every decision is about the same label X, a rejection is the class NOT_X. With several
    labels, a rejection does not say which label is right, so only acceptances count.
    """
    suggested = {str(record["label"]) for _, record in records if "label" in record}
    for rows in prodigy.rows_by_input(records, "text"):
        by_question: dict[str, list[Record]] = {}
        for location, record in rows:
            verdicts = ("accept",) if "accept" in record else ("accept", "reject")
            if record.get("answer") in verdicts:
                question = "" if "accept" in record else str(record.get("label"))
                by_question.setdefault(question, []).append((location, record))
        labels: list[Any] | None = None
        for question_rows in by_question.values():
            location, record = choose_row(question_rows, report) or question_rows[-1]
            if "accept" in record:
                labels = [*(labels or ()), *required_field(record, "accept", list, location)]
            elif record["answer"] == "accept":
                labels = [*(labels or ()), record.get("label")]
            elif len(suggested) == 1:
                labels = [f"NOT_{record.get('label')}"]
        location, record = rows[0]
        fields = _without(record, {*prodigy.BOOKKEEPING, "_input_hash", "accept"})
        yield location, fields | {"label": labels}
