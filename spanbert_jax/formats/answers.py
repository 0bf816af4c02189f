"""Predictions that are one answer for each id."""

from collections.abc import Iterable
from typing import Any

from spanbert_jax.data import tables
from spanbert_jax.document import Document, Documents
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError


def match_answers(
    path: storage.Path, answers: Iterable[tuple[str, Any]], documents: Documents
) -> list[Any]:
    """Orders (id, answer) pairs as the documents are. Each labelled document needs one."""
    by_id: dict[str, Any] = {}
    for key, answer in answers:
        if key in by_id:
            raise UserError(f"{path}: duplicate id {key!r}. Keep one prediction for it.")
        by_id[key] = answer
    ids = {document.id for document in documents}
    needed = {document.id for document in documents if document.annotation is not None}
    for problem, odd in [
        ("no prediction for", needed - by_id.keys()),
        ("no gold example for", by_id.keys() - ids),
    ]:
        if odd:
            raise UserError(f"{path}: {problem} {some_of(odd)}. Predict on the gold file itself.")
    return [by_id.get(document.id) for document in documents]


def some_of(ids: Iterable[str], most: int = 10) -> str:
    listed = sorted(ids)
    more = f" and {len(listed) - most:,} more" if len(listed) > most else ""
    return f"id{'s' * (len(listed) > 1)} {', '.join(listed[:most])}{more}"


def with_labels(
    path: storage.Path, labels: Iterable[tuple[str, Any]], gold: Documents
) -> list[Document]:
    pairs = zip(gold, match_answers(path, labels, gold), strict=True)
    return [document.replace(label=label) for document, label in pairs]


def write_answer_table(path: storage.Path, answers: Iterable[tuple[str, str]]) -> None:
    tables.write_rows(path, [("index", "prediction"), *answers])  # GLUE's server wants this header.


def read_answer_table(path: storage.Path) -> list[tuple[int, str, str]]:
    """Each row's line, id and answer."""
    rows = list(tables.read_rows(path))
    if len(rows[0][1]) != 2 and rows[0][1][:2] != ["index", "prediction"]:
        raise UserError(f"{path} must have two columns, index and prediction.")
    if rows[0][1][0].strip().lower() in ("index", "id", "idx"):
        del rows[0]
    return [
        (line, tables.unguarded(key.strip()), tables.unguarded(answer.strip()))
        for line, (key, answer, *_) in rows
    ]
