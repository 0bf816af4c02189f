"""Reads named values, a record at a time, from JSON, tables, Parquet and Arrow."""

import collections
import decimal
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from spanbert_jax.config.schema import DataConfig
from spanbert_jax.data import tables
from spanbert_jax.data.json_files import is_json_lines, read_json_array, read_json_lines
from spanbert_jax.runtime import storage, text_files
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile

Record = tuple[str, dict[str, Any]]  # With its location, for messages.

JSON, TABLES, COLUMNAR = ("jsonl", "json"), ("csv", "tsv"), ("parquet", "arrow")

_SIGNS = {b"PAR1\x15": "parquet", b"ARROW1\0\0": "arrow", b"\xff\xff\xff\xff": "arrow"}
_SUFFIXES = {".parquet": "parquet", ".pq": "parquet", ".arrow": "arrow", ".feather": "arrow"}
_ARRAY_OF_OBJECTS = re.compile(r'\s*\[\s*(\{\s*"|\]\s*\Z)')
_ROWS_PER_READ, _BYTES_PER_READ = 256, 2**28


def input_file(path: storage.Path, config: DataConfig) -> InputFile:
    return InputFile(path, config.format and config.format.lower(), config.encoding)


def columnar_format(file: InputFile) -> str | None:
    if file.format:
        return file.format if file.format in COLUMNAR else None
    with storage.failures("read", file.path), file.path.open("rb") as raw:
        head = raw.read(8)
    by_content = (name for sign, name in _SIGNS.items() if head.startswith(sign))
    return next(by_content, _SUFFIXES.get(file.path.suffix.lower()))


def container_of(file: InputFile) -> str | None:
    """Which of this module's formats a file has, or None for other text."""
    if file.format:
        return file.format if file.format in (*JSON, *TABLES, *COLUMNAR) else None
    if found := columnar_format(file):
        return found
    if _ARRAY_OF_OBJECTS.match(text_files.read_beginning(file)):
        return "json"
    if (suffix := text_files.plain_suffix(file)[1:]) in TABLES:
        return suffix
    return "jsonl" if is_json_lines(file) else None


def read_records(
    file: InputFile, container: str, only: str | None = None, held: int | None = None
) -> Iterator[Record]:
    """Streams. With `only`, a columnar file's other columns are not even read.

    A caller that keeps the records says how many may be `held`, which also limits their size.
    """
    if container in COLUMNAR:
        yield from _read_columnar(file, container, only, held)
    elif container in TABLES:
        rows = tables.read_rows(file)
        yield from named_rows(file, next(rows)[1], rows)
    elif text_files.read_beginning(file).lstrip().startswith("[") and container == "json":
        for number, item in read_json_array(file):
            if not isinstance(item, dict):
                raise UserError(f"{file}, record {number}: not a JSON object. Repair the array.")
            yield f"{file}, record {number}", item
    else:
        name = str(file)
        yield from ((f"{name}, line {line}", record) for line, record in read_json_lines(file))


def named_rows(file: InputFile, header: list[str], rows: Iterable[tables.Row]) -> Iterator[Record]:
    name, header = str(file), [cell.strip().lower() for cell in header]
    if repeated := [x for x, count in collections.Counter(header).items() if x and count > 1]:
        raise UserError(f"{name}: two columns are named {repeated[0]!r}. Rename one.")
    return ((f"{name}, line {line}", dict(zip(header, cells, strict=True))) for line, cells in rows)


def _read_columnar(
    file: InputFile, container: str, only: str | None, held: int | None
) -> Iterator[Record]:
    import pyarrow
    import pyarrow.parquet

    name = str(file)
    with storage.failures("read", file.path), file.path.open("rb") as raw:
        try:
            if container == "parquet":
                reader = pyarrow.parquet.ParquetFile(raw, buffer_size=2**20, pre_buffer=False)
                schema = reader.schema_arrow
                columns = [only] if only in schema.names else None
                if held and reader.metadata.num_rows > held:
                    raise UserError(
                        f"{name} has more than the limit of {held:,} examples. Split it."
                    )
                batches = reader.iter_batches(
                    _rows_per_read(reader.metadata), columns=columns, use_threads=False
                )
            else:
                is_stream = raw.read(6) != b"ARROW1"
                raw.seek(0)
                reader = (pyarrow.ipc.open_stream if is_stream else pyarrow.ipc.open_file)(raw)
                schema = reader.schema
                batches = (
                    reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))
                )
            features = _features(schema.metadata or {}, file.path)
            for number, row in enumerate(_rows_of(batches, name, bool(held)), 1):
                location = f"{name}, row {number}"
                yield location, _with_names(row, features, location)
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
            if getattr(error, "errno", None):
                raise
            raise UserError(
                f"{name} is not whole {container.title()} ({str(error)[:100]}). Download it again, "
                "or say what it is with data.format."
            ) from error


def _rows_per_read(metadata: Any) -> int:
    """Parquet stores a repeated value once, so any row may be as large as its whole group."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    largest = max((group.total_byte_size for group in groups), default=0)
    return min(max(_BYTES_PER_READ // (largest + 1), 1), _ROWS_PER_READ)


def _rows_of(batches: Iterable[Any], name: str, is_held: bool) -> Iterator[dict[str, Any]]:
    total = 0
    for batch in batches:
        batch.validate(full=True)  # Arrow itself trusts a file's offsets.
        if batch.nbytes > len(batch) * text_files.MAX_RECORD_CHARACTERS > 0:
            raise UserError(
                f"{name} has a record of more than the limit of "
                f"{text_files.MAX_RECORD_CHARACTERS:,} characters. Split the record."
            )
        if is_held and (total := total + batch.nbytes) > text_files.MAX_FILE_CHARACTERS:
            raise text_files.too_large(name)
        for first in range(0, len(batch), _ROWS_PER_READ):
            for row in batch.slice(first, _ROWS_PER_READ).to_pylist():
                yield {column: _as_json(value) for column, value in row.items()}


def _as_json(value: Any) -> Any:
    """Databases write numbers as decimals, and older tools write text as bytes."""
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")  # Refused later, if the column is used.
    return float(value) if isinstance(value, decimal.Decimal) else value


def _features(metadata: dict[bytes, bytes], path: storage.Path) -> Any:
    """How Hugging Face datasets describes the columns, in the file or beside it."""
    if b"huggingface" in metadata:
        described = json.loads(metadata[b"huggingface"])
        info = described.get("info") if isinstance(described, dict) else None
    else:
        beside = path.parent / "dataset_info.json"
        info = storage.read_json(beside) if beside.exists() else None
    return info.get("features") if isinstance(info, dict) else None


def _with_names(value: Any, feature: Any, location: str) -> Any:
    """Turns each ClassLabel's number into its name. They mark a missing label as -1."""
    if isinstance(feature, list) and feature:
        feature = {"_type": "List", "feature": feature[0]}
    if not isinstance(feature, dict) or value is None:
        return value
    if isinstance(value, list):
        return [_with_names(x, feature.get("feature", feature), location) for x in value]
    if isinstance(value, dict):
        inner = feature.get("feature", feature)
        inner = inner if isinstance(inner, dict) else {}
        return {name: _with_names(x, inner.get(name), location) for name, x in value.items()}
    names = feature.get("names")
    if (
        feature.get("_type") != "ClassLabel"
        or not isinstance(names, list)
        or type(value) is not int
    ):
        return value
    if not -1 <= value < len(names):
        raise UserError(f"{location}: no class has the number {value}. Correct the row.")
    return None if value < 0 else names[value]
