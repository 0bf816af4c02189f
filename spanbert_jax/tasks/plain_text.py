"""The input and output of `predict` on plain text, which has no official format."""

import json
import os
from collections.abc import Iterable, Iterator
from typing import Any

from spanbert_jax.data import tfds
from spanbert_jax.data.listing import list_files, split_half, split_names
from spanbert_jax.runtime import storage, text_files
from spanbert_jax.runtime.console import counted, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import field


def files_of(source: str) -> list[storage.Path]:
    names = [split_half(x)[0] for x in split_names([source]) if not x.startswith(tfds.PREFIX)]
    return [file.path for name in names for file in list_files(name, "--input")]


def checked_output(name: str, flag: str, source: str) -> storage.Path:
    path = storage.as_path(name)
    is_special = os.path.exists(path) and (not os.path.isfile(path) or os.path.islink(path))
    inputs = map(os.path.realpath, files_of(source)) if path.exists() else ()
    if is_special or os.path.realpath(path) in inputs:
        raise UserError(f"{flag}={path} is an input, or not a plain file. Name a new file.")
    storage.check_writable(path.parent)
    return path


def read_plain_texts(source: str, text_field: str, by_line: bool) -> Iterator[tuple[str, str]]:
    """A text is a record of JSON Lines, and otherwise a line or a whole file."""
    for path in files_of(source):
        if text_files.is_json_lines(path):
            for line, record in text_files.read_json_lines(path):
                location = f"{path}, line {line}"
                yield location, field(record, text_field, str, location)
        elif by_line:
            lines = text_files.read_lines(path)
            yield from ((f"{path}, line {line}", text) for line, text in lines if text.strip())
        else:
            yield str(path), text_files.read_text(path)


def write_records(output: storage.Path, records: list[dict[str, Any]]) -> None:
    write_json_lines(output, records)
    log.info(f"Wrote {counted(len(records), 'prediction')} to {output}")


def write_json_lines(path: storage.Path, records: Iterable[dict[str, Any]]) -> None:
    lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    storage.write_bytes(path, "".join(lines).encode())
