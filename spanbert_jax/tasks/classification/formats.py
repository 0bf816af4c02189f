"""Reads GLUE's TSV files, `tfds:glue`, and a user's own tables and records."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from spanbert_jax.data import records, tables
from spanbert_jax.data.json_files import check_unicode
from spanbert_jax.models.weights import Metadata
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.classification import ClassificationConfig
from spanbert_jax.tasks.classification.benchmarks import BENCHMARKS, COLA_COLUMNS, meanings
from spanbert_jax.tasks.classification.cells import label_reader, with_columns_joined
from spanbert_jax.tasks.classification.columns import (
    Survey,
    benchmark_columns,
    check_header_comes_first,
    identify,
    may_be_label,
    own_columns,
)
from spanbert_jax.tasks.finetuning.classifier import Labelled
from spanbert_jax.tasks.finetuning.files import (
    RECORDS,
    DataFile,
    Format,
    at_most,
    examples_in,
    format_of,
)
from spanbert_jax.tasks.finetuning.labels import (
    as_text,
    known_label,
    same_label,
)

Cells = Iterator[tuple[str, dict[str, str]]]  # Each record with its location, as text.

FORMATS = {**RECORDS, "csv": Format("a table", "", is_distinctive=False), "tsv": Format("a table")}

_MOST_SURVEYED_LABELS = 10_000


@dataclasses.dataclass(frozen=True, kw_only=True, slots=True)
class Texts(Labelled):
    texts: tuple[str, ...]
    benchmark: str  # A key of BENCHMARKS, or "custom".

    @property
    def content(self) -> tuple[str, ...]:
        return self.texts

    @property
    def group(self) -> str:
        return self.texts[0]


def read_benchmark(file: DataFile, name: str | None) -> Iterator[Texts]:
    """Without a name, the file must show which of GLUE's tasks it is of."""
    if (survey := _survey(file, ClassificationConfig())) is None:
        return iter(())
    if (name := name or identify(survey)) is None:
        raise UserError(
            f"{file.name} is not one of GLUE's files. For your own labels, use "
            "finetune/classification; or else name the task, as in finetune/glue:rte."
        )
    meaning = functools.partial(_official_label, name=name)
    return _examples(
        survey, ClassificationConfig(), *benchmark_columns(survey, name), meaning, name
    )


def read_texts(file: DataFile, config: ClassificationConfig, metadata: Metadata) -> Iterator[Texts]:
    """The `metadata` of a model or a run, where there is one, settles what a file leaves open."""
    if (survey := _survey(file, config)) is None:
        return iter(())
    # A model from elsewhere may be one of GLUE's, unless the user says how to read the file.
    is_imported = "labels" in metadata and "benchmark" not in metadata
    is_described = config.text_column or config.pair_column or config.label_column
    if is_imported and not (is_described or metadata.get("multi_label")) and identify(survey):
        return read_benchmark(file, None)
    texts, label = own_columns(survey, config, metadata.get("texts"))
    has_semicolons = functools.partial(_has_semicolons, file)
    meaning = label_reader(survey, label, config, metadata, has_semicolons)
    if ignored := survey.first.keys() - {*texts, label, survey.id_column, ""}:
        log.warning(
            f"{file.name}: using {' and '.join(texts)} as the text, and ignoring "
            f"{', '.join(sorted(ignored))}. See classification.text_column and pair_column."
        )
    return _examples(survey, config, texts, label, meaning, "custom")


def _examples(
    survey: Survey,
    config: ClassificationConfig,
    texts: tuple[str, ...],
    label: str | None,
    meaning: Callable[..., str | None],
    name: str,
) -> Iterator[Texts]:
    file, id_column, blank = survey.file, survey.id_column, []
    for number, (location, record) in enumerate(_read_cells(file, config)):
        if missing := [column for column in (*texts, id_column) if column and column not in record]:
            raise UserError(
                f"{location}: no field {missing[0]!r}. Its fields are {', '.join(record)}; add it."
            )
        blank += [location] * (not any(record[column].strip() for column in texts))
        yield Texts(
            id=record[id_column].strip() if id_column else str(number),
            location=location,
            texts=tuple(record[column] for column in texts),
            label=meaning(record.get(label or "", "").strip() or None, location=location),
            benchmark=name,
        )
    if blank:
        log.warning(f"{blank[0]}: a row without text ({len(blank):,} in all). It is used as it is.")


def _survey(file: DataFile, config: ClassificationConfig) -> Survey | None:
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


def _read_cells(file: DataFile, config: ClassificationConfig) -> Cells:
    column, cells = (config.label_column or "").lower(), _cells_as_stored(file, config)
    if "," not in column:
        return cells
    return ((at, with_columns_joined(record, column, at)) for at, record in cells)


def _cells_as_stored(file: DataFile, config: ClassificationConfig) -> Cells:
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
