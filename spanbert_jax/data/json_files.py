"""Reads JSON, JSON Lines and arrays of any size, and checks the values in them."""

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
    plain_suffix,
    read_chunks,
    read_fragments,
    read_lines,
    read_text,
)

_FIRST_ITEM = re.compile(r"\s*\[\s*(?P<end>\]\s*\Z)?")
_NEXT_ITEM = re.compile(r"\s*(?:,\s*|(?P<end>\]\s*\Z))")
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")


def read_json(path: File) -> Any:
    return parse_json(read_text(path), path, 1, "Repair the file, or download it again.")


def is_json_lines(path: File) -> bool:
    if plain_suffix(path) in _JSON_SUFFIXES:
        return True
    first = next((line for line in read_fragments(path) if line.strip()), "")
    return first.lstrip().startswith('{"') and '":' in first


def read_json_lines(path: File) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in read_lines(path):
        if not line.strip():
            continue
        remedy = "JSON Lines has one whole object on each line. Repair the record."
        record = parse_json(line, path, number, remedy)
        if not isinstance(record, dict):
            raise UserError(f"{path}, line {number}: not a JSON object. {remedy}")
        yield number, record


def read_json_array(path: File) -> Iterator[tuple[int, Any]]:
    """Yields the items, numbered from 1, without holding more than a few."""
    decoder, chunks = json.JSONDecoder(strict=False), read_chunks(path)
    text, start, line, number, has_ended = "", 0, 1, 0, False
    while True:
        mark = (_NEXT_ITEM if number else _FIRST_ITEM).match(text, start)
        problem = "a comma or a bracket is missing"
        if mark and mark["end"] and has_ended:
            return
        if mark and not mark["end"]:
            try:
                item, end = decoder.raw_decode(text, mark.end())
            except (RecursionError, ValueError) as error:
                problem = getattr(error, "msg", "nested too deeply, or a number that is too long")
            else:
                start, number = end, number + 1
                yield number, item
                continue
        line, text, start = line + text.count("\n", 0, start), text[start:], 0
        if has_ended or len(text) > MAX_RECORD_CHARACTERS:
            raise UserError(
                f"{path}, item {number + 1}, from line {line}: bad JSON ({problem}), or longer "
                f"than the limit of {MAX_RECORD_CHARACTERS:,} characters. Repair the file."
            )
        # Twice as much each time, so that a long item is not parsed over and over.
        more = list(itertools.islice(chunks, 1 + len(text) // CHUNK_BYTES))
        text, has_ended = "".join([text, *more]), not more


def parse_json(text: str, path: File | str, first_line: int, remedy: str) -> Any:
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
    """Of a parsed JSON value, in which `true` is no number."""
    return isinstance(value, list) and list(map(type, value)) == [int, int]


def check_unicode(text: str, location: str) -> str:
    """JSON can spell half of a surrogate pair, which no tokenizer accepts."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise UserError(
            f"{location}: cannot decode {text[error.start]!a}, which is half of a surrogate pair. "
            "Repair or remove it."
        ) from error
    return text


def field(record: Any, name: str, kind: Any, location: str) -> Any:
    """A required value of a JSON object."""
    if not isinstance(record, dict) or name not in record:
        fields = ", ".join(record) if isinstance(record, dict) else "none"
        raise UserError(f"{location}: no field {name!r}. Its fields are {fields}; add it.")
    value = record[name]
    if kind is int and type(value) is not int and re.fullmatch(r"-?\d{1,18}(\.0)?", str(value)):
        return int(str(value).removesuffix(".0"))
    if not isinstance(value, kind):
        wanted = getattr(kind, "__name__", kind)
        raise UserError(f"{location}: {name!r} holds {str(value)[:40]}. Make it of type {wanted}.")
    return check_unicode(value, location) if isinstance(value, str) else value
