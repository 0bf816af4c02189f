"""Finds out what the cells of a label column mean: a label, a score, a set, or nothing."""

import dataclasses
import itertools
import json
import re
from collections.abc import Callable, Iterable

from spanbert_jax.config.formats import LabelOptions
from spanbert_jax.formats.labels.columns import Survey
from spanbert_jax.formats.labels.spelling import (
    known_label,
    labels_in,
    marks_of_no_label,
    number_in,
    same_label,
)
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError

_NUMBERS = re.compile(r"\d+(,\d+)*")
_BOOLEANS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelScheme:
    """What a model knows about its labels. Before training, nothing is known."""

    labels: list[str] | None = dataclasses.field(default_factory=list)  # None for a regression.
    multi_label: bool | None = None
    # A model from elsewhere states neither of the next two.
    texts: int | None = None  # The number of texts in an example, which is 2 for pairs.
    benchmark: str | None = None  # The name of a GLUE task, or "custom".

    @property
    def is_known(self) -> bool:
        """Whether there is a trained model, whose labels are fixed."""
        return self.labels != []


class LabelSet(str):
    """Any number of labels, written as a JSON list so that it can be used wherever one label is."""

    @classmethod
    def of(cls, labels: Iterable[str]) -> "LabelSet":
        """Return the set of the given labels."""
        return cls(json.dumps(sorted(set(labels)), ensure_ascii=False))


def members(label: str) -> list[str]:
    """Return the labels in a multi-label set, which is a JSON string, or else `[label]`."""
    return json.loads(label) if isinstance(label, LabelSet) else [label]


def parse_boolean(cell: str) -> bool | None:
    """Return the truth value that a cell such as 1, 0.0, TRUE or no spells, or None."""
    return _BOOLEANS.get(same_label(cell))


def join_label_columns(row: dict[str, str], names: str, location: str) -> dict[str, str]:
    """Replace a row's 0/1 column for each label with one column that lists the labels with a 1.

    `names` has the columns with commas between them, and becomes the name of the new column.
    """
    columns = [name.strip() for name in names.split(",")]
    if names in row or not any(row.get(name, "").strip() for name in columns):
        return row
    applies = {name: parse_boolean(row.get(name, "")) for name in columns}
    if invalid := next((name for name in columns if applies[name] is None), None):
        raise UserError(
            f"{location}: the label column {invalid!r} is missing or holds neither 0 nor 1. "
            "Correct the cell, or classification.label_column."
        )
    others = {name: cell for name, cell in row.items() if name not in applies}
    return others | {names: LabelSet.of(filter(applies.get, columns))}


class LabelReader:
    """Turns each cell of a label column into a label, after a look at the whole column."""

    def __init__(
        self,
        survey: Survey,
        column: str | None,
        options: LabelOptions,
        scheme: LabelScheme,
        has_semicolons: Callable[[], bool],
    ) -> None:
        """Examine a label column, to learn how it writes several labels and missing labels.

        Args:
          survey: The distinct cells of the file's columns.
          column: The label column, if the file has one.
          options: What the user has said about the labels.
          scheme: What the model knows about its labels.
          has_semicolons: Returns whether semicolons separate the file's columns.
        """
        cells = survey.values.get(column or "", set()) - {""}
        self._known = set(scheme.labels or ())
        # Whether an example may have several labels. None leaves that to the data.
        takes_sets = options.multi_label if scheme.multi_label is None else scheme.multi_label
        self._takes_sets = False if options.regression else takes_sets
        self._joins_labels = options.regression is False or not survey.needs_labels

        is_undecided = options.regression is None and not scheme.is_known and survey.needs_labels
        if is_undecided and not self._takes_sets and not options.separator:
            _check_commas(survey, cells, has_semicolons)
        self._separator = None
        if self._takes_sets is not False:
            has_sets = bool(self._takes_sets)
            self._separator = options.separator or _separator(survey, cells, self._known, has_sets)
        self._vector_labels = _vector_labels(cells, scheme.labels or [])
        # Unlike a list, a plain cell can only say that no label applies by being empty.
        are_plain = bool(cells) and all(labels_in(cell) == [cell] for cell in cells)
        is_empty_set = self._separator or (self._takes_sets and are_plain)
        self._empty = LabelSet.of([]) if is_empty_set else None
        self._marks: set[str] = set()
        if survey.needs_labels or self._known:
            labels = {label for cell in cells for label in self._split(cell)}
            self._marks = _marks_of_unlabelled(survey, labels, options, self._known)

    def __call__(self, cell: str | None, location: str) -> str | None:
        """Return the label or `LabelSet` in a cell, or None if the row is unlabelled."""
        if cell is None:
            return self._empty
        if cell in self._known:
            return cell
        found = self._split(cell)
        labels = sorted(label for label in found if label not in self._marks)
        if self._takes_sets is not False and (len(labels) > 1 or not found):
            return LabelSet.of(labels)
        if len(labels) > 1 and not self._joins_labels:
            raise UserError(
                f"{location}: several labels, but this model predicts one. Keep one, or set "
                "classification.multi_label=true, or set classification.regression=false to take "
                "each combination as a class."
            )
        return ", ".join(labels) or None

    def _split(self, cell: str) -> list[str]:
        """Return the labels in a cell: a single one, a list, separated names or a 0/1 vector."""
        labels = labels_in(cell)
        if self._vector_labels:
            pairs = zip(self._vector_labels, labels, strict=False)
            return [name for name, value in pairs if parse_boolean(value)]
        if self._separator and labels == [cell]:
            return list(filter(None, map(str.strip, cell.split(self._separator))))
        return labels


def _separator(survey: Survey, cells: set[str], known: set[str], has_sets: bool) -> str | None:
    """Return the character that separates several labels in a column's cells, or None.

    `known` has the model's labels, and `has_sets` says that the task is known to be multi-label.
    Otherwise, a character counts only if the parts of a cell also occur as labels by themselves.
    """
    plain = {cell for cell in cells if labels_in(cell) == [cell]}
    unknown, occur_alone = sorted(plain - known), plain | known
    # doccano joins labels with #, which also ends names such as C#.
    possible = [(mark, cell) for mark in "|;#," for cell in unknown if mark in cell.strip(mark)]
    likely = (
        (mark, cell)
        for mark, cell in possible
        if set(map(str.strip, cell.split(mark))) <= occur_alone and number_in(cell) is None
    )
    if found := next(itertools.chain(likely, possible if has_sets else ()), None):
        log.info(f"{survey.name}: {found[0]!r} separates labels, as in {found[1][:60]!r}.")
        return found[0]
    if possible and possible[0][0] != "," and survey.needs_labels:
        raise UserError(
            f"{survey.name}: {possible[0][1][:60]!r} could be one class or several. Set "
            "classification.multi_label=false for one, or =true for several."
        )
    return None


def _vector_labels(cells: set[str], known: list[str]) -> list[str] | None:
    """Return the label for each position if the cells are multi-hot vectors, and else None.

    The labels are the model's, `known`, or the positions' numbers if the model has no names.
    """
    lists = list(map(labels_in, cells))
    size, *other_sizes = set(map(len, lists)) or [0]
    if other_sizes or size < 2 or None in map(parse_boolean, itertools.chain(*lists)):
        return None
    numbers = list(map(str, range(size)))
    if set(known) <= set(numbers):
        return numbers
    return known if len(known) == size else None


def _marks_of_unlabelled(
    survey: Survey, labels: set[str], options: LabelOptions, known: set[str]
) -> set[str]:
    """Return those of a file's labels, such as "-" or "-1", that mean that a row is unlabelled.

    `known` has the model's labels, which count only if the user has named them in `options`.
    """
    if options.unlabelled != "auto":
        named = set(map(same_label, (options.unlabelled or "").split(",")))
        return {label for label in labels if same_label(label) in named}
    marks = marks_of_no_label(labels) - known
    spellings = {same_label(label): label for label in labels}
    if (minus_one := spellings.get("-1")) is None or known_label("-1", list(known)):
        return marks
    # Beside -2, or with only 0 and 1, the label -1 is the low end of a scale.
    count = len(spellings)
    precedes_classes = count > 3 and spellings.keys() == set(map(str, range(-1, count - 1)))
    is_among_words = count > 2 and sum(number_in(label) is not None for label in spellings) == 1
    if known or is_among_words or (precedes_classes and "hypothesis" in survey.columns):
        return marks | {minus_one}
    if precedes_classes and not options.regression:
        raise UserError(
            f"{survey.name}: the label -1 could be a class, or mark unlabelled rows as in Hugging "
            "Face datasets. Set classification.unlabelled=none for the first, or =-1 for the "
            "second."
        )
    return marks


def _check_commas(survey: Survey, cells: set[str], has_semicolons: Callable[[], bool]) -> None:
    """Refuse labels such as 1,5, which may be scores or, as in GoEmotions, sets of classes."""
    with_commas = [cell for cell in cells if "," in cell]
    if not with_commas or not all(map(_NUMBERS.fullmatch, cells)):
        return

    def is_set(cell: str) -> bool:
        """Return whether a cell such as "1,5" lists ascending numbers without leading zeros."""
        numbers = cell.split(",")
        has_leading_zero = any(len(number) > 1 and number[0] == "0" for number in numbers)
        in_order = sorted(set(numbers), key=lambda number: (len(number), number))
        return numbers == in_order and not has_leading_zero

    # Spreadsheets that write decimal commas separate their columns with semicolons.
    if all(map(is_set, cells)) and not has_semicolons():
        raise UserError(
            f"{survey.name}: a label such as {min(with_commas)!r} could be a score with a decimal "
            "comma, or a set of classes. Set classification.regression=true for scores, or "
            "classification.multi_label=true for sets."
        )
