"""Finds a file's columns of texts and labels, and recognises the files of GLUE's tasks."""

import itertools
import re
from typing import NamedTuple

from spanbert_jax.config.formats import LabelOptions
from spanbert_jax.data import tables
from spanbert_jax.formats.labels.glue import BENCHMARKS
from spanbert_jax.formats.labels.spelling import known_label
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError

ID_COLUMNS = ("index", "idx", "id")

_PAIRS = (
    ("text", "text_pair"),
    ("text_a", "text_b"),
    ("text1", "text2"),
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
)
_STEMS = ("text", "sentence", "question")
_ENDINGS = (
    ("", "_b"),
    ("", "2"),
    ("", "_2"),
    ("", "_pair"),
    ("_1", "_2"),
    ("_a", "_b"),
    ("a", "b"),
)
_OTHER_TEXTS = "review review_text content comment comment_text tweet message body"
# The first of these that a file has is taken.
_USUAL_TEXTS = (
    *_PAIRS,
    *((stem + first, stem + second) for stem in _STEMS for first, second in _ENDINGS),
    ("text",),
    ("sentence",),
    *itertools.product(("question", "query"), ("context", "passage", "document")),
    ("claim", "evidence"),
    *((name,) for name in _OTHER_TEXTS.split()),
)
_USUAL_LABELS = ("label", "labels", "gold_label", "class", "target", "cats", "score")
# A file may have several of these, and only its owner knows which one is right.
_OTHER_LABELS = (
    *("answer", "category", "categories", "emotion", "intent", "label_text", "polarity"),
    *("rating", "sentiment", "stars", "tag", "tags", "topic", "y"),
)
_HEADER_NAMES = {"text", "sentence", *_USUAL_LABELS}.union(
    *_PAIRS, *(benchmark.columns for benchmark in BENCHMARKS.values())
)


class Survey(NamedTuple):
    """What a first pass over a file has found."""

    name: str  # The file's name, for messages.
    needs_labels: bool
    columns: list[str]
    first_row: dict[str, str]
    values: dict[str, set[str]]  # The distinct cells of each column that may be the label.
    tfds_path: str | None = None

    @property
    def id_column(self) -> str | None:
        """The column that holds the ids, if there is one."""
        return next((column for column in ID_COLUMNS if column in self.first_row), None)


def may_be_label(column: str, options: LabelOptions) -> bool:
    """Return whether `column` is the user's label column, or has a name such as "label"."""
    named = (options.label_column or "").lower()
    return column in (*_USUAL_LABELS, *_OTHER_LABELS, "quality", "is_duplicate", named)


def is_header(line: str, options: LabelOptions) -> bool:
    """Return whether a line is a table's header, with a known column name such as "text"."""
    named = {name.lower() for name in (options.text_column, options.pair_column) if name}
    return bool(_names_in(line) & (_HEADER_NAMES | named))


def check_header_comes_first(name: str, rows: list[tables.Row], options: LabelOptions) -> None:
    """Refuse a table whose first rows show that a title stands above its header."""
    first, *later = (set().union(*map(_names_in, cells)) - {""} for _, cells in rows)
    line, first_cells = rows[0]
    is_title = len(first_cells) > 1 and sum(bool(cell.strip()) for cell in first_cells) == 1
    known = _HEADER_NAMES.union(_OTHER_LABELS, *_USUAL_TEXTS)
    is_header_later = any(
        len(names & known) > 1 and 2 * len(names & known) >= len(names) for names in later
    )
    named = {column.lower() for column in (options.text_column, options.label_column) if column}
    if not first & (known | named) and (is_title or is_header_later):
        raise UserError(
            f"{name}, line {line}: a title, not the header. Remove that line, so that the file "
            "begins with its column names."
        )


def identify_benchmark(survey: Survey) -> str | None:
    """Return the name of the GLUE task whose columns a surveyed file has, or else None."""
    if survey.tfds_path:
        return next((name for name in BENCHMARKS if f"/{name}/" in survey.tfds_path), None)
    columns = survey.first_row.keys() - {""}
    for name, benchmark in BENCHMARKS.items():
        *texts, label = benchmark.columns
        if not {*texts, *benchmark.distinctive_columns} <= columns:
            continue
        if benchmark.distinctive_columns:
            return name
        # Without a distinctive column, the file must have exactly the task's columns and labels.
        labels = survey.values.get(label, set()) - {""}
        has_its_labels = all(known_label(value, benchmark.labels or ()) for value in labels)
        if has_its_labels and columns <= {*benchmark.columns, "index"}:
            return name
    return None


def benchmark_columns(survey: Survey, name: str) -> tuple[tuple[str, ...], str]:
    """Return the names of the text columns and label column in a file of the GLUE task `name`."""
    benchmark, found, row = BENCHMARKS[name], identify_benchmark(survey), survey.first_row
    # Several tasks have the same columns in files without labels, and in exports from datasets.
    is_certain = found and (
        survey.tfds_path or (BENCHMARKS[found].columns[-1] in row and "idx" not in row)
    )
    if found == name or not is_certain:
        for *texts, label in (benchmark.columns, (*benchmark.features, "label")):
            if set(texts) <= row.keys():
                return tuple(texts), label if label in row else "label"
    description = BENCHMARKS[found].title if found else f"a table of {', '.join(row)[:200]}"
    raise UserError(
        f"{survey.name} looks like {description}, not {benchmark.title}. Check the file's path, or "
        f"train with the config finetune/{f'glue:{found}' if found else 'classification'}."
    )


def custom_columns(
    survey: Survey, options: LabelOptions, text_count: int | None
) -> tuple[tuple[str, ...], str | None]:
    """Return the names of the text columns and the label column in a classification file.

    The label column is None if the file has none and needs none.

    `text_count` is the number of texts that the model takes, if there is a model already.
    """
    columns, listing = survey.columns, ", ".join(survey.columns)[:200]
    named = [column.lower() for column in (options.text_column, options.pair_column) if column]
    label = _label_column(survey, options, [column for column in columns if column not in named])
    others = [column for column in columns if column not in (label, *ID_COLUMNS)]
    usual = [texts for texts in _USUAL_TEXTS if set(texts) <= set(others)]
    usual = [texts for texts in usual if len(texts) == text_count] or usual
    texts: tuple[str, ...] = tuple(others) if len(others) == 1 else ()
    texts = usual[0] if usual else texts
    if named:
        texts = tuple(named if options.text_column else ["".join(texts[:1]), *named])
    if not texts or not set(texts) <= set(columns):
        expected = f" ({' and '.join(texts)})" if texts else ""
        raise UserError(
            f"{survey.name}: cannot find the text{expected} among the columns {listing}. Begin the "
            "file with a header, and name the text's column with "
            "--config.classification.text_column (and a second one with pair_column)."
        )
    if len(columns) == 1 and not is_header(columns[0], options):
        log.warning(f"{survey.name}: taking {columns[0][:40]!r} as the header, and not as a text.")
    if survey.needs_labels and label not in columns:
        raise UserError(
            f"{survey.name}: no label{f' ({label})' if label else ''} among the columns {listing}. "
            "Name its column with --config.classification.label_column, or use `spanbert predict` "
            "for a file without labels."
        )
    return texts, label


def _label_column(survey: Survey, options: LabelOptions, columns: list[str]) -> str | None:
    """Return the label column that the user named, or one with a usual name, or else None."""
    if options.label_column:
        return options.label_column.lower()
    if usual := next((name for name in _USUAL_LABELS if name in columns), None):
        return usual
    found = [name for name in columns if name in _OTHER_LABELS]
    if len(found) > 1 and survey.needs_labels:
        raise UserError(
            f"{survey.name}: the label could be {' or '.join(found)}. Name its column with "
            "--config.classification.label_column."
        )
    # A file's only column is its text, whatever its name.
    return found[0] if found and set(survey.columns) - {found[0], *ID_COLUMNS} else None


def _names_in(line: str) -> set[str]:
    """Return a line's cells in lower case, whichever separator it has."""
    return {cell.strip(' "') for cell in re.split("[,;|\t]", line.lower())}
