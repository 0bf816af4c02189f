"""Streams the records of files or of standard input, without stopping at a bad one.

A line that cannot be parsed becomes a record with an error. Damage that leaves the rest of a file
in doubt, such as a wrong encoding or broken quoting in a table, still raises a `UserError`.
"""

import functools
import io
import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from spanbert_jax.config.schema import DataConfig
from spanbert_jax.data import records
from spanbert_jax.data.json_files import parse_json
from spanbert_jax.runtime import text_files
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile

STANDARD_STREAM = "-"  # In place of a path, this means standard input or standard output.
_JSON_REMEDY = "JSON Lines has one whole object on each line. Repair the record."


class InputRecord(NamedTuple):
    """One record of an input. A line or a file of plain text has the fields `source` and `text`.

    Attributes:
      location: Its file and line, for messages.
      fields: Its fields, which are empty if it could not be read.
      error: Why it could not be read, or None.
      is_whole_file: Whether it is all of a plain text file.
    """

    location: str
    fields: dict[str, Any]
    error: str | None = None
    is_whole_file: bool = False


def stream_file(file: InputFile, config: DataConfig) -> Iterator[InputRecord]:
    """Yield a file's records. Plain text is one record, or with `--lines` one for each line."""
    container, name = records.container_of(file), str(file)
    if container == "jsonl" or (container is None and config.document_break == "line"):
        yield from _stream_lines(
            text_files.read_fragments(file), name, container == "jsonl", config
        )
    elif container:
        yield from itertools.starmap(InputRecord, records.read_records(file, container))
    else:
        fields = {"source": name, config.text_field: text_files.read_text(file)}
        yield InputRecord(name, fields, is_whole_file=True)


def stream_standard_input(config: DataConfig) -> Iterator[InputRecord]:
    """Yield a record for each line of standard input, which holds JSON Lines or plain text."""
    if config.format not in (None, "jsonl", "text"):
        raise UserError(
            f"Standard input can hold JSON Lines or lines of text, but not {config.format}. Save "
            "the data to a file, and give its path as --input."
        )
    # A byte that cannot be decoded is kept, so that only its own line is refused.
    text = io.TextIOWrapper(sys.stdin.buffer, config.encoding or "utf-8-sig", "surrogateescape")
    fragments = iter(functools.partial(text.readline, text_files.FRAGMENT_CHARACTERS), "")
    beginning = []
    for fragment in fragments:
        beginning.append(fragment)
        if fragment.strip():
            break
    is_json = "".join(beginning).lstrip().startswith("{") and config.document_break != "line"
    is_json = config.format == "jsonl" if config.format else is_json
    all_fragments = itertools.chain(beginning, fragments, ["\n"])
    return _stream_lines(all_fragments, "standard input", is_json, config)


def estimate_count(files: Sequence[InputFile], config: DataConfig) -> int | None:
    """Return about how many records some files hold, or None if only parsing them would tell."""
    total = 0
    for file in files:
        container = records.container_of(file)
        if container == "parquet":
            total += records.count_parquet_rows(file)
        elif container in ("json", "arrow"):
            return None
        elif container or config.document_break == "line":
            total += sum(chunk.count("\n") for chunk in text_files.read_chunks(file))
        else:
            total += 1
    return total


def _stream_lines(
    fragments: Iterable[str], name: str, is_json: bool, config: DataConfig
) -> Iterator[InputRecord]:
    """Yield a record for each line that is not blank, given the lines in bounded fragments."""
    parts: list[str] = []
    number, size, limit = 1, 0, text_files.MAX_RECORD_CHARACTERS
    for fragment in fragments:
        if (size := size + len(fragment)) <= limit:
            parts.append(fragment)
        if not fragment.endswith("\n"):
            continue
        location = f"{name}, line {number}"
        if size > limit:
            error = f"{location}: the line has more than the limit of {limit:,} characters."
            yield InputRecord(location, {}, f"{error} Split it.")
        elif (line := "".join(parts)[:-1].removeprefix("\ufeff")).strip():
            if is_json:
                yield _parse_line(line, name, number)
            else:
                yield InputRecord(location, {"source": location, config.text_field: line})
        number, parts, size = number + 1, [], 0


def _parse_line(line: str, name: str, number: int) -> InputRecord:
    """Return the record on a line of the JSON Lines file `name`, or the reason that it has none."""
    location = f"{name}, line {number}"
    try:
        fields = parse_json(line, name, number, _JSON_REMEDY)
    except UserError as error:
        return InputRecord(location, {}, str(error))
    if not isinstance(fields, dict):
        return InputRecord(location, {}, f"{location}: not a JSON object. {_JSON_REMEDY}")
    return InputRecord(location, fields)
