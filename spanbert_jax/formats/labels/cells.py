"""What a cell of a user's own table means: a label, a score, a set of labels, or nothing."""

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
_SWITCHES = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelScheme:
    """What a model knows of its labels. Before training, nothing is known."""

    labels: list[str] | None = dataclasses.field(default_factory=list)  # None for a regression.
    multi_label: bool | None = None
    # A model from elsewhere says neither of these.
    texts: int | None = None  # 2 for pairs.
    benchmark: str | None = None  # One of GLUE's, or "custom".

    @property
    def is_known(self) -> bool:
        return self.labels != []


class LabelSet(str):
    """Any number of labels. As a JSON list, it can stand wherever one label does."""

    @classmethod
    def of(cls, labels: Iterable[str]) -> "LabelSet":
        return cls(json.dumps(sorted(set(labels)), ensure_ascii=False))


def members(label: str) -> list[str]:
    return json.loads(label) if isinstance(label, LabelSet) else [label]


def with_columns_joined(record: dict[str, str], names: str, location: str) -> dict[str, str]:
    """Turns a column of 0 and 1 for each label into one column, which lists those with a 1."""
    columns = [name.strip() for name in names.split(",")]
    if names in record or not any(record.get(name, "").strip() for name in columns):
        return record
    switches = {name: _SWITCHES.get(same_label(record.get(name, ""))) for name in columns}
    if odd := next((name for name in columns if switches[name] is None), None):
        raise UserError(f"{location}: the label column {odd!r} must be there, and hold 0 or 1.")
    others = {name: cell for name, cell in record.items() if name not in switches}
    return others | {names: LabelSet.of(filter(switches.get, columns))}


def label_reader(
    survey: Survey,
    column: str | None,
    config: LabelOptions,
    scheme: LabelScheme,
    has_semicolons: Callable[[], bool],
) -> Callable[..., str | None]:
    """A function from a cell to what it means, or to None for no label."""
    cells, known = survey.values.get(column or "", set()) - {""}, set(scheme.labels or ())
    # None leaves it to the data.
    takes_sets = config.multi_label if scheme.multi_label is None else scheme.multi_label
    takes_sets = False if config.regression else takes_sets
    is_open = config.regression is None and not scheme.is_known and survey.file.needs_labels
    if is_open and not takes_sets and not config.separator:
        _check_commas(survey, cells, has_semicolons)
    separator = None
    if takes_sets is not False:
        separator = config.separator or _separator(survey, cells, known, bool(takes_sets))
    places = _places_in_vectors(cells, scheme.labels or [])
    # Unlike a list, a plain cell has no way to say "none" but by being empty.
    are_plain = bool(cells) and all(labels_in(cell) == [cell] for cell in cells)
    empty = LabelSet.of([]) if separator or (takes_sets and are_plain) else None

    def split(cell: str) -> list[str]:
        if places:
            pairs = zip(places, labels_in(cell), strict=False)
            return [name for name, switch in pairs if _SWITCHES.get(same_label(switch))]
        if separator and labels_in(cell) == [cell]:
            return list(filter(None, map(str.strip, cell.split(separator))))
        return labels_in(cell)

    every = {label for cell in cells for label in split(cell)}
    marks = _marks(survey, every, config, known) if survey.file.needs_labels or known else set()

    def meaning(value: str | None, location: str) -> str | None:
        if value is None:
            return empty
        if value in known:
            return value
        found = split(value)
        labels = sorted(label for label in found if label not in marks)
        if takes_sets is not False and (len(labels) > 1 or not found):
            return LabelSet.of(labels)
        if len(labels) > 1 and config.regression is not False and survey.file.needs_labels:
            raise UserError(
                f"{location}: several labels, and this task picks one. Keep one, or set "
                "classification.multi_label=true, or classification.regression=false to take "
                "each combination as a class."
            )
        return ", ".join(labels) or None

    return meaning


def _separator(survey: Survey, cells: set[str], known: set[str], has_sets: bool) -> str | None:
    """Unless sets are known to be there, the parts of a cell must also occur by themselves."""
    plain, name = {cell for cell in cells if labels_in(cell) == [cell]}, survey.file.name
    # doccano joins labels with #, which also ends names such as C#.
    new = sorted(plain - known)
    possible = [(mark, cell) for mark in "|;#," for cell in new if mark in cell.strip(mark)]
    alone = plain | known
    likely = (
        (mark, cell)
        for mark, cell in possible
        if set(map(str.strip, cell.split(mark))) <= alone and number_in(cell) is None
    )
    for mark, cell in itertools.chain(likely, possible if has_sets else ()):
        log.info(f"{name}: {mark!r} separates labels, as in {cell[:60]!r}.")
        return mark
    if possible and possible[0][0] != "," and survey.file.needs_labels:
        raise UserError(
            f"{name}: {possible[0][1][:60]!r} could be one class or several. Set "
            "classification.multi_label=false for one, or =true for several."
        )
    return None


def _places_in_vectors(cells: set[str], known: list[str]) -> list[str] | None:
    """The label of each place, if the cells are vectors of 0 and 1 and not lists of labels."""
    lists = list(map(labels_in, cells))
    size, *other_sizes = set(map(len, lists)) or [0]
    if (
        other_sizes
        or size < 2
        or any(same_label(x) not in _SWITCHES for x in itertools.chain(*lists))
    ):
        return None
    numbers = list(map(str, range(size)))
    return numbers if set(known) <= set(numbers) else known if len(known) == size else None


def _marks(survey: Survey, labels: set[str], config: LabelOptions, known: set[str]) -> set[str]:
    """The labels that mean that there is none."""
    if config.unlabelled != "auto":
        named = set(map(same_label, (config.unlabelled or "").split(",")))
        return {label for label in labels if same_label(label) in named}
    marks, numbers = marks_of_no_label(labels) - known, {same_label(x): x for x in labels}
    if (minus_one := numbers.get("-1")) is None or known_label("-1", list(known)):
        return marks
    # Beside -2, or with just 0 and 1, it is the low end of a scale.
    is_odd_one = len(numbers) > 3 and numbers.keys() == set(map(str, range(-1, len(numbers) - 1)))
    is_among_words = len(numbers) > 2 and sum(number_in(x) is not None for x in numbers) == 1
    if known or is_among_words or (is_odd_one and "hypothesis" in survey.columns):
        return marks | {minus_one}
    if is_odd_one and not config.regression:
        raise UserError(
            f"{survey.file.name}: the label -1 could be a class, or mark unlabelled rows as in "
            f"Hugging Face datasets. Set classification.unlabelled=none for the first, or =-1 "
            "for the second."
        )
    return marks


def _check_commas(survey: Survey, cells: set[str], has_semicolons: Callable[[], bool]) -> None:
    """In much of the world 1,5 is a score, and in sets such as GoEmotions it is two classes."""
    if not all(map(_NUMBERS.fullmatch, cells)) or not any("," in cell for cell in cells):
        return
    lists = [[(len(x), x) for x in cell.split(",")] for cell in cells]
    are_sets = all(
        x == sorted(set(x)) and not any(n[1:] and n[0] == "0" for _, n in x) for x in lists
    )
    # Spreadsheets that write decimal commas separate with semicolons.
    if are_sets and not has_semicolons():
        raise UserError(
            f"{survey.file.name}: a label such as {min(x for x in cells if ',' in x)!r} could be a "
            f"score with a decimal comma, or a set of classes. Set classification.regression=true "
            "for scores, or classification.multi_label=true for sets."
        )
