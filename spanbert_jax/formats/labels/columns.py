"""Finds out which benchmark a file is of, and which of its columns hold the texts and the label."""

import itertools
import re
from typing import NamedTuple

from spanbert_jax.config.formats import LabelOptions
from spanbert_jax.data import tables
from spanbert_jax.formats.files import DataFile
from spanbert_jax.formats.labels.glue import BENCHMARKS
from spanbert_jax.formats.labels.spelling import known_label
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError

_PAIRS = (
    ("text", "text_pair"),
    ("text_a", "text_b"),
    ("text1", "text2"),
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
)
_ENDINGS = [
    ("", "_b"),
    ("", "2"),
    ("", "_2"),
    ("", "_pair"),
    ("_1", "_2"),
    ("_a", "_b"),
    ("a", "b"),
]
# The first that a file has is taken.
_USUAL_TEXTS = (
    *_PAIRS,
    *((stem + a, stem + b) for stem in ("text", "sentence", "question") for a, b in _ENDINGS),
    ("text",),
    ("sentence",),
    *itertools.product(("question", "query"), ("context", "passage", "document")),
    ("claim", "evidence"),
    *zip(
        ["review", "review_text", "content", "comment", "comment_text", "tweet", "message", "body"]
    ),
)
_USUAL_LABELS = ("label", "labels", "gold_label", "class", "target", "score")
# A file may have several of these, of which only its owner knows the right one.
_OTHER_LABELS = (
    "answer category categories emotion intent label_text polarity rating sentiment stars tag "
    "tags topic y"
)
USUAL_IDS = ("index", "idx", "id")
_KNOWN = {"text", "sentence", *_USUAL_LABELS}.union(
    *_PAIRS, *(x.columns for x in BENCHMARKS.values())
)


class Survey(NamedTuple):
    """What a first pass over a file has seen."""

    file: DataFile
    columns: list[str]
    first: dict[str, str]
    values: dict[str, set[str]]  # Of the columns that may be the label.

    @property
    def id_column(self) -> str | None:
        return next((column for column in USUAL_IDS if column in self.first), None)


def may_be_label(column: str, config: LabelOptions) -> bool:
    named = (config.label_column or "").lower()
    return column in (*_USUAL_LABELS, *_OTHER_LABELS.split(), "quality", "is_duplicate", named)


def is_header(line: str, config: LabelOptions) -> bool:
    names = _KNOWN | {name.lower() for name in (config.text_column, config.pair_column) if name}
    return bool(_cells(line) & names)


def check_header_comes_first(file: DataFile, rows: list[tables.Row], config: LabelOptions) -> None:
    first, *later = (set().union(*map(_cells, cells)) - {""} for _, cells in rows)
    is_title = sum(bool(cell.strip()) for cell in rows[0][1]) == 1 and len(rows[0][1]) > 1
    known = _KNOWN.union(_OTHER_LABELS.split(), *_USUAL_TEXTS)
    is_header_later = any(
        len(names & known) > 1 and 2 * len(names & known) >= len(names) for names in later
    )
    named = {x.lower() for x in (config.text_column, config.label_column) if x}
    if not first & (known | named) and (is_title or is_header_later):
        raise UserError(f"{file.name}, line {rows[0][0]}: a title, not the header. Remove it.")


def identify(survey: Survey) -> str | None:
    if survey.file.is_tfds:
        return next((name for name in BENCHMARKS if f"/{name}/" in str(survey.file.path)), None)
    columns = survey.first.keys() - {""}
    for name, benchmark in BENCHMARKS.items():
        *texts, label = benchmark.columns
        if not {*texts, *benchmark.telltales} <= columns:
            continue
        if benchmark.telltales:
            return name
        # With no column of its own, the columns must be exactly its, and so must the labels.
        labels = survey.values.get(label, set()) - {""}
        has_its_labels = all(known_label(x, benchmark.labels or ()) for x in labels)
        if has_its_labels and columns <= {*benchmark.columns, "index"}:
            return name
    return None


def benchmark_columns(survey: Survey, name: str) -> tuple[tuple[str, ...], str]:
    benchmark, found, file, record = BENCHMARKS[name], identify(survey), survey.file, survey.first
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
        f"finetune/{f'glue:{found}' if found else 'classification'}."
    )


def own_columns(
    survey: Survey, config: LabelOptions, count: int | None
) -> tuple[tuple[str, ...], str | None]:
    """`count` is the number of texts that the model takes, where there is a model already."""
    name, columns = survey.file.name, survey.columns
    named = [x.lower() for x in (config.text_column, config.pair_column) if x]
    label = _label_column(survey, config, [x for x in columns if x not in named])
    others = [x for x in columns if x not in (label, *USUAL_IDS)]
    usual = [texts for texts in _USUAL_TEXTS if set(texts) <= set(others)]
    usual = [texts for texts in usual if len(texts) == count] or usual
    texts = usual[0] if usual else tuple(others) if len(others) == 1 else ()
    if named:
        texts = tuple(named if config.text_column else ["".join(texts[:1]), *named])
    if not texts or not set(texts) <= set(columns):
        wanted = f" ({' and '.join(texts)})" if texts else ""
        raise UserError(
            f"{name}: cannot find the text{wanted} among the columns "
            f"{', '.join(columns)[:200]}. Begin the file with a header, and name the text's column "
            f"with --config.classification.text_column (and a second one with pair_column)."
        )
    if len(columns) == 1 and not is_header(columns[0], config):
        log.warning(f"{name}: taking {columns[0][:40]!r} as the header, and not as a text.")
    if survey.file.needs_labels and label not in columns:
        raise UserError(
            f"{name}: no label{f' ({label})' if label else ''} among the columns "
            f"{', '.join(columns)[:200]}. Name its column with "
            f"--config.classification.label_column; a file that has none is for "
            "`spanbert predict`."
        )
    return texts, label


def _label_column(survey: Survey, config: LabelOptions, columns: list[str]) -> str | None:
    if config.label_column:
        return config.label_column.lower()
    if usual := next((name for name in _USUAL_LABELS if name in columns), None):
        return usual
    found = [name for name in columns if name in _OTHER_LABELS.split()]
    if len(found) > 1 and survey.file.needs_labels:
        raise UserError(
            f"{survey.file.name}: the label could be {' or '.join(found)}. Say which, with "
            f"--config.classification.label_column."
        )
    return found[0] if found and set(survey.columns) - {found[0], *USUAL_IDS} else None


def _cells(line: str) -> set[str]:
    return {cell.strip(' "') for cell in re.split("[,;|\t]", line.lower())}
