"""What a suffix promises about a file's content. An output keeps that promise or is refused."""

import bz2
import lzma
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Literal

from backports import zstd

from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError

# "text" is any other plain-text format, such as CoNLL or brat.
ContentType = Literal["csv", "tsv", "json", "jsonl", "html", "text", "parquet", "xml"]

_COMPRESSORS: dict[str, Callable[[], Any]] = {
    ".gz": lambda: zlib.compressobj(wbits=16 + zlib.MAX_WBITS),  # 16 selects gzip's header.
    ".bz2": bz2.BZ2Compressor,
    ".xz": lzma.LZMACompressor,
    ".zst": zstd.ZstdCompressor,
    ".zstd": zstd.ZstdCompressor,
}
_PARQUET_SUFFIXES = (".parquet", ".pq")
# A suffix that is in neither of the next two tables, such as .txt, promises no particular format.
_ALLOWED_CONTENT: dict[str, tuple[ContentType, ...]] = {
    ".csv": ("csv",),
    ".tsv": ("tsv",),
    ".json": ("json", "jsonl"),  # DyGIE and others give JSON Lines this suffix.
    **dict.fromkeys((".jsonl", ".jsonlines", ".ndjson"), ("jsonl",)),
    **dict.fromkeys((".html", ".htm"), ("html",)),
    **dict.fromkeys((".conll", ".conllu"), ("text", "tsv")),
    ".ann": ("text",),
    ".xml": ("xml",),
    **dict.fromkeys(_PARQUET_SUFFIXES, ("parquet",)),
}
_NEVER_WRITTEN = {
    *(".arrow", ".feather", ".avro", ".orc", ".tfrecord", ".db", ".sqlite"),
    *(".xls", ".xlsx", ".ods", ".doc", ".docx", ".pdf", ".yaml", ".yml"),
    *(".zip", ".tar", ".tgz", ".7z", ".rar", ".lz4", ".lzma", ".br", ".gzip"),
    *(".npy", ".npz", ".pkl", ".pickle", ".h5", ".spacy", ".onnx", ".safetensors", ".pt", ".bin"),
    *(".png", ".jpg", ".jpeg", ".svg"),
}
_DESCRIPTIONS: dict[ContentType, tuple[str, str]] = {
    "csv": ("a comma-separated table", ".csv"),
    "tsv": ("tab-separated text", ".tsv"),
    "json": ("one JSON value", ".json"),
    "jsonl": ("JSON Lines", ".jsonl"),
    "html": ("a web page", ".html"),
    "text": ("plain text", ".txt"),
    "parquet": ("a Parquet table", ".parquet"),
    "xml": ("XML", ".xml"),
}


def without_compression_suffix(name: str) -> str:
    """Return a file name without its compression suffix: `a.jsonl` for `a.jsonl.gz`."""
    stem, suffix = os.path.splitext(name)
    return stem if suffix.lower() in _COMPRESSORS else name


def format_suffix(name: str) -> str:
    """Return the lower-case suffix that names a file's format: `.jsonl` for `a.JSONL.gz`."""
    return os.path.splitext(without_compression_suffix(name))[1].lower()


def is_parquet(path: storage.Path) -> bool:
    """Return whether a file's name ends in .parquet or .pq."""
    return path.suffix.lower() in _PARQUET_SUFFIXES


def check_suffix(path: storage.Path, content_type: ContentType | None = None) -> None:
    """Refuse an output file whose suffix promises another format than the one it would hold.

    Args:
        path: The output file.
        content_type: What it would hold. If that is not known yet, only the suffixes of formats
            that are not text, such as `.xlsx`, are refused.
    """
    suffix = format_suffix(path.name)
    is_never_written = suffix in _NEVER_WRITTEN or suffix in _COMPRESSORS
    if content_type is None:
        if is_never_written or suffix in (".xml", *_PARQUET_SUFFIXES):
            raise UserError(
                f"{path} would not hold what its name says, because this command cannot write "
                f"{suffix} files. Choose a text format's suffix, such as .jsonl or .csv. You may "
                "add .gz, .bz2, .xz or .zst to compress the file."
            )
    elif is_never_written or content_type not in _ALLOWED_CONTENT.get(suffix, (content_type,)):
        description, right_suffix = _DESCRIPTIONS[content_type]
        raise UserError(
            f"{path} would not hold what its name says, because this output is {description}, not "
            f"a {suffix} file. Choose a name that ends in {right_suffix}."
        )


def check_folder_suffix(folder: storage.Path) -> None:
    """Refuse a new output folder that is named like a file, such as `tagged.jsonl`."""
    suffix = folder.suffix.lower()
    if suffix in {*_COMPRESSORS, *_ALLOWED_CONTENT, *_NEVER_WRITTEN} and not folder.is_dir():
        raise UserError(
            f"{folder} would not hold what its name says, because this output is a folder of "
            f"files, not a {suffix} file. Choose a name without that suffix."
        )


def compress_for(path: storage.Path, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the chunks, compressed if `path` ends in .gz, .bz2, .xz, .zst or .zstd."""
    if (new_compressor := _COMPRESSORS.get(path.suffix.lower())) is None:
        yield from chunks
        return
    compressor = new_compressor()
    yield from map(compressor.compress, chunks)
    yield compressor.flush()
