"""Turns a format's content into the bytes of an output file."""

import json

from spanbert_jax.formats.base import Content
from spanbert_jax.runtime import storage, suffixes
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.suffixes import ContentType

_JSON_LINES_SUFFIXES = (".jsonl", ".jsonlines", ".ndjson")


def asks_for_json(path: storage.Path) -> bool:
    """Return whether an output's suffix asks for JSON or JSON Lines."""
    return suffixes.format_suffix(path.name) in (".json", *_JSON_LINES_SUFFIXES)


def json_type(path: storage.Path, prefers_array: bool) -> ContentType:
    """Return whether to write `path` as one JSON array ("json") or as JSON Lines ("jsonl").

    It is an array only if `prefers_array` is true and the suffix is not one such as .jsonl.
    """
    asks_for_lines = suffixes.format_suffix(path.name) in _JSON_LINES_SUFFIXES
    return "json" if prefers_array and not asks_for_lines else "jsonl"


def check_not_standoff(path: storage.Path) -> None:
    """Raise an error if an output's name ends in .ann, which is reserved for brat's format."""
    if suffixes.format_suffix(path.name) == ".ann":
        raise UserError(
            f"{path} would not hold what its name says, because this output is not brat standoff. "
            "Choose another suffix, such as .jsonl."
        )


def encode(content: Content, content_type: ContentType) -> bytes:
    """Encode text as UTF-8, or records as a JSON array or as JSON Lines."""
    if not isinstance(content, str):
        lines = [json.dumps(record, ensure_ascii=False, default=str) for record in content]
        if content_type == "json":
            content = "[\n" + ",\n".join(lines) + "\n]\n"
        else:
            content = "".join(f"{line}\n" for line in lines)
    # Metadata may hold half of a surrogate pair, which JSON can only spell as an escape.
    return content.encode(errors="backslashreplace")
