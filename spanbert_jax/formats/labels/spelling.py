"""Labels as people write them: in any letter case, as numbers, in lists, or marked as missing."""

import ast
import contextlib
import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np

from spanbert_jax.runtime.errors import UserError

_MARKS_OF_NO_LABEL = ("-", "?", "unlabeled", "unlabelled", "no_consensus", "no consensus")
_MISSING_VALUES = ("NaN", "#N/A", "\\N")  # Of pandas, Excel and databases.
_MISSING_NUMBERS = ("na", "n/a", "nan", "null")  # Beside words, each may be a class.
_ITEM = r"'[^']*'|-?[\d.]+"
_NUMPY_LIST = re.compile(rf"\[ *({_ITEM})(\s+({_ITEM}))+ *\]")
_CHOICES = re.compile(r"""\{\s*["']choices["']\s*:\s*(\[.*\])\s*\}""", re.DOTALL)  # Label Studio's.
_LONGEST_LIST = 1000  # In characters. Python's parser is not made for hostile input.


def known_label(label: str, labels: Sequence[str]) -> str | None:
    """Allows for letter case, and for a spreadsheet's "1.0"."""
    if label in labels:
        return label
    return next((known for known in labels if same_label(known) == same_label(label)), None)


def distinct_labels(labels: Iterable[str]) -> list[str]:
    """In order, and each in one of its spellings."""
    spellings = sorted(set(labels), reverse=True)
    return sorted({same_label(label): label for label in spellings}.values())


def same_label(label: str) -> str:
    plain = unicodedata.normalize("NFKC", label).strip().casefold()
    return plain.removesuffix(".0") if plain[:-2].lstrip("-").isdecimal() else plain


def number_in(text: str) -> float | None:
    try:
        # "1,234" could be a decimal comma or a thousands mark, unless it cannot be the latter.
        whole, comma, rest = text.partition(",")
        number = float(f"{whole}.{rest}" if comma and (len(rest) != 3 or whole == "0") else text)
    except ValueError:
        return None
    return number if np.isfinite(number) else None


def as_number(text: str, location: str) -> float:
    if (number := number_in(text)) is None:
        raise UserError(f"{location}: {text!r} is not a plain number. Write a score such as 3.25.")
    return number


def labels_in(cell: str) -> list[str]:
    """A cell holds one label, or a list as JSON, pandas, NumPy or Label Studio write it."""
    if choices := _CHOICES.fullmatch(cell):
        cell = choices[1]
    if cell[:1] == "[" and cell[-1] == "]":
        is_short = len(cell) <= _LONGEST_LIST
        if is_short and _NUMPY_LIST.fullmatch(cell):
            return [item.strip("'") for item in re.findall(_ITEM, cell)]
        for parse in (json.loads, ast.literal_eval)[: 1 + is_short]:
            with contextlib.suppress(
                ValueError, SyntaxError, TypeError, RecursionError, MemoryError
            ):
                if isinstance(items := parse(cell), list):
                    labels = [as_text(item).strip() for item in items if item is not None]
                    return [label.encode().decode() for label in labels]  # No half surrogate.
    return [cell] if cell else []


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str)


def marks_of_no_label(labels: Collection[str]) -> set[str]:
    """Those among a file's labels that by custom mean "nobody knows", as SNLI's dash does."""
    marks = {label for label in labels if same_label(label) in _MARKS_OF_NO_LABEL}
    marks |= {label for label in labels if label in _MISSING_VALUES}
    words = {label for label in labels if number_in(label) is None} - marks
    if all(same_label(x) in _MISSING_NUMBERS for x in words) and len({*labels} - marks - words) > 1:
        marks |= words
    is_a_sign = "+" in labels or len(labels) - len(marks) == 1  # Then a dash is the other class.
    return marks - {"-"} if is_a_sign else marks
