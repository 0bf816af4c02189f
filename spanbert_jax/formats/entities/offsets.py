"""Checks a file's character offsets against its texts, and finds out how its tool counted them.

A browser counts an emoji as two characters, and some tools count a CRLF as one.
"""

import itertools
import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

from spanbert_jax.config.formats import TagOptions
from spanbert_jax.document import Coverage, Document, Span
from spanbert_jax.formats.entities.spans import Link, checked_span, resolve_relations
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.words import UNSPACED

_ASTRAL = re.compile("[\U00010000-\U0010ffff]")
_MIN_SPANS_TO_JUDGE = 3  # Fewer spans could all lie inside words on purpose.


class RawSpan(NamedTuple):
    """A span as a file gives it, before its offsets have been checked."""

    start: int
    end: int
    label: str
    text: str | None = None  # The text that the file says the span covers.
    key: Hashable = None  # The name by which relations refer to it.
    is_rejected: bool = False  # Whether an annotator said that it is not an entity of this type.


class RawDocument(NamedTuple):
    """A document with the annotations that are still to be placed in it."""

    document: Document
    spans: list[RawSpan] | None  # None if the document is unlabelled.
    links: Sequence[Link] = ()


class Counting(NamedTuple):
    """A way of counting the characters of a text."""

    astral: int = 1  # The width of a character that needs more than 16 bits, such as an emoji.
    line_end: int | None = None  # The width of a line end. None counts its actual characters.

    def __str__(self) -> str:
        """Describe how this counting differs from Python's, as in "a CRLF as one character"."""
        ways = {
            "an emoji as two characters (UTF-16)": self.astral == 2,
            "a CRLF as one character": self.line_end == 1,
            "a line end as two characters (CRLF)": self.line_end == 2,
        }
        return " and ".join(way for way, applies in ways.items() if applies)

    def to_characters(self, text: str, spans: list[RawSpan]) -> list[RawSpan]:
        """Convert span offsets from this way of counting, such as UTF-16, to Python's indices.

        An offset that falls within a character becomes -1.
        """
        if not spans or self == Counting() or not ("\n" in text or _ASTRAL.search(text)):
            return spans
        widths = [self.astral if ord(character) > 0xFFFF else 1 for character in text]
        if self.line_end:
            for match in re.finditer(r"\r?\n", text):
                widths[match.start() : match.end()] = [self.line_end, 0][: len(match[0])]
        indices = dict(zip(itertools.accumulate(widths, initial=0), itertools.count()))
        return [
            span._replace(start=indices.get(span.start, -1), end=indices.get(span.end, -1))
            for span in spans
        ]


_COUNTINGS = [Counting(astral, line_end) for line_end in (None, 1, 2) for astral in (1, 2)]


def place_spans(raw_documents: Sequence[RawDocument], options: TagOptions) -> list[Document]:
    """Check the span offsets of a file's documents, and return the documents with their spans.

    Offsets that count UTF-16 units, or count line ends differently, are corrected.

    It takes all of a file's documents at once, because one tool has counted them all in one way.
    """
    counting, misplaced = Counting(), _misplaced_spans(raw_documents, Counting())
    if misplaced and options.offsets == "auto":
        alternatives = {way: _misplaced_spans(raw_documents, way) for way in _COUNTINGS[1:]}
        best = min(alternatives, key=lambda way: len(alternatives[way]))
        if 2 * len(alternatives[best]) < len(misplaced):
            log.warning(
                f"{misplaced[0][0].location}: the offsets count {best}, so they were corrected."
            )
            counting, misplaced = best, alternatives[best]
    documents = [_annotate(raw_document, counting) for raw_document in raw_documents]
    # A selection by mouse often includes a space, so only edges inside words count here.
    shifted = [
        (document, span)
        for document, span in misplaced
        if _cuts_a_word(document.text, span) and not span.text
    ]
    total = sum(len(raw_document.spans or ()) for raw_document in raw_documents)
    if options.offsets == "auto" and total >= _MIN_SPANS_TO_JUDGE and 2 * len(shifted) > total:
        document, span = shifted[0]
        raise UserError(
            f"{document.location}: {len(shifted):,} of the file's {total:,} spans have an edge "
            f"inside a word, such as {document.text[span.start : span.end][:60]!r}. Offsets must "
            "count characters from 0, with an exclusive end. Correct them or, if that is what you "
            "marked, set entities.offsets=characters."
        )
    return documents


def fits(text: str, span: RawSpan) -> bool:
    """Return whether a span's offsets select its stated `text` or, if it has none, whole words."""
    if not 0 <= span.start < span.end <= len(text):
        return False
    covered = text[span.start : span.end]
    if span.text:
        starts_alike = span.text[0].isspace() == covered[0].isspace()
        return starts_alike and span.text.split() == covered.split()
    return covered == covered.strip() and not _cuts_a_word(text, span)


def _misplaced_spans(
    raw_documents: Sequence[RawDocument], counting: Counting
) -> list[tuple[Document, RawSpan]]:
    """Return the spans whose offsets miss their stated text or cut words, with their documents.

    The offsets are interpreted as `counting` says, for example as UTF-16 units.
    """
    return [
        (document, span)
        for document, spans, _ in raw_documents
        for span in counting.to_characters(document.text, spans or [])
        if not fits(document.text, span)
    ]


def _cuts_a_word(text: str, span: RawSpan) -> bool:
    """Return whether a span begins or ends inside a word, in a script that has spaces."""
    for edge in (span.start, span.end):
        neighbours = text[edge - 1 : edge + 1]
        if 0 < edge < len(text) and neighbours.isalnum() and not UNSPACED.search(neighbours):
            return True
    return False


def _annotate(raw_document: RawDocument, counting: Counting) -> Document:
    """Return a document with its entities and relations attached, after checking their offsets.

    `counting` says how the file counted characters, for example as UTF-16 units.
    """
    document, raw_spans, links = raw_document
    if raw_spans is None:
        return document
    text, location = document.text, document.location
    spans, rejected = [], []
    by_key: dict[Hashable, Span] = {}
    for start, end, label, named_text, key, is_rejected in counting.to_characters(text, raw_spans):
        if named_text is not None and named_text.split() != text[start:end].split():
            raise UserError(
                f"{location}: the offsets {start}-{end} give {text[start:end][:60]!r}, not "
                f"{named_text[:60]!r}. Correct them, or restore the text that was annotated."
            )
        span = checked_span(text, start, end, label, location)
        if is_rejected:
            rejected.append(span)
        else:
            spans.append(span)
            by_key.setdefault(key, span)
    if rejected:
        coverage = document.coverage or Coverage()
        document = document.replace(coverage=coverage._replace(rejected=tuple(rejected)))
    return document.replace(
        spans=tuple(spans), relations=resolve_relations(links, by_key, location)
    )
