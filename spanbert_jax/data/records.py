"""Reads records one at a time from JSON, CSV, TSV, Parquet and Arrow files."""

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

Record = tuple[str, dict[str, Any]]  # The record's location, for messages, and its fields.

JSON = ("jsonl", "json")
TABLES = ("csv", "tsv")
COLUMNAR = ("parquet", "arrow")

_SIGNATURES = {b"PAR1\x15": "parquet", b"ARROW1\0\0": "arrow", b"\xff\xff\xff\xff": "arrow"}
_SUFFIXES = {".parquet": "parquet", ".pq": "parquet", ".arrow": "arrow", ".feather": "arrow"}
_ARRAY_OF_OBJECTS = re.compile(r'\s*\[\s*(\{\s*"|\]\s*\Z)')
_ROWS_PER_READ = 256
_BYTES_PER_READ = 2**28


def input_file(path: storage.Path, config: DataConfig) -> InputFile:
    """Return a path together with the format and the encoding that the config sets, if any."""
    return InputFile(path, config.format and config.format.lower(), config.encoding)


def columnar_format(file: InputFile) -> str | None:
    """Return "parquet" or "arrow" if a file has one of those formats, and otherwise None."""
    if file.format:
        return file.format if file.format in COLUMNAR else None
    with storage.explain_failures("read", file.path), file.path.open("rb") as raw:
        head = raw.read(8)
    by_content = (name for signature, name in _SIGNATURES.items() if head.startswith(signature))
    return next(by_content, _SUFFIXES.get(file.path.suffix.lower()))


def container_of(file: InputFile) -> str | None:
    """Detect a file's record format: "jsonl", "json", "csv", "tsv", "parquet" or "arrow".

    A format that the user set takes precedence. The result is None for any other text.
    """
    if file.format:
        return file.format if file.format in (*JSON, *TABLES, *COLUMNAR) else None
    if columnar := columnar_format(file):
        return columnar
    if _ARRAY_OF_OBJECTS.match(text_files.read_beginning(file)):
        return "json"
    if (suffix := text_files.uncompressed_suffix(file)[1:]) in TABLES:
        return suffix
    return "jsonl" if is_json_lines(file) else None


def read_records(
    file: InputFile, container: str, only: str | None = None, held: int | None = None
) -> Iterator[Record]:
    """Stream the records of a JSON, CSV, TSV, Parquet or Arrow file as (location, fields) pairs.

    The location, such as "a.csv, line 3", is for error messages.

    Args:
        file: The file.
        container: Its format, as `container_of` returns it.
        only: The one column that is needed. The other columns of a Parquet file are not read.
        held: For a caller that keeps all records in memory, the most that it accepts. A Parquet or
            Arrow file that is too large to keep is then refused.
    """
    if container in COLUMNAR:
        yield from _read_columnar(file, container, only, held)
    elif container in TABLES:
        rows = tables.read_rows(file)
        yield from rows_as_records(file, next(rows)[1], rows)
    elif text_files.read_beginning(file).lstrip().startswith("[") and container == "json":
        for number, item in read_json_array(file):
            if not isinstance(item, dict):
                raise UserError(
                    f"{file}, record {number}: not a JSON object. Make every item of the "
                    "array an object."
                )
            yield f"{file}, record {number}", item
    else:
        name = str(file)
        yield from ((f"{name}, line {line}", record) for line, record in read_json_lines(file))


def count_parquet_rows(file: InputFile) -> int:
    """Return the number of rows that a Parquet file's footer states, or 0 if it is damaged."""
    import pyarrow.parquet

    with storage.explain_failures("read", file.path), file.path.open("rb") as raw:
        try:
            return pyarrow.parquet.read_metadata(raw).num_rows
        except pyarrow.ArrowException:
            return 0  # Reading the rows reports the damage.


def rows_as_records(
    file: InputFile, header: list[str], rows: Iterable[tables.Row]
) -> Iterator[Record]:
    """Convert a table's rows to pairs of a location, such as "a.csv, line 3", and a dict.

    The dict's keys are the header's cells in lower case.
    """
    name = str(file)
    header = [cell.strip().lower() for cell in header]
    counts = collections.Counter(header)
    if repeated := [column for column, count in counts.items() if column and count > 1]:
        raise UserError(f"{name}: two columns are named {repeated[0]!r}. Rename one of them.")
    return ((f"{name}, line {line}", dict(zip(header, cells, strict=True))) for line, cells in rows)


def _read_columnar(
    file: InputFile, container: str, only: str | None, held: int | None
) -> Iterator[Record]:
    """Yield each row of a Parquet or Arrow file, as its location for messages and a dict.

    `container` is "parquet" or "arrow". If `only` names a column, Parquet's others are not read. If
    `held` is set, the caller keeps up to that many rows in memory, and too large a file is refused.
    """
    import pyarrow
    import pyarrow.parquet

    name = str(file)
    with storage.explain_failures("read", file.path), file.path.open("rb") as raw:
        try:
            if container == "parquet":
                reader = pyarrow.parquet.ParquetFile(raw, buffer_size=2**20, pre_buffer=False)
                schema = reader.schema_arrow
                columns = [only] if only in schema.names else None
                if held and reader.metadata.num_rows > held:
                    raise UserError(
                        f"{name} has more than the limit of {held:,} examples. Split it into "
                        "several files."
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
            features = _read_features(schema.metadata or {}, file.path)
            for number, row in enumerate(_rows_in_batches(batches, name, bool(held)), 1):
                location = f"{name}, row {number}"
                yield location, _with_class_names(row, features, location)
        except (pyarrow.ArrowException, OSError, ValueError, OverflowError) as error:
            if getattr(error, "errno", None):
                raise
            raise UserError(
                f"{name} is damaged or cut short: it is not whole {container.title()} data "
                f"({str(error)[:100]}). Download it again, or set data.format if it has another "
                "format."
            ) from error


def _rows_per_read(metadata: Any) -> int:
    """Return how many rows of a Parquet file can be decoded at once in bounded memory.

    Parquet stores a repeated value once, so any row may be as large as its whole row group.
    """
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    largest = max((group.total_byte_size for group in groups), default=0)
    return min(max(_BYTES_PER_READ // (largest + 1), 1), _ROWS_PER_READ)


def _rows_in_batches(batches: Iterable[Any], name: str, is_held: bool) -> Iterator[dict[str, Any]]:
    """Yield the rows of Arrow record batches as dicts, and refuse rows that are too large.

    If `is_held` is true, the caller keeps all rows in memory, so their total size is limited too.
    `name` is the file's name, for messages.
    """
    total = 0
    for batch in batches:
        batch.validate(full=True)  # Arrow itself trusts a file's offsets.
        if len(batch) and batch.nbytes > len(batch) * text_files.MAX_RECORD_CHARACTERS:
            raise UserError(
                f"{name} has a record of more than the limit of "
                f"{text_files.MAX_RECORD_CHARACTERS:,} characters. Split the record."
            )
        if is_held and (total := total + batch.nbytes) > text_files.MAX_FILE_CHARACTERS:
            raise text_files.too_large_error(name)
        for first in range(0, len(batch), _ROWS_PER_READ):
            for row in batch.slice(first, _ROWS_PER_READ).to_pylist():
                yield {column: _as_json_value(value) for column, value in row.items()}


def _as_json_value(value: Any) -> Any:
    """Convert bytes to text and decimals to floats, which is how other formats give them."""
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")  # Bad bytes are refused later, if used.
    return float(value) if isinstance(value, decimal.Decimal) else value


def _read_features(metadata: dict[bytes, bytes], path: storage.Path) -> Any:
    """Return the Hugging Face `features` (column types and class names) of a data file, or None.

    They come from the Arrow schema's `metadata`, or else from a `dataset_info.json` beside `path`.
    """
    if b"huggingface" in metadata:
        embedded = json.loads(metadata[b"huggingface"])
        info = embedded.get("info") if isinstance(embedded, dict) else None
    else:
        info_file = path.parent / "dataset_info.json"
        info = storage.read_json(info_file) if info_file.exists() else None
    return info.get("features") if isinstance(info, dict) else None


def _with_class_names(value: Any, feature: Any, location: str) -> Any:
    """Replace each Hugging Face `ClassLabel` number in a value by its name, and -1 by None.

    `feature` is the value's entry in the data set's `features`. `location` is its row, for
    messages.
    """
    if isinstance(feature, list) and feature:
        feature = {"_type": "List", "feature": feature[0]}
    if not isinstance(feature, dict) or value is None:
        return value
    if isinstance(value, list):
        return [
            _with_class_names(item, feature.get("feature", feature), location) for item in value
        ]
    if isinstance(value, dict):
        inner = feature.get("feature", feature)
        inner = inner if isinstance(inner, dict) else {}
        return {
            name: _with_class_names(item, inner.get(name), location) for name, item in value.items()
        }
    names = feature.get("names")
    if (
        feature.get("_type") != "ClassLabel"
        or not isinstance(names, list)
        or type(value) is not int
    ):
        return value
    if not -1 <= value < len(names):
        raise UserError(
            f"{location}: the label {value} is not the number of one of the data set's "
            f"{len(names)} classes. Correct the row's label, or use -1 for an unlabelled row."
        )
    return None if value < 0 else names[value]
