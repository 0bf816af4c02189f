"""Checks a file's character offsets against its texts, and finds out how its tool counted them.

A browser counts an emoji as two characters, and some tools count a CRLF as one.
"""

import itertools
import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from spanbert_jax.config.formats import TagOptions
from spanbert_jax.document import Document, Span
from spanbert_jax.formats.entities.spans import checked_span, linked
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.words import UNSPACED

_ASTRAL = re.compile("[\U00010000-\U0010ffff]")
_LEAST_TO_JUDGE = 3  # Fewer spans could all lie inside words on purpose.


class Mark(NamedTuple):
    """A span as a file gives it."""

    start: int
    end: int
    label: str
    text: str | None = None  # What the file says that it covers.
    key: Hashable = None  # By which relations name it.


class Marked(NamedTuple):
    document: Document
    marks: list[Mark] | None  # None if it is unlabelled.
    links: Sequence[tuple[Hashable, Hashable, str]] = ()  # Two keys, and the relation's label.


class Counting(NamedTuple):
    astral: int = 1  # What a character beyond 16 bits counts for.
    line_end: int | None = None  # What a line end counts for. None counts its characters.

    def __str__(self) -> str:
        ways = {
            "an emoji as two characters (UTF-16)": self.astral == 2,
            "a CRLF as one character": self.line_end == 1,
            "a line end as two characters (CRLF)": self.line_end == 2,
        }
        return " and ".join(way for way, applies in ways.items() if applies)

    def recounted(self, text: str, marks: list[Mark]) -> list[Mark]:
        if not marks or self == Counting() or not ("\n" in text or _ASTRAL.search(text)):
            return marks
        widths = [self.astral if ord(character) > 0xFFFF else 1 for character in text]
        for found in re.finditer(r"\r?\n", text) if self.line_end else ():
            widths[found.start() : found.end()] = [self.line_end or 1, 0][: len(found[0])]
        places = list(itertools.accumulate(widths, initial=0))
        index = dict(zip(places, itertools.count()))
        return [x._replace(start=index.get(x.start, -1), end=index.get(x.end, -1)) for x in marks]


_COUNTINGS = [Counting(astral, line_end) for line_end in (None, 1, 2) for astral in (1, 2)]


def placed(entries: Sequence[Marked], options: TagOptions) -> list[Document]:
    """Takes all of a file's documents, since one tool has counted them all in one way."""
    counting, misplaced = Counting(), _misplaced(entries, Counting())
    if misplaced and options.offsets == "auto":
        others = {way: _misplaced(entries, way) for way in _COUNTINGS[1:]}
        best = min(others, key=lambda way: len(others[way]))
        if 2 * len(others[best]) < len(misplaced):
            log.warning(f"{misplaced[0][0].location}: the offsets count {best}. Reading them so.")
            counting, misplaced = best, others[best]
    documents = [_document(entry, counting) for entry in entries]
    # A selection by mouse often takes a space along, so only edges inside words count here.
    shifted = [(x, mark) for x, mark in misplaced if _cuts_a_word(x.text, mark) and not mark.text]
    total = sum(len(entry.marks or ()) for entry in entries)
    if options.offsets == "auto" and total >= _LEAST_TO_JUDGE and 2 * len(shifted) > total:
        document, mark = shifted[0]
        raise UserError(
            f"{document.location}: {len(shifted):,} of the file's {total:,} spans have an edge "
            f"inside a word, such as {document.text[mark.start : mark.end][:60]!r}. Offsets count "
            "characters from 0, and the end is left out. Correct them or, if that is what you "
            "marked, set entities.offsets=characters."
        )
    return documents


def fit_exactly(entries: Sequence[Marked]) -> bool:
    return not _misplaced(entries, Counting())


def _misplaced(entries: Sequence[Marked], counting: Counting) -> list[tuple[Document, Mark]]:
    return [
        (document, mark)
        for document, marks, _ in entries
        for mark in counting.recounted(document.text, marks or [])
        if not _fits(document.text, mark)
    ]


def _fits(text: str, mark: Mark) -> bool:
    if not 0 <= mark.start < mark.end <= len(text):
        return False
    covered = text[mark.start : mark.end]
    if mark.text:
        return (
            mark.text.split() == covered.split() and mark.text[:1].isspace() == covered[0].isspace()
        )
    return covered == covered.strip() and not _cuts_a_word(text, mark)


def _cuts_a_word(text: str, mark: Mark) -> bool:
    pairs = (text[edge - 1 : edge + 1] for edge in mark[:2] if 0 < edge < len(text))
    return any(pair.isalnum() and not UNSPACED.search(pair) for pair in pairs)


def _document(entry: Marked, counting: Counting) -> Document:
    document, marks, links = entry
    if marks is None:
        return document
    text, location, spans = document.text, document.location, []
    by_key: dict[Hashable, Span] = {}
    for start, end, label, named, key in counting.recounted(text, marks):
        if named is not None and named.split() != text[start:end].split():
            raise UserError(
                f"{location}: the offsets {start}-{end} give {text[start:end][:60]!r}, not "
                f"{named[:60]!r}. Correct them, or restore the text that was annotated."
            )
        spans.append(checked_span(text, start, end, label, location))
        by_key.setdefault(key, spans[-1])
    return document.replace(spans=tuple(spans), relations=linked(links, by_key, location))
