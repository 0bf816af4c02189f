"""Inputs, gold answers and predictions in one table, for looking at a model's errors."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from spanbert_jax.runtime import storage
from spanbert_jax.tasks.outputs import write_records

_CONTEXT = 80  # Characters to each side of a span.


class Comparison(NamedTuple):
    texts: dict[str, Any]  # The input, under the same names in every row of a task.
    gold: Any
    prediction: Any
    probability: float | None
    correct: bool | None  # None without a gold answer, and for a score.


def in_context(text: str, start: int, end: int) -> str:
    before, after = text[max(start - _CONTEXT, 0) : start], text[end : end + _CONTEXT]
    return " ".join(f"{before}[{text[start:end]}]{after}".split())


def write_comparisons(path: storage.Path, rows: Iterable[tuple[str, Comparison]]) -> None:
    """Takes each row with its example's id. The file's name decides the format."""
    named = (
        {"id": key, **row.texts, **{name: getattr(row, name) for name in row._fields[1:]}}
        for key, row in rows
    )
    write_records(path, named)
