"""Reads text files in any common compression, encoding and line ending."""

import codecs
import contextlib
import dataclasses
import io
import json
import os
from collections.abc import Iterator
from typing import IO

import xopen

from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.suffixes import format_suffix

# A longer line is yielded in fragments, which bounds the memory that reading needs.
FRAGMENT_CHARACTERS = 2**15
MAX_RECORD_CHARACTERS = 2**27

# The limit for a file that is held in memory. It is over twice the size of GLUE's largest file.
MAX_FILE_CHARACTERS = 2**30

CHUNK_BYTES = 2**18
_DECOMPRESSORS = (
    "backports",
    "gzip",
    "igzip_lib",
    "isal",
    "isal_zlib",
    "lzma",
    "zlib",
    "zlib_ng",
    "zstd",
)
_BINARY_SIGNATURES = {b"PK\x03\x04": "a zip archive or an Office file", b"%PDF-": "a PDF"}


@dataclasses.dataclass(frozen=True)
class InputFile:
    """A path, together with the `data.format` and `data.encoding` that the user set, if any."""

    path: storage.Path
    format: str | None = None
    encoding: str | None = None
    # Whether to drop the byte order marks inside concatenated files. That shifts character
    # offsets, so it is done only for a corpus, which has none.
    drop_byte_order_marks: bool = False

    def __str__(self) -> str:
        return str(self.path)

    @property
    def name(self) -> str:
        """The file's name, without its folder."""
        return self.path.name

    def read_text(self) -> str:
        """Return the file's whole text, decompressed and decoded."""
        return read_text(self)


File = storage.Path | InputFile


def uncompressed_suffix(path: File) -> str:
    """Return a file's lower-case suffix, ignoring compression: `.jsonl` for `a.JSONL.gz`."""
    return format_suffix(path.name)


def read_fragments(path: File) -> Iterator[str]:
    """Yield a text file's lines with their line ends, cutting very long ones between words."""
    unfinished, line_is_open = "", False
    for text in read_chunks(path):
        *lines, unfinished = (unfinished + text).split("\n")
        for line in lines:
            if len(line) > FRAGMENT_CHARACTERS:
                *parts, line = cut_between_words(line)
                yield from parts
            yield line + "\n"
        *parts, unfinished = cut_between_words(unfinished)
        yield from parts
        if text:
            line_is_open = not text.endswith("\n")
    if line_is_open:
        yield unfinished + "\n"


def read_lines(path: File) -> Iterator[tuple[int, str]]:
    """Yield the number, counted from 1, and the text of each line of a file, without line ends."""
    number, parts, size = 1, [], 0
    for fragment in read_fragments(path):
        parts.append(fragment)
        size += len(fragment)
        if size > MAX_RECORD_CHARACTERS:
            raise UserError(
                f"{path}, line {number}: the line is longer than the limit of "
                f"{MAX_RECORD_CHARACTERS:,} characters. Split it into shorter lines or records."
            )
        if fragment.endswith("\n"):
            line, parts, size = "".join(parts), [], 0
            yield number, line[:-1].removeprefix("\ufeff")  # Files may have been concatenated.
            number += 1


def read_text(path: File, keeps_line_ends: bool = False) -> str:
    """Return a file's whole text, and refuse a file that is too large to hold in memory.

    Windows and old Mac line ends become line feeds, unless `keeps_line_ends` is true.
    """
    return "".join(_read_chunks_within_limit(path, keeps_line_ends))


def read_beginning(path: File) -> str:
    """Return the text of the first `CHUNK_BYTES` of a file, for detecting its format."""
    return next(read_chunks(path))


def cut_between_words(text: str) -> list[str]:
    """Split a text into parts of at most `FRAGMENT_CHARACTERS` characters.

    Each cut comes after white space or a Chinese full stop, if the part has one.
    """
    parts, start = [], 0
    while len(text) - start > FRAGMENT_CHARACTERS:
        limit = start + FRAGMENT_CHARACTERS
        end = max(text.rfind(mark, start, limit) for mark in " \n\t。") + 1 or limit
        parts.append(text[start:end])
        start = end
    return [*parts, text[start:]]


def read_chunks(source: File, keeps_line_ends: bool = False) -> Iterator[str]:
    """Yield a file's text in chunks, decompressed and decoded, and refuse a binary file.

    Windows and old Mac line ends become line feeds, unless `keeps_line_ends` is true.
    """
    path = source if isinstance(source, InputFile) else InputFile(source)
    with storage.explain_failures("read", path.path), _open_decompressed(path.path) as file:
        chunk = file.read(CHUNK_BYTES)
        for signature, description in _BINARY_SIGNATURES.items():
            if chunk.startswith(signature) and not path.format:
                raise UserError(
                    f"{path} is binary: it is {description}. Extract its text to a text file first."
                )
        # This tells UTF-8, -16 and -32 apart by the byte order mark, or by the first zero bytes.
        encoding = path.encoding or json.detect_encoding(chunk)
        encoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        characters = codecs.getincrementaldecoder(encoding)()
        decoder = io.IncrementalNewlineDecoder(characters, translate=not keeps_line_ends)
        line = 1
        while True:
            try:
                text = decoder.decode(chunk, final=not chunk)
            except UnicodeError as error:
                raise _decoding_error(path, encoding, line, error) from error
            if "\0" in text:
                line += text.count("\n", 0, text.index("\0"))
                raise UserError(
                    f"{path}, line {line}: binary data (a NUL byte). Name only text files. If this "
                    "is one, set data.encoding to its encoding, such as utf-16-le."
                )
            line += text.count("\n")
            yield text.replace("\ufeff", "") if path.drop_byte_order_marks else text
            if not chunk:
                return
            chunk = file.read(CHUNK_BYTES)


@contextlib.contextmanager
def _open_decompressed(path: storage.Path) -> Iterator[IO[bytes]]:
    """Open a file for reading bytes, and decompress it if its content is compressed."""
    # The file is opened without its name, which xopen would trust. A browser may already have
    # unpacked a file that is still called a.gz.
    with (
        path.open("rb")
        if storage.is_remote(path)
        else open(os.open(path, os.O_RDONLY), "rb") as raw
    ):
        try:
            with xopen.xopen(raw, "rb", threads=0) as file:
                yield file
        except Exception as error:
            package = type(error).__module__.lstrip("_").partition(".")[0]
            # bz2 raises a plain OSError, and every other decompressor raises its own type.
            is_damage = type(error) in (EOFError, OSError) or package in _DECOMPRESSORS
            if not is_damage or getattr(error, "errno", None):
                raise
            raise UserError(
                f"{path} is damaged or cut short ({error}). Download or compress it again."
            ) from error


def _decoding_error(path: InputFile, encoding: str, line: int, error: UnicodeError) -> UserError:
    """Return the error for bytes that cannot be decoded, in a chunk that begins at `line`."""
    culprit = "it"
    if isinstance(error, UnicodeDecodeError):
        line += error.object[: error.start].decode(encoding, "replace").count("\n")
        culprit = f"byte {error.object[error.start]:#04x}"
    return UserError(
        f"{path}, line {line}: cannot decode {culprit} as {encoding.upper().removesuffix('-SIG')}. "
        "Save the file as UTF-8. For a data file you can name its encoding instead, such as "
        "--config.data.encoding=windows-1252 for a file from Excel."
    )


def check_size(path: File) -> None:
    """Raise a `UserError` if a file's decompressed text is too large to hold in memory.

    This reads the whole file, because a small compressed file may unpack to any size.
    """
    for _ in _read_chunks_within_limit(path):
        pass


def _read_chunks_within_limit(path: File, keeps_line_ends: bool = False) -> Iterator[str]:
    """Yield a file's text in chunks, and refuse the file once it exceeds the size limit."""
    size = 0
    for text in read_chunks(path, keeps_line_ends):
        if (size := size + len(text)) > MAX_FILE_CHARACTERS:
            raise too_large_error(str(path))
        yield text


def too_large_error(name: str) -> UserError:
    """Return the error for a file that is too large to hold in memory."""
    return UserError(
        f"{name} has more than the limit of {MAX_FILE_CHARACTERS:,} characters for a file that is "
        "held in memory. Split it into several files."
    )
