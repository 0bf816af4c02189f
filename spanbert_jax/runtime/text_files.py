"""The one way to read a text file: any common compression, Unicode encoding and line ending."""

import bz2
import codecs
import contextlib
import gzip
import io
import json
import lzma
import re
import zlib
from collections.abc import Iterator
from typing import IO, Any

from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError

# A longer line is handed over in fragments, which bounds memory.
FRAGMENT_CHARACTERS = 2**15
MAX_JSON_LINE_CHARACTERS = 2**27

_READ_BYTES = 2**18
_DECOMPRESSORS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ\x00": lzma.open,
}
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz")
# UTF-32 first, since its mark starts with UTF-16's.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_BINARY_FORMATS = {
    b"PK\x03\x04": "a zip archive or an Office file",
    b"%PDF-": "a PDF",
    b"PAR1\x15": "a Parquet file",
    b"\x28\xb5\x2f\xfd": "compressed with zstd",
}


def plain_suffix(path: storage.Path) -> str:
    """`.jsonl` for `a.JSONL.gz`."""
    name = path.name.lower()
    if name.endswith(_COMPRESSED_SUFFIXES):
        name = name.rpartition(".")[0]
    return storage.Path(name).suffix


def read_fragments(path: storage.Path) -> Iterator[str]:
    """Yields each line with its "\\n". A very long one comes in parts, cut between words."""
    unfinished, line_is_open = "", False
    for text in _decode(path):
        *lines, unfinished = (unfinished + text).split("\n")
        for line in lines:
            if len(line) > FRAGMENT_CHARACTERS:
                *parts, line = cut_between_words(line)
                yield from parts
            yield line + "\n"
        *parts, unfinished = cut_between_words(unfinished)
        yield from parts
        line_is_open = not text.endswith("\n") if text else line_is_open
    if line_is_open:
        yield unfinished + "\n"


def read_lines(path: storage.Path) -> Iterator[tuple[int, str]]:
    """Yields whole lines without their ends, numbered from 1."""
    number, parts, size = 1, [], 0
    for fragment in read_fragments(path):
        parts.append(fragment)
        size += len(fragment)
        if size > MAX_JSON_LINE_CHARACTERS:
            raise UserError(
                f"{path}, line {number}: longer than the limit of "
                f"{MAX_JSON_LINE_CHARACTERS:,} characters. Split the record."
            )
        if fragment.endswith("\n"):
            line, parts, size = "".join(parts), [], 0
            yield number, line[:-1]
            number += 1


def read_text(path: storage.Path) -> str:
    return "".join(_decode(path))


def read_beginning(path: storage.Path) -> str:
    return next(_decode(path))


def read_json(path: storage.Path) -> Any:
    return parse_json(read_text(path), path, 1, "Repair the file, or download it again.")


def is_json_lines(path: storage.Path) -> bool:
    if plain_suffix(path) in _JSON_SUFFIXES:
        return True
    first = next((line for line in read_fragments(path) if line.strip()), "")
    return first.lstrip().startswith('{"') and '":' in first


def read_json_lines(path: storage.Path) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in read_lines(path):
        if not line.strip():
            continue
        remedy = "JSON Lines has one whole object on each line; `jq -c '.[]'` converts an array."
        record = parse_json(line, path, number, remedy)
        if not isinstance(record, dict):
            raise UserError(f"{path}, line {number}: not a JSON object. {remedy}")
        yield number, record


def parse_json(text: str, path: storage.Path, first_line: int, remedy: str) -> Any:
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


def cut_between_words(text: str) -> list[str]:
    """Parts of at most `FRAGMENT_CHARACTERS`, cut at a space or a Chinese stop if there is one."""
    parts, start = [], 0
    while len(text) - start > FRAGMENT_CHARACTERS:
        limit = start + FRAGMENT_CHARACTERS
        end = max(text.rfind(mark, start, limit) for mark in " \n\t。") + 1 or limit
        parts.append(text[start:end])
        start = end
    return [*parts, text[start:]]


def _decode(path: storage.Path) -> Iterator[str]:
    with storage.failures("read", path), _open(path) as file:
        chunk = file.read(_READ_BYTES)
        encoding = _detect_encoding(chunk, path)
        decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), True)
        line = 1
        while True:
            try:
                text = decoder.decode(chunk, final=not chunk)
            except UnicodeDecodeError as error:
                line += error.object[: error.start].decode(error.encoding, "replace").count("\n")
                raise UserError(
                    f"{path}, line {line}: cannot decode byte {error.object[error.start]:#04x} as "
                    f"{encoding.upper()}. Convert the file to UTF-8, for example with "
                    "`iconv -f WINDOWS-1252 -t UTF-8`."
                ) from error
            if "\0" in text:
                line += text.count("\n", 0, text.index("\0"))
                raise UserError(f"{path}, line {line}: binary data (a NUL byte). Give text files.")
            line += text.count("\n")
            # Byte order marks also turn up in the middle of files that were concatenated.
            yield text.replace("\ufeff", "")
            if not chunk:
                return
            chunk = file.read(_READ_BYTES)


@contextlib.contextmanager
def _open(path: storage.Path) -> Iterator[IO[bytes]]:
    with path.open("rb") as file:
        head = file.read(16)
        file.seek(0)
        openers = [opener for magic, opener in _DECOMPRESSORS.items() if head.startswith(magic)]
        if not openers:
            yield file
            return
        try:
            with openers[0](file) as decompressed:
                yield decompressed
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            raise UserError(
                f"{path} is damaged or cut short ({error}). Download or compress it again."
            ) from error


def _detect_encoding(head: bytes, path: storage.Path) -> str:
    for magic, description in _BINARY_FORMATS.items():
        if head.startswith(magic):
            raise UserError(f"{path} is binary: it is {description}. Extract its text first.")
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    if b"\0" not in head[:4096]:
        return "utf-8"
    # Unmarked UTF-16 in a Latin script has a zero in most high bytes, and in hardly any low one.
    even, odd = head[0::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) <= len(head) / 100:
        return "utf-16-be" if even > odd else "utf-16-le"
    raise UserError(f"{path} is binary, not text. Name only text files, or convert it to UTF-8.")


def field(record: Any, name: str, kind: Any, location: str) -> Any:
    """A required value of a JSON object."""
    if not isinstance(record, dict) or name not in record:
        fields = ", ".join(record) if isinstance(record, dict) else "none"
        raise UserError(f"{location}: no field {name!r}. Its fields are {fields}; add it.")
    value = record[name]
    if kind is int and re.fullmatch(r"-?\d{1,18}(\.0)?", str(value)):
        return int(str(value).removesuffix(".0"))
    if not isinstance(value, kind):
        wanted = getattr(kind, "__name__", kind)
        raise UserError(f"{location}: {name!r} holds {str(value)[:40]}. Make it of type {wanted}.")
    return check_unicode(value, location) if isinstance(value, str) else value
