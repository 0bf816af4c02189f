"""Reads GLUE's TSV files, `tfds:glue`, and a user's own tables and records."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from spanbert_jax.config.formats import LabelOptions
from spanbert_jax.data import records, tables
from spanbert_jax.data.json_files import check_unicode, field
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.answers import read_answer_table, write_answer_table
from spanbert_jax.formats.entities import label_studio
from spanbert_jax.formats.files import RECORDS, DataFile, Format, at_most, examples_in, format_of
from spanbert_jax.formats.labels.cells import LabelScheme, label_reader, with_columns_joined
from spanbert_jax.formats.labels.columns import (
    Survey,
    benchmark_columns,
    check_header_comes_first,
    identify,
    is_header,
    may_be_label,
    own_columns,
)
from spanbert_jax.formats.labels.glue import BENCHMARKS, COLA_COLUMNS, meanings
from spanbert_jax.formats.labels.lines import LabelledFiles, predicted_labels
from spanbert_jax.formats.labels.spelling import as_text, known_label, same_label
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError

Cells = Iterator[tuple[str, dict[str, str]]]  # Each record with its location, as text.

FORMATS = {**RECORDS, "csv": Format("a table", "", is_distinctive=False), "tsv": Format("a table")}

_MOST_SURVEYED_LABELS = 10_000


class TextFiles(LabelledFiles):
    formats = FORMATS
    state: LabelScheme

    def from_text(self, texts: tuple[str, ...], location: str) -> Document:
        return Document(id=location, location=location, **_named(texts))

    def is_header(self, line: str) -> bool:
        return super().is_header(line) or is_header(line, self.config.classification)

    def parse(self, file: DataFile) -> Iterable[Document]:
        options, scheme = self.config.classification, self.state
        if (survey := _survey(file, options)) is None:
            return []
        if self.config.task == "glue":
            name = self.config.glue.name
            return _read_benchmark(survey, scheme.benchmark if name == "auto" else name)
        # A model from elsewhere may be one of GLUE's, unless the user says how to read the file.
        is_imported = scheme.is_known and scheme.benchmark is None
        is_described = options.text_column or options.pair_column or options.label_column
        if is_imported and not (is_described or scheme.multi_label) and identify(survey):
            return _read_benchmark(survey, None)
        texts, label = own_columns(survey, options, scheme.texts)
        meaning = label_reader(survey, label, options, scheme, lambda: _has_semicolons(file))
        if ignored := survey.first.keys() - {*texts, label, survey.id_column, ""}:
            log.warning(
                f"{file.name}: using {' and '.join(texts)} as the text, and ignoring "
                f"{', '.join(sorted(ignored))}. See classification.text_column and pair_column."
            )
        return _documents(survey, options, texts, label, meaning, "custom")

    def write(self, path: storage.Path, predicted: Documents) -> None:
        write_answer_table(path, ((document.id, document.label) for document in predicted))

    def read_predictions(self, path: storage.Path, gold: Documents) -> list[Document]:
        rows = read_answer_table(path)
        official = gold[0].benchmark in BENCHMARKS and BENCHMARKS[gold[0].benchmark].labels
        for line, _, answer in rows:
            if official and not known_label(answer, official):
                raise UserError(
                    f"{path}, line {line}: {answer!r} is not a label. Use {', '.join(official)}."
                )
        return predicted_labels(path, (row[1:] for row in rows), gold)


def _named(texts: Iterable[str]) -> dict[str, Any]:
    return dict(zip(("text", "pair"), texts, strict=False))


def _read_benchmark(survey: Survey, name: str | None) -> Iterator[Document]:
    """Without a name, the file must show which of GLUE's tasks it is of."""
    if (name := name or identify(survey)) is None:
        raise UserError(
            f"{survey.file.name} is not one of GLUE's files. For your own labels, use "
            "finetune/classification; or else name the task, as in finetune/glue:rte."
        )
    meaning = functools.partial(_official_label, name=name)
    return _documents(survey, LabelOptions(), *benchmark_columns(survey, name), meaning, name)


def _documents(
    survey: Survey,
    config: LabelOptions,
    texts: tuple[str, ...],
    label: str | None,
    meaning: Callable[..., str | None],
    name: str,
) -> Iterator[Document]:
    file, id_column, blank = survey.file, survey.id_column, []
    for number, (location, record) in enumerate(_read_cells(file, config)):
        if missing := [column for column in (*texts, id_column) if column and column not in record]:
            raise UserError(
                f"{location}: no field {missing[0]!r}. Its fields are {', '.join(record)}; add it."
            )
        blank += [location] * (not any(record[column].strip() for column in texts))
        yield Document(
            id=record[id_column].strip() if id_column else str(number),
            location=location,
            **_named(record[column] for column in texts),
            label=meaning(record.get(label or "", "").strip() or None, location=location),
            benchmark=name,
        )
    if blank:
        log.warning(f"{blank[0]}: a row without text ({len(blank):,} in all). It is used as it is.")


def _survey(file: DataFile, config: LabelOptions) -> Survey | None:
    first, columns = None, {}
    values: dict[str, set[str]] = {}
    for _, record in _read_cells(file, config):
        first = first or record
        for name, cell in record.items():
            if name not in columns:
                columns[name] = may_be_label(name, config)
            if (
                columns[name]
                and len(seen := values.setdefault(name, set())) < _MOST_SURVEYED_LABELS
            ):
                seen.add(cell.strip())
    return None if first is None else Survey(file, list(filter(None, columns)), first, values)


def _has_semicolons(file: DataFile) -> bool:
    is_table = not file.is_tfds and format_of(file.path, FORMATS) in records.TABLES
    return is_table and tables.separator_of(file.path) == ";"


def _read_cells(file: DataFile, config: LabelOptions) -> Cells:
    column, cells = (config.label_column or "").lower(), _cells_as_stored(file, config)
    if "," not in column:
        return cells
    return ((at, with_columns_joined(record, column, at)) for at, record in cells)


def _cells_as_stored(file: DataFile, config: LabelOptions) -> Cells:
    if file.is_tfds:
        found = [(at, {k: str(v[0]) for k, v in x.items() if v}) for at, x in file.tfds_records()]
        return iter(sorted(found, key=lambda pair: int(pair[1].get("idx", 0))))  # TFDS shuffles.
    if (container := format_of(file.path, FORMATS)) in RECORDS:
        return itertools.starmap(_as_cells, examples_in(file.path, container))
    rows = tables.read_rows(file.path)
    beginning = list(itertools.islice(rows, 10))
    check_header_comes_first(file, beginning, config)
    first = beginning[0][1]
    is_cola = (
        len(first) == len(COLA_COLUMNS) and same_label(first[1]) in ("0", "1") and len(first[2]) < 4
    )
    header = COLA_COLUMNS if is_cola else beginning.pop(0)[1]
    return at_most(
        records.named_rows(file.path, header, itertools.chain(beginning, rows)), file.path
    )


def _as_cells(location: str, record: dict[str, Any]) -> tuple[str, dict[str, str]]:
    if label_studio.is_task(record):
        results = label_studio.results_of(record, location) or ()
        values = (field(x, "value", dict, location) for x in results if x["type"] == "choices")
        choices = [x for value in values for x in field(value, "choices", list, location)]
        record = record["data"] | {"label": choices or None}
    elif isinstance(record.get("accept"), list) and "answer" in record:  # Prodigy's choices.
        is_accepted = record["answer"] == "accept"
        record = {"text": record.get("text"), "label": record["accept"] if is_accepted else None}
    cells = {name.strip().lower(): as_text(x) for name, x in record.items() if x is not None}
    return location, {name: check_unicode(text, location) for name, text in cells.items()}


def _official_label(value: str | None, location: str, name: str) -> str | None:
    labels = BENCHMARKS[name].labels
    if value is None or value in ("-1", "-1.0", "-"):  # A test set, or no consensus.
        return None
    if labels is None:
        return value
    numbers = [str(index) for index in range(len(labels))]
    if known := known_label(value, labels):
        return known
    if number := known_label(value, numbers):
        return labels[int(number)]
    if meant := meanings(name).get(value.lower()):  # As Hugging Face datasets names them.
        return meant
    raise UserError(
        f"{location}: the label {value!r} is not one of {BENCHMARKS[name].title}'s "
        f"({', '.join(labels)}). Correct it, or use finetune/classification for your own labels."
    )
