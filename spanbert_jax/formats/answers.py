"""Reads and writes predictions that consist of one answer or label for each id."""

import re
from collections.abc import Iterable
from typing import Any

from spanbert_jax.data import tables
from spanbert_jax.data.json_files import read_json_lines, required_field
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats import writing
from spanbert_jax.formats.outputs import write_records
from spanbert_jax.runtime import storage, text_files
from spanbert_jax.runtime.errors import UserError

_COLUMNS = ("index", "prediction")  # GLUE's server wants this header.


def match_answers(
    path: storage.Path, answers: Iterable[tuple[str, Any]], documents: Documents
) -> list[Any]:
    """Return each document's predicted answer, given the (id, answer) pairs of the file `path`.

    An unlabelled document without a prediction gets None. A labelled one without a prediction is an
    error, and so is a repeated or unknown id.
    """
    by_id: dict[str, Any] = {}
    for key, answer in answers:
        if key in by_id:
            raise UserError(f"{path}: duplicate id {key!r}. Keep one prediction for it.")
        by_id[key] = answer
    remedy = "Run `spanbert predict` on the file that --gold names, and score that output."
    labelled = {document.id for document in documents if document.annotation is not None}
    if missing := labelled - by_id.keys():
        raise UserError(f"{path}: no prediction for {list_ids(missing)}. {remedy}")
    if extra := by_id.keys() - {document.id for document in documents}:
        raise UserError(f"{path}: no gold example for {list_ids(extra)}. {remedy}")
    return [by_id.get(document.id) for document in documents]


def list_ids(ids: Iterable[str], limit: int = 10) -> str:
    """Return a phrase such as "ids 1, 2 and 5 more", which names at most `limit` ids."""
    ordered = sorted(ids)
    more = f" and {len(ordered) - limit:,} more" if len(ordered) > limit else ""
    return f"{'ids' if len(ordered) > 1 else 'id'} {', '.join(ordered[:limit])}{more}"


def with_labels(
    path: storage.Path, labels: Iterable[tuple[str, Any]], gold: Documents
) -> list[Document]:
    """Return the gold documents with the labels of (id, label) pairs in place of their own."""
    pairs = zip(gold, match_answers(path, labels, gold), strict=True)
    return [document.replace(label=label) for document, label in pairs]


def write_answers(path: storage.Path, answers: Iterable[tuple[str, str]]) -> None:
    """Write (id, answer) pairs as a table or, if `path` ends in .json or .jsonl, as JSON Lines."""
    if writing.asks_for_json(path):
        write_records(path, (dict(zip(_COLUMNS, pair, strict=True)) for pair in answers))
    else:
        tables.write_rows(path, [_COLUMNS, *answers])


def has_answer_records(path: storage.Path) -> bool:
    """Return whether a file is JSON Lines with the fields `index` and `prediction`."""
    return bool(re.match(r'\s*\{.*"index": .*"prediction": ', text_files.read_beginning(path)))


def read_answers(path: storage.Path) -> list[tuple[int, str, str]]:
    """Return the line number, id and answer of each prediction in a table or in JSON Lines."""
    if has_answer_records(path):
        answers = []
        for line, record in read_json_lines(path):
            key, answer = (
                required_field(record, name, str | int, f"{path}, line {line}") for name in _COLUMNS
            )
            answers.append((line, str(key), str(answer)))
        return answers
    rows = list(tables.read_rows(path))
    header = rows[0][1]
    if len(header) != 2 and tuple(header[:2]) != _COLUMNS:
        raise UserError(f"{path} must have two columns, index and prediction. Correct its header.")
    if header[0].strip().lower() in ("index", "id", "idx"):
        del rows[0]
    return [
        (line, tables.unescape_formula(key.strip()), tables.unescape_formula(answer.strip()))
        for line, (key, answer, *_) in rows
    ]
