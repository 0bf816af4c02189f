"""Reads GLUE's TSV files, `tfds:glue`, and a user's own CSV, TSV or JSON Lines."""

import dataclasses
import json
import re
from collections.abc import Iterator

from spanbert_jax.data import tables
from spanbert_jax.runtime import text_files
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.classification import GlueConfig
from spanbert_jax.tasks.classification.benchmarks import BENCHMARKS, COLA_COLUMNS
from spanbert_jax.tasks.finetuning.classifier import Labelled, known_label, same_label
from spanbert_jax.tasks.finetuning.files import DataFile, Format, format_of

Records = list[tuple[str, dict[str, str]]]  # Each with its place; the names are in lower case.

FORMATS = {
    "jsonl": Format("JSON Lines of texts", r"\s*\{", is_distinctive=False),
    "csv": Format("a table", "", is_distinctive=False),
}
_USUAL_TEXTS = (
    ("text", "text_pair"),
    ("text_a", "text_b"),
    ("text1", "text2"),
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("text",),
    ("sentence",),
)
_USUAL_LABELS = ("label", "labels", "gold_label", "class", "target", "score")
_USUAL_IDS = ("index", "idx", "id")
_KNOWN = set(_USUAL_LABELS).union(*_USUAL_TEXTS, *(x.columns for x in BENCHMARKS.values()))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Texts(Labelled):
    texts: tuple[str, ...]
    benchmark: str  # A key of BENCHMARKS, or "custom".

    @property
    def content(self) -> tuple[str, ...]:
        return self.texts

    @property
    def group(self) -> str:
        return self.texts[0]


def read_texts(file: DataFile, config: GlueConfig, name: str) -> Iterator[Texts]:
    """`name` is a benchmark, "custom", or "auto" to find out."""
    records = _read_records(file)
    if not records:
        return
    if name == "auto":
        named = config.text_column or config.pair_column or config.label_column
        name = "custom" if named else _identify(file, records) or "custom"
    texts, label = (
        _own_columns(file, records, config)
        if name == "custom"
        else _benchmark_columns(file, records, name)
    )
    id_column = next((column for column in _USUAL_IDS if column in records[0][1]), None)
    if name == "custom" and (ignored := records[0][1].keys() - {*texts, label, id_column, ""}):
        log.warning(
            f"{file.name}: using {' and '.join(texts)} as the text, and ignoring "
            f"{', '.join(sorted(ignored))}. See glue.text_column and glue.pair_column."
        )
    if blank := [
        location for location, x in records if not any(x.get(t, "").strip() for t in texts)
    ]:
        log.warning(f"{blank[0]}: a row without text ({len(blank):,} in all). It is used as it is.")
    for number, (location, record) in enumerate(records):
        if missing := [column for column in (*texts, id_column) if column and column not in record]:
            raise UserError(
                f"{location}: no field {missing[0]!r}. Its fields are {', '.join(record)}; add it."
            )
        value = record.get(label or "", "").strip() or None
        yield Texts(
            id=record[id_column].strip() if id_column else str(number),
            location=location,
            texts=tuple(record[column] for column in texts),
            label=value if name == "custom" else _official_label(value, name, location),
            benchmark=name,
        )


def is_header(line: str, config: GlueConfig) -> bool:
    names = _KNOWN | {name.lower() for name in (config.text_column, config.pair_column) if name}
    return any(cell.strip(' "') in names for cell in re.split("[,;|]", line.lower()))


def _read_records(file: DataFile) -> Records:
    if file.is_tfds:
        records = [
            (location, {k: str(v[0]) for k, v in x.items() if v})
            for location, x in file.tfds_records()
        ]
        return sorted(records, key=lambda pair: int(pair[1].get("idx", 0)))  # TFDS shuffles.
    if format_of(file.path, FORMATS) == "jsonl":
        return list(_read_json_records(file))
    rows = tables.read_rows(file.path)
    _check_header_comes_first(file, rows)
    first = rows[0][1]
    is_cola = (
        len(first) == len(COLA_COLUMNS) and same_label(first[1]) in ("0", "1") and len(first[2]) < 4
    )
    header = COLA_COLUMNS if is_cola else [cell.strip().lower() for cell in rows.pop(0)[1]]
    if repeated := [name for name in header if name and header.count(name) > 1]:
        raise UserError(f"{file.name}: two columns are named {repeated[0]!r}. Rename one.")
    return [
        (f"{file.name}, line {line}", dict(zip(header, cells, strict=True))) for line, cells in rows
    ]


def _read_json_records(file: DataFile) -> Iterator[tuple[str, dict[str, str]]]:
    for line, record in text_files.read_json_lines(file.path):
        location, cells = f"{file.name}, line {line}", {}
        for name, value in record.items():
            if value is not None:
                text = value if isinstance(value, str) else json.dumps(value)
                cells[name.strip().lower()] = text_files.check_unicode(text, location)
        yield location, cells


def _check_header_comes_first(file: DataFile, rows: list[tables.Row]) -> None:
    first, *later = ({cell.strip().lower() for cell in cells} - {""} for _, cells in rows[:10])
    is_title = len(first) == 1 and len(rows[0][1]) > 1
    if not first & _KNOWN and (is_title or any(len(names & _KNOWN) > 1 for names in later)):
        raise UserError(f"{file.name}, line {rows[0][0]}: a title, not the header. Remove it.")


def _identify(file: DataFile, records: Records) -> str | None:
    if file.is_tfds:
        return next((name for name in BENCHMARKS if f"/{name}/" in str(file.path)), None)
    columns = records[0][1].keys() - {""}
    for name, benchmark in BENCHMARKS.items():
        *texts, label = benchmark.columns
        if not {*texts, *benchmark.telltales} <= columns:
            continue
        if benchmark.telltales:
            return name
        # With no column of its own, the columns must be exactly its, and so must the labels.
        labels = {record.get(label, "") for _, record in records} - {""}
        has_its_labels = all(known_label(x, benchmark.labels or ()) for x in labels)
        if has_its_labels and columns <= {*benchmark.columns, "index"}:
            return name
    return None


def _benchmark_columns(file: DataFile, records: Records, name: str) -> tuple[tuple[str, ...], str]:
    benchmark, found, record = BENCHMARKS[name], _identify(file, records), records[0][1]
    # Tasks share all their columns in files without labels, and in exports from datasets.
    is_sure = found and (
        file.is_tfds or (BENCHMARKS[found].columns[-1] in record and "idx" not in record)
    )
    if found == name or not is_sure:
        for *texts, label in (benchmark.columns, (*benchmark.features, "label")):
            if set(texts) <= record.keys():
                return tuple(texts), label if label in record else "label"
    looks = BENCHMARKS[found].title if found else f"a table of {', '.join(record)[:200]}"
    raise UserError(
        f"{file.name} looks like {looks}, not {benchmark.title}. Check the path, or use "
        f"finetune/glue:{found or 'custom'}."
    )


def _official_label(value: str | None, name: str, location: str) -> str | None:
    labels = BENCHMARKS[name].labels
    if value is None or value in ("-1", "-1.0"):  # How datasets mark a test set.
        return None
    if labels is None:
        return value
    numbers = [str(index) for index in range(len(labels))]
    if known := known_label(value, labels):
        return known
    if number := known_label(value, numbers):
        return labels[int(number)]
    raise UserError(
        f"{location}: the label {value!r} is not one of {BENCHMARKS[name].title}'s "
        f"({', '.join(labels)}). Correct it, or use finetune/glue:custom for your own labels."
    )


def _own_columns(
    file: DataFile, records: Records, config: GlueConfig
) -> tuple[tuple[str, ...], str | None]:
    columns = list(dict.fromkeys(name for _, record in records for name in record if name))
    label = next((name for name in _USUAL_LABELS if name in columns), None)
    label = config.label_column.lower() if config.label_column else label
    others = [name for name in columns if name not in (label, *_USUAL_IDS)]
    usual = (pair for pair in _USUAL_TEXTS if set(pair) <= set(others))
    texts = next(usual, tuple(others) if len(others) == 1 else ())
    if config.text_column or config.pair_column:
        named = (config.text_column or "".join(texts[:1]), config.pair_column)
        texts = tuple(name.lower() for name in named if name is not None)
    if not texts or not set(texts) <= set(columns):
        wanted = f" ({' and '.join(texts)})" if texts else ""
        raise UserError(
            f"{file.name}: cannot find the text{wanted} among the columns "
            f"{', '.join(columns)[:200]}. Begin the file with a header, and name the text's column "
            "with --config.glue.text_column (and a second one with glue.pair_column)."
        )
    if len(columns) == 1 and not is_header(columns[0], config):
        log.warning(f"{file.name}: taking {columns[0][:40]!r} as the header, and not as a text.")
    return texts, label
