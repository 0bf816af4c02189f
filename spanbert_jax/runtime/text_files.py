"""The one way to read a text file: any common compression, encoding and line ending."""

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

# A longer line is handed over in fragments, which bounds memory.
FRAGMENT_CHARACTERS = 2**15
MAX_RECORD_CHARACTERS = 2**27

# Of a file that is held in memory: more than twice MNLI's training file, the largest of GLUE's.
MAX_FILE_CHARACTERS = 2**30

CHUNK_BYTES = 2**18
_COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zstd")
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
_DOCUMENTS = {b"PK\x03\x04": "a zip archive or an Office file", b"%PDF-": "a PDF"}


@dataclasses.dataclass(frozen=True)
class InputFile:
    """A path, with what the user has said of it in `data.format` and `data.encoding`."""

    path: storage.Path
    format: str | None = None
    encoding: str | None = None
    # A corpus has no offsets, so it does without the byte order marks of concatenated files.
    drops_marks: bool = False

    def __str__(self) -> str:
        return str(self.path)

    @property
    def name(self) -> str:
        return self.path.name

    def read_text(self) -> str:
        return read_text(self)


File = storage.Path | InputFile


def plain_suffix(path: File) -> str:
    """`.jsonl` for `a.JSONL.gz`."""
    name = path.name.lower()
    if name.endswith(_COMPRESSED_SUFFIXES):
        name = name.rpartition(".")[0]
    return storage.Path(name).suffix


def read_fragments(path: File) -> Iterator[str]:
    """Yields each line with its "\\n". A very long one comes in parts, cut between words."""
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
        line_is_open = not text.endswith("\n") if text else line_is_open
    if line_is_open:
        yield unfinished + "\n"


def read_lines(path: File) -> Iterator[tuple[int, str]]:
    """Yields whole lines without their ends, numbered from 1."""
    number, parts, size = 1, [], 0
    for fragment in read_fragments(path):
        parts.append(fragment)
        size += len(fragment)
        if size > MAX_RECORD_CHARACTERS:
            raise UserError(
                f"{path}, line {number}: longer than the limit of "
                f"{MAX_RECORD_CHARACTERS:,} characters. Split the record."
            )
        if fragment.endswith("\n"):
            line, parts, size = "".join(parts), [], 0
            yield number, line[:-1].removeprefix("\ufeff")  # Files may have been concatenated.
            number += 1


def read_text(path: File, keeps_line_ends: bool = False) -> str:
    return "".join(_limited_chunks(path, keeps_line_ends))


def read_beginning(path: File) -> str:
    return next(read_chunks(path))


def cut_between_words(text: str) -> list[str]:
    """Parts of at most `FRAGMENT_CHARACTERS`, cut at a space or a Chinese stop if there is one."""
    parts, start = [], 0
    while len(text) - start > FRAGMENT_CHARACTERS:
        limit = start + FRAGMENT_CHARACTERS
        end = max(text.rfind(mark, start, limit) for mark in " \n\t。") + 1 or limit
        parts.append(text[start:end])
        start = end
    return [*parts, text[start:]]


def read_chunks(source: File, keeps_line_ends: bool = False) -> Iterator[str]:
    path = source if isinstance(source, InputFile) else InputFile(source)
    with storage.failures("read", path.path), _open(path.path) as file:
        chunk = file.read(CHUNK_BYTES)
        for magic, description in _DOCUMENTS.items():
            if chunk.startswith(magic) and not path.format:
                raise UserError(f"{path} is binary: it is {description}. Extract its text first.")
        # It tells UTF-8, -16 and -32 apart, by the mark or else by the first character's zeros.
        encoding = path.encoding or json.detect_encoding(chunk)
        encoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        characters = codecs.getincrementaldecoder(encoding)()
        decoder = io.IncrementalNewlineDecoder(characters, translate=not keeps_line_ends)
        line = 1
        while True:
            try:
                text = decoder.decode(chunk, final=not chunk)
            except UnicodeError as error:
                raise _undecodable(path, encoding, line, error) from error
            if "\0" in text:
                line += text.count("\n", 0, text.index("\0"))
                raise UserError(
                    f"{path}, line {line}: binary data (a NUL byte). Name only text files, and "
                    "set data.encoding if this is one."
                )
            line += text.count("\n")
            yield text.replace("\ufeff", "") if path.drops_marks else text
            if not chunk:
                return
            chunk = file.read(CHUNK_BYTES)


@contextlib.contextmanager
def _open(path: storage.Path) -> Iterator[IO[bytes]]:
    # Opened without its name, by which xopen would go: a browser may have unpacked a.gz already.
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
            # bz2 raises the bare OSError, and the others each a type of their own.
            is_damage = type(error) in (EOFError, OSError) or package in _DECOMPRESSORS
            if not is_damage or getattr(error, "errno", None):
                raise
            raise UserError(
                f"{path} is damaged or cut short ({error}). Download or compress it again."
            ) from error


def _undecodable(path: InputFile, encoding: str, line: int, error: UnicodeError) -> UserError:
    what = "it"
    if isinstance(error, UnicodeDecodeError):
        line += error.object[: error.start].decode(encoding, "replace").count("\n")
        what = f"byte {error.object[error.start]:#04x}"
    return UserError(
        f"{path}, line {line}: cannot decode {what} as {encoding.upper().removesuffix('-SIG')}. "
        "Save it as UTF-8 or, for data, name its encoding, "
        "such as Excel's with --config.data.encoding=windows-1252."
    )


def check_size(path: File) -> None:
    """For a file whose content will be held. A small archive may unpack to any size."""
    for _ in _limited_chunks(path):
        pass


def _limited_chunks(path: File, keeps_line_ends: bool = False) -> Iterator[str]:
    size = 0
    for text in read_chunks(path, keeps_line_ends):
        if (size := size + len(text)) > MAX_FILE_CHARACTERS:
            raise too_large(str(path))
        yield text


def too_large(name: str) -> UserError:
    return UserError(
        f"{name} has more than the limit of {MAX_FILE_CHARACTERS:,} characters for a file that is "
        "held in memory. Split it into several."
    )
