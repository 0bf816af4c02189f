"""Converts rows from JSON Lines to Parquet, one part at a time."""

import io
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow
import pyarrow.parquet

from spanbert_jax.runtime.console import log

_ARROW_ERRORS = (pyarrow.ArrowException, OverflowError, TypeError, ValueError)


def to_parquet(read_parts: Callable[[], Iterable[bytes]]) -> Iterator[bytes]:
    """Yield the bytes of a Parquet file that has a row group for each part.

    `read_parts` is called twice, because a column's type may show only in a late row. A column
    whose values have no common type holds each of them as JSON text.
    """
    types = _column_types(read_parts())
    if mixed := [name for name, kind in types.items() if kind is None]:
        log.warning(f"The values of {', '.join(mixed)} have no common type, and are kept as JSON.")
    schema = pyarrow.schema([(name, kind or pyarrow.string()) for name, kind in types.items()])
    sink = _DrainedFile()
    with pyarrow.parquet.ParquetWriter(sink, schema) as writer:
        for content in read_parts():
            rows = _parse(content)
            for row in rows:
                row |= {name: json.dumps(row[name]) for name in mixed if row.get(name) is not None}
            writer.write_table(pyarrow.Table.from_pylist(rows, schema))
            yield sink.drain()
    yield sink.drain()


def _parse(content: bytes) -> list[dict[str, Any]]:
    """Return the rows of a part."""
    return [json.loads(line) for line in content.splitlines()]


def _column_types(parts: Iterable[bytes]) -> dict[str, Any]:
    """Return the Arrow type that holds all the values of each column, or None if there is none."""
    types: dict[str, Any] = {}
    for content in parts:
        rows = _parse(content)
        for name in dict.fromkeys(name for row in rows for name in row):
            if (known := types.get(name, pyarrow.null())) is not None:
                types[name] = _common_type(known, [row.get(name) for row in rows])
    return {name: kind if _can_store(kind) else None for name, kind in types.items()}


def _common_type(known: Any, values: list[Any]) -> Any:
    """Return the Arrow type that holds both the type `known` and some values, or else None."""
    try:
        schemas = [pyarrow.schema([("", kind)]) for kind in (known, pyarrow.array(values).type)]
        return pyarrow.unify_schemas(schemas, promote_options="permissive").types[0]
    except _ARROW_ERRORS:
        return None


def _can_store(kind: Any) -> bool:
    """Return whether Parquet has a counterpart of an Arrow type. An empty object has none."""
    return kind is not None and "struct<>" not in str(kind)


class _DrainedFile(io.RawIOBase):
    """A file in memory from which the bytes that have been written so far can be taken."""

    def __init__(self) -> None:
        """Start with no bytes."""
        self._chunks: list[bytes] = []

    def writable(self) -> bool:
        """Return True."""
        return True

    def write(self, content: Any) -> int:
        """Keep some bytes, and return their number."""
        self._chunks.append(bytes(content))
        return len(self._chunks[-1])

    def drain(self) -> bytes:
        """Return the bytes that were written since the last call, and forget them."""
        chunks, self._chunks = self._chunks, []
        return b"".join(chunks)
