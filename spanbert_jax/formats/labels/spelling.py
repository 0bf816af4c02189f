"""Labels as people write them: in any letter case, as numbers, in lists, or marked as missing."""

import ast
import contextlib
import json
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from spanbert_jax.runtime.errors import UserError

_MARKS_OF_NO_LABEL = ("-", "?", "unlabeled", "unlabelled", "no_consensus", "no consensus")
_MISSING_VALUES = ("NaN", "#N/A", "\\N")  # As pandas, Excel and databases write them.
_MISSING_NUMBERS = ("na", "n/a", "nan", "null")  # Beside other words, each may be a class.
_ITEM = r"'[^']*'|-?[\d.]+"
_NUMPY_LIST = re.compile(rf"\[ *({_ITEM})(\s+({_ITEM}))+ *\]")
_LABEL_STUDIO_CHOICES = re.compile(r"""\{\s*["']choices["']\s*:\s*(\[.*\])\s*\}""", re.DOTALL)
_MAX_PYTHON_LITERAL = 1000  # In characters. Python's parser is not made for hostile input.


def known_label(label: str, labels: Sequence[str]) -> str | None:
    """Return the item of `labels` that equals `label`, ignoring case and a final ".0", or None."""
    if label in labels:
        return label
    return next((known for known in labels if same_label(known) == same_label(label)), None)


def distinct_labels(labels: Iterable[str]) -> list[str]:
    """Return the sorted labels, keeping one of any that differ only in case or a final ".0"."""
    spellings = sorted(set(labels), reverse=True)
    return sorted({same_label(label): label for label in spellings}.values())


def same_label(label: str) -> str:
    """Normalise a label for comparison, ignoring letter case and a spreadsheet's ".0"."""
    plain = unicodedata.normalize("NFKC", label).strip().casefold()
    return plain.removesuffix(".0") if plain[:-2].lstrip("-").isdecimal() else plain


def number_in(text: str) -> float | None:
    """Return the finite number that a text spells, or None. It may have a decimal comma."""
    # In "1,234" the comma could also mark thousands, so that is not read as a number.
    whole, comma, rest = text.partition(",")
    has_decimal_comma = comma and (len(rest) != 3 or whole == "0")
    try:
        number = float(f"{whole}.{rest}" if has_decimal_comma else text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def as_number(text: str, location: str) -> float:
    """Return the number that a text spells, or raise an error that names `location`."""
    if (number := number_in(text)) is None:
        raise UserError(f"{location}: {text!r} is not a plain number. Write a score such as 3.25.")
    return number


def labels_in(cell: str) -> list[str]:
    """Return the labels in a table cell, which holds none, one, or a list such as "['a', 'b']"."""
    if choices := _LABEL_STUDIO_CHOICES.fullmatch(cell):
        cell = choices[1]
    if cell[:1] == "[" and cell[-1] == "]":
        if len(cell) <= _MAX_PYTHON_LITERAL and _NUMPY_LIST.fullmatch(cell):
            return [item.strip("'") for item in re.findall(_ITEM, cell)]
        if isinstance(items := parse_literal(cell), list):
            labels = [as_text(item).strip() for item in items if item is not None]
            with contextlib.suppress(UnicodeError):  # JSON can spell half of a surrogate pair.
                return [label.encode().decode() for label in labels]
    return [cell] if cell else []


def parse_literal(cell: str) -> Any:
    """Return the value that a cell spells in JSON or in Python, or None if it spells none."""
    is_short = len(cell) <= _MAX_PYTHON_LITERAL
    for parse in (json.loads, ast.literal_eval) if is_short else (json.loads,):
        with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(cell)
    return None


def as_text(value: Any) -> str:
    """Return a string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, default=str)


def marks_of_no_label(labels: Collection[str]) -> set[str]:
    """Return those of a file's labels that by custom mean "unlabelled", as SNLI's dash does."""
    marks = {label for label in labels if same_label(label) in _MARKS_OF_NO_LABEL}
    marks |= {label for label in labels if label in _MISSING_VALUES}
    words = {label for label in labels if number_in(label) is None} - marks
    numbers = set(labels) - marks - words
    if len(numbers) > 1 and all(same_label(word) in _MISSING_NUMBERS for word in words):
        marks |= words
    dash_is_a_class = "+" in labels or len(labels) - len(marks) == 1
    return marks - {"-"} if dash_is_a_class else marks


def name_as_words(label: str) -> str:
    """Return a label such as "card_arrival" or "CardArrival" with spaces between its words."""
    return re.sub(r"[_-]+|(?<=[a-z])(?=[A-Z])", " ", label).strip()
