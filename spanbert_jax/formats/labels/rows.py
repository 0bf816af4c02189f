"""Reads any table or file of records as rows of text cells."""

import itertools
from collections.abc import Iterator
from typing import Any

from spanbert_jax.config.formats import LabelOptions
from spanbert_jax.data import records, tables
from spanbert_jax.data.json_files import check_unicode
from spanbert_jax.formats import base
from spanbert_jax.formats.base import ALL_CONTAINERS, Format, Kind, Record, Source
from spanbert_jax.formats.entities import docbin, spacy_json
from spanbert_jax.formats.labels import columns
from spanbert_jax.formats.labels.cells import LabelSet, parse_boolean
from spanbert_jax.formats.labels.exports import flatten_export
from spanbert_jax.formats.labels.glue import COLA_COLUMNS
from spanbert_jax.formats.labels.spelling import as_text, parse_literal, same_label
from spanbert_jax.formats.report import Report
from spanbert_jax.runtime.errors import UserError

Rows = Iterator[tuple[str, dict[str, str]]]  # Each row's location, and its cells by column.


def matches(source: Source) -> bool:
    """Return whether a file holds records, or begins with a row of separated cells or a header."""
    if source.container:
        return True
    first_line = source.beginning.strip().partition("\n")[0]
    has_cells = any(separator in first_line for separator in ",;|\t")
    is_markup = source.match(r"\s*(<[?!\w]|__label__)")
    return not is_markup and (
        has_cells or columns.is_header(first_line, source.config.classification)
    )


def read_rows(source: Source, options: LabelOptions, report: Report) -> Rows:
    """Yield (location, cells by column name) for each row of a classification file.

    Cells are strings, column names are in lower case, and missing values are left out.
    """
    ignored = {name.lower() for name in source.config.data.ignored_fields}
    for location, record in flatten_export(_read_records(source, options), report):
        row = {}
        for name, value in record.items():
            name = name.strip().lower()
            if value is not None and name not in ignored:
                cell = check_unicode(as_text(value), location)
                is_object = cell[:1] == "{" and source.needs_labels
                if is_object and columns.may_be_label(name, options):
                    cell = _categories(cell, name, location)
                row[name] = cell
        yield location, row


def _read_records(source: Source, options: LabelOptions) -> Iterator[Record]:
    """Stream (location, record) pairs from a table, JSON, Parquet, Arrow or a spaCy DocBin."""
    file, container = source.file, source.container
    if source.is_docbin:
        return (
            (at, {"text": doc.text, "cats": doc.cats or None})
            for at, doc in docbin.load_docs(source)
        )
    if container in records.JSON:
        examples = base.limit_examples(source.stream_records(), file)
        return ((at, spacy_json.as_object(example, "text", at)) for at, example in examples)
    if container in records.COLUMNAR:
        return base.limit_examples(
            records.read_records(file, container, held=base.MAX_EXAMPLES), file
        )
    rows = tables.read_rows(file)
    beginning = list(itertools.islice(rows, 10))
    columns.check_header_comes_first(source.name, beginning, options)
    header = COLA_COLUMNS if _is_row_of_cola(beginning[0][1]) else beginning.pop(0)[1]
    return base.limit_examples(
        records.rows_as_records(file, header, itertools.chain(beginning, rows)), file
    )


def _is_row_of_cola(cells: list[str]) -> bool:
    """Return whether a table's first row is an example of CoLA, whose files have no header."""
    has_width = len(cells) == len(COLA_COLUMNS)
    return has_width and same_label(cells[1]) in ("0", "1") and len(cells[2]) < 4


def _categories(cell: str, column: str, location: str) -> str:
    """Turn a cell such as spaCy's {"A": 1.0, "B": 0.0} into a JSON list of the labels with a 1.

    Any other cell is returned as it is.
    """
    value: Any = parse_literal(cell)
    if not isinstance(value, dict) or "choices" in value:
        return cell
    applies = {str(label): parse_boolean(as_text(number)) for label, number in value.items()}
    if None in applies.values():
        raise UserError(
            f"{location}: {column!r} holds {cell[:60]}, in which each label must be 0 or 1. Other "
            "numbers are a model's scores, which cannot serve as labels. Correct them, or name "
            "another column with --config.classification.label_column."
        )
    return check_unicode(str(LabelSet.of(filter(applies.get, applies))), location) if value else ""


FORMAT = Format("table", "a table or records", Kind.LABELS, matches, containers=ALL_CONTAINERS)
DOCBIN_FORMAT = Format("docbin", docbin.FORMAT.title, Kind.LABELS, docbin.FORMAT.matches)
