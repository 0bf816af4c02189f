"""Reads JSON, JSON Lines and JSON arrays of any size, and checks the values in them."""

import itertools
import json
import re
from collections.abc import Iterator
from typing import Any

from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import (
    CHUNK_BYTES,
    MAX_RECORD_CHARACTERS,
    File,
    read_chunks,
    read_fragments,
    read_lines,
    read_text,
    uncompressed_suffix,
)

_FIRST_ITEM = re.compile(r"\s*\[\s*(?P<end>\]\s*\Z)?")
_NEXT_ITEM = re.compile(r"\s*(?:,\s*|(?P<end>\]\s*\Z))")
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")


def read_json(path: File) -> Any:
    """Return the JSON value that a whole file holds."""
    return parse_json(read_text(path), path, 1, "Repair the file, or download it again.")


def is_json_lines(path: File) -> bool:
    """Return whether a file's suffix or its first line suggests JSON records."""
    if uncompressed_suffix(path) in _JSON_SUFFIXES:
        return True
    first = next((line for line in read_fragments(path) if line.strip()), "")
    return first.lstrip().startswith('{"') and '":' in first


def read_json_lines(path: File) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield the line number and the object of each line of a JSON Lines file that is not blank."""
    for number, line in read_lines(path):
        if not line.strip():
            continue
        remedy = "JSON Lines has one whole object on each line. Repair the record."
        record = parse_json(line, path, number, remedy)
        if not isinstance(record, dict):
            raise UserError(f"{path}, line {number}: not a JSON object. {remedy}")
        yield number, record


def read_json_array(path: File) -> Iterator[tuple[int, Any]]:
    """Stream a file that is one JSON array, and yield each item with its number, counted from 1."""
    decoder = json.JSONDecoder(strict=False)
    chunks = read_chunks(path)
    text = ""  # A buffer, which begins at `line` of the file and is parsed up to `start`.
    start, line, number = 0, 1, 0
    has_ended = False
    while True:
        separator = (_NEXT_ITEM if number else _FIRST_ITEM).match(text, start)
        problem = "a comma or a bracket is missing"
        if separator and separator["end"] and has_ended:
            return
        if separator and not separator["end"]:
            try:
                item, end = decoder.raw_decode(text, separator.end())
            except (RecursionError, ValueError) as error:
                problem = getattr(error, "msg", "nested too deeply, or a number that is too long")
            else:
                start, number = end, number + 1
                yield number, item
                continue
        line += text.count("\n", 0, start)
        text, start = text[start:], 0
        if has_ended or len(text) > MAX_RECORD_CHARACTERS:
            raise UserError(
                f"{path}, item {number + 1}, from line {line}: bad JSON ({problem}), or an item "
                f"that is longer than the limit of {MAX_RECORD_CHARACTERS:,} characters. Repair "
                "or split that item."
            )
        # Double the buffer each time, so that a long item is not parsed over and over.
        more = list(itertools.islice(chunks, 1 + len(text) // CHUNK_BYTES))
        text = "".join([text, *more])
        has_ended = not more


def parse_json(text: str, path: File | str, first_line: int, remedy: str) -> Any:
    """Parse a JSON text, or raise a `UserError` that says where in the file it is wrong.

    Args:
        text: The JSON.
        path: The file that the text comes from.
        first_line: The line of the file on which the text begins.
        remedy: The advice with which the error ends.
    """
    try:
        return json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        location = f"line {first_line + error.lineno - 1}, column {error.colno}"
        raise UserError(f"{path}, {location}: bad JSON ({error.msg}). {remedy}") from error
    except (RecursionError, ValueError) as error:
        raise UserError(
            f"{path}, line {first_line}: JSON that is nested too deeply or holds a number that is "
            "too long for Python. Simplify the record."
        ) from error


def is_number_pair(value: Any) -> bool:
    """Return whether a parsed JSON value is a list of two integers. Booleans do not count."""
    return isinstance(value, list) and list(map(type, value)) == [int, int]


def check_unicode(text: str, location: str) -> str:
    """Return the text unchanged, or raise a `UserError` if it is not valid Unicode.

    JSON can spell half of a surrogate pair, which no tokenizer accepts. `location` is the text's
    file and line, for the message.
    """
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise UserError(
            f"{location}: cannot decode {text[error.start]!a}, which is half of a surrogate pair. "
            "Repair or remove that character."
        ) from error
    return text


def required_field(record: Any, name: str, expected_type: Any, location: str) -> Any:
    """Return a required field of a record, or raise a `UserError` if it is missing or mistyped.

    Args:
        record: A parsed JSON object, or a row of a table.
        name: The field's name.
        expected_type: The type of its value. For `int`, "3" and 3.0 are converted.
        location: The record's file and line, for error messages.
    """
    if not isinstance(record, dict) or name not in record:
        fields = ", ".join(record) if isinstance(record, dict) else "none"
        raise UserError(
            f"{location}: no field {name!r}. Its fields are {fields}. Add {name!r} to the record."
        )
    value = record[name]
    if (
        expected_type is int
        and type(value) is not int
        and re.fullmatch(r"-?\d{1,18}(\.0)?", str(value))
    ):
        return int(str(value).removesuffix(".0"))
    if not isinstance(value, expected_type):
        type_name = getattr(expected_type, "__name__", expected_type)
        raise UserError(
            f"{location}: {name!r} holds {str(value)[:40]}, which has the wrong type. Make it of "
            f"type {type_name}."
        )
    return check_unicode(value, location) if isinstance(value, str) else value
