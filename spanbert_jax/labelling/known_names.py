"""Pre-annotates texts before there is a model, from known names or from the names of classes."""

import collections
import os
import re

from spanbert_jax.data import tables
from spanbert_jax.document import Document, Span
from spanbert_jax.runtime import storage, text_files
from spanbert_jax.runtime.errors import UserError

# A character counts as a word in the scripts of China and Japan, which have no spaces.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\u3040-\u30ff\u3400-\u9fff]+|\S")
_NAME_HEADERS = {"term", "name", "text", "entity", "pattern", "phrase"}
_TYPE_HEADERS = {"type", "label", "category", "tag"}

Words = tuple[str, ...]


class Terms:
    """Known names with their entity types, from a table with those two columns.

    A name in capitals, such as "WHO", matches only capitals. Any other matches in any case.

    Attributes:
      types: The distinct entity types.
    """

    def __init__(self, name: str) -> None:
        """Read the table in the file `name`, which may have a header."""
        path = storage.source_path(name)
        rows = list(tables.read_rows(path))
        if len(rows[0][1]) != 2:
            raise UserError(
                f"{path}, line {rows[0][0]}: --terms needs two columns, a name and its type, as in "
                "'aspirin,Chemical'. Remove any other columns, and any title."
            )
        first, second = (cell.strip().lower() for cell in rows[0][1])
        is_reversed = first in _TYPE_HEADERS and second in _NAME_HEADERS
        if is_reversed or (first in _NAME_HEADERS and second in _TYPE_HEADERS):
            del rows[0]
        self._type_of: dict[Words, str] = {}
        for line, cells in rows:
            term, label = (cell.strip() for cell in (cells[::-1] if is_reversed else cells))
            words = tuple(_WORD.findall(term if term.isupper() else term.casefold()))
            if not words or not label:
                raise UserError(f"{path}, line {line}: a name or its type is missing. Add it.")
            if self._type_of.setdefault(words, label) != label:
                raise UserError(
                    f"{path}, line {line}: {term!r} already has the type {self._type_of[words]}. "
                    "Keep one of its types."
                )
        if not self._type_of:
            raise UserError(f"{path} has no names. Add a row for each, with its type.")
        self.types = sorted(set(self._type_of.values()))
        self._longest: dict[str, int] = collections.defaultdict(int)
        for words in self._type_of:
            self._longest[words[0].casefold()] = max(self._longest[words[0].casefold()], len(words))

    def annotate(self, document: Document) -> Document:
        """Return the document with an entity for each known name. The longest name wins."""
        matches = list(_WORD.finditer(document.text))
        written = tuple(match[0] for match in matches)
        folded = tuple(word.casefold() for word in written)
        spans, first = [], 0
        while first < len(matches):
            length = min(self._longest.get(folded[first], 0), len(matches) - first)
            for stop in range(first + length, first, -1):
                label = self._type_of.get(written[first:stop]) or self._type_of.get(
                    folded[first:stop]
                )
                if label:
                    spans.append(Span(matches[first].start(), matches[stop - 1].end(), label))
                    first = stop - 1
                    break
            first += 1
        return document.replace(spans=tuple(spans))


def read_class_names(value: str) -> list[str]:
    """Return the classes that `--labels` gives, between commas or on the lines of a file."""
    if os.path.isfile(value) or storage.is_remote(value):
        names = [line for _, line in text_files.read_lines(storage.as_path(value))]
    else:
        names = value.split(",")
    classes = list(dict.fromkeys(filter(None, map(str.strip, names))))
    if len(classes) < 2:
        raise UserError(
            f"--labels needs at least two classes, but {value!r} is no file with two lines and no "
            "list such as spam,ham. Correct it."
        )
    return classes
