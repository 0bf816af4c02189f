"""Finds the documents in plain text."""

import itertools
import re
import statistics
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from spanbert_jax.config.schema import DocumentBreak

_PASSAGE_CHARACTERS = 2**12
_SAMPLE_CHARACTERS = 2**16
_MAX_WRAP_COLUMN = 132

WIKI_TAG = re.compile(r'(<doc id="[^\n]*>|</doc>) *(\n|$)')

_WIKITEXT_TITLE = re.compile(r" ?= [^=].* = ?\n?$")
_CLOSING_MARKS = r"""["'”’)\]」』）]*"""
_ENDS_SENTENCE = re.compile(rf"[.!?…。！？] ?{_CLOSING_MARKS}$")
_ENDS_INNER_SENTENCE = re.compile(
    rf"[a-z]{{3}} ?[.!?]{_CLOSING_MARKS} +\w|[。！？]{_CLOSING_MARKS}\w"
)

# Whether a line starts a document, given the line and whether a blank one came before it.
_STARTS_DOCUMENT: dict[DocumentBreak, Callable[[str, bool], bool]] = {
    "file": lambda line, after_blank: False,
    "line": lambda line, after_blank: True,
    "blank_line": lambda line, after_blank: after_blank,
    "wikitext": lambda line, after_blank: after_blank and bool(_WIKITEXT_TITLE.match(line)),
}


Phrases = list[tuple[int, int]]  # Character offsets, with the end excluded.


class Passage(NamedTuple):
    """A part of a document, of bounded size. A long document is a run of passages."""

    text: str
    starts_document: bool
    phrases: Phrases | None = None  # None unless the corpus itself marks phrases.


def split_documents(fragments: Iterable[str], document_break: DocumentBreak) -> Iterator[Passage]:
    """Group lines into passages of a few thousand characters, marking each document's first.

    Args:
        fragments: Lines or parts of lines, as `text_files.read_fragments` yields them.
        document_break: The rule that says where a new document starts.
    """
    starts_document = _STARTS_DOCUMENT[document_break]
    pending: list[str] = []
    size = 0
    is_first = True
    after_blank = inside_line = False
    for fragment in fragments:
        if fragment.isspace():
            if fragment.endswith("\n"):
                after_blank = after_blank or not inside_line
                inside_line = False
            continue
        opens_document = not inside_line and starts_document(fragment, after_blank)
        if pending and (opens_document or size >= _PASSAGE_CHARACTERS):
            yield Passage("".join(pending), is_first)
            pending, size, is_first = [], 0, opens_document
        pending.append(fragment)
        size += len(fragment)
        after_blank = False
        inside_line = not fragment.endswith("\n")
    if pending:
        yield Passage("".join(pending), is_first)


def split_wiki_articles(fragments: Iterable[str]) -> Iterator[Passage]:
    """Split the lines of WikiExtractor's output into articles, without the `<doc>` tag lines.

    Each article is yielded as passages of bounded size, the first marked as starting a document.
    """
    for is_tag, article in itertools.groupby(fragments, lambda line: bool(WIKI_TAG.match(line))):
        if not is_tag:
            yield from split_documents(article, "file")


def detect_document_break(fragments: Iterable[str]) -> tuple[DocumentBreak, str]:
    """Guess from a file's first lines how its documents are separated.

    Return the rule ("wikitext", "file", "blank_line" or "line") and the reason, worded for the
    user.
    """
    lines = [line.strip() for line in _sample_text(fragments).strip().split("\n")]
    text_lines = [line for line in lines if line]
    if _WIKITEXT_TITLE.match(lines[0]):
        return "wikitext", "the text starts with ` = Title = `"
    if _is_hard_wrapped(lines):
        return "file", "the text is hard-wrapped"
    if len(text_lines) < len(lines):
        return "blank_line", "there are blank lines between passages"
    if sum(bool(_ENDS_INNER_SENTENCE.search(line)) for line in text_lines) > len(text_lines) / 2:
        return "line", "most lines hold several sentences"
    # The first document may be longer than the sample, so blank lines may still come.
    return "blank_line", "the text has a sentence on each line"


def _sample_text(fragments: Iterable[str]) -> str:
    """Join a file's first lines into a sample of about `_SAMPLE_CHARACTERS` characters."""
    sample, size = [], 0
    for fragment in fragments:
        sample.append(fragment)
        size += len(fragment)
        if size >= _SAMPLE_CHARACTERS:
            break
    return "".join(sample)


def _is_hard_wrapped(lines: list[str]) -> bool:
    """Return whether most lines break off in mid-sentence, and at about the same column."""
    continued = [line for line, following in itertools.pairwise(lines) if line and following]
    widths = sorted(len(line) for line in continued if not _ENDS_SENTENCE.search(line))
    if len(widths) <= len(continued) / 2:
        return False
    column = widths[int(0.9 * len(widths))]
    # Use the upper quartile, since a table of contents or verse may fill much of the sample.
    upper_half = widths[len(widths) // 2 :]
    return column <= _MAX_WRAP_COLUMN and statistics.median(upper_half) >= 0.9 * column
