"""Writes records as a table or as JSON Lines, and protects both halves of a brat document."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from spanbert_jax.data import tables
from spanbert_jax.runtime import outputs, storage
from spanbert_jax.runtime.errors import UserError


def check_not_half_of_brat_document(path: storage.Path, inputs: Iterable[storage.Path]) -> None:
    """Raise an error if writing `path` would overwrite part of a brat .txt and .ann pair.

    The .txt file is always protected. The .ann file is protected if its .txt file is in `inputs`.
    """
    suffix = path.suffix.lower()
    if suffix not in (".ann", ".txt") or not path.exists():
        return
    partner = path.with_suffix(".ann" if suffix == ".txt" else ".txt")
    is_input = storage.real_path(partner) in map(storage.real_path, inputs)
    if partner.exists() and (suffix == ".txt" or is_input):
        raise UserError(
            f"{path} is half of a brat document, together with {partner.name}, so it is never "
            "replaced. Choose another name for the output."
        )


def write_records(path: storage.Path, records: Iterable[Mapping[str, Any]]) -> None:
    """Write records as a table if the file's name ends in .csv or .tsv, else as JSON Lines."""
    if tables.is_table(path):
        tables.write_rows(path, _as_table_rows(records))
    else:
        lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
        outputs.write_file(path, map(str.encode, lines), "jsonl")


def _as_table_rows(records: Iterable[Mapping[str, Any]]) -> Iterator[list[str]]:
    """Yield a header with the first record's keys, and then the cells of every record."""
    for number, record in enumerate(records):
        if number == 0:
            yield list(record)
        yield list(map(_as_cell, record.values()))


def _as_cell(value: Any) -> str:
    """Return a string as it is, None as an empty cell, and any other value as JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(value, ensure_ascii=False)
