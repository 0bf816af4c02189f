"""Finds the documents in plain text."""

import itertools
import re
import statistics
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from spanbert_jax.config.schema import DocumentBreak

_PASSAGE_CHARACTERS = 2**12
_SAMPLE_CHARACTERS = 2**16
_WIDEST_WRAP = 132

WIKI_TAG = re.compile(r'(<doc id="[^\n]*>|</doc>) *(\n|$)')

_WIKITEXT_TITLE = re.compile(r" ?= [^=].* = ?\n?$")
_CLOSERS = r"""["'”’)\]」』）]*"""
_ENDS_SENTENCE = re.compile(rf"[.!?…。！？] ?{_CLOSERS}$")
_ENDS_INNER_SENTENCE = re.compile(rf"[a-z]{{3}} ?[.!?]{_CLOSERS} +\w|[。！？]{_CLOSERS}\w")

# Whether a line starts a document, given the line and whether a blank one came before it.
_STARTS_DOCUMENT: dict[DocumentBreak, Callable[[str, bool], bool]] = {
    "file": lambda line, after_blank: False,
    "line": lambda line, after_blank: True,
    "blank_line": lambda line, after_blank: after_blank,
    "wikitext": lambda line, after_blank: after_blank and bool(_WIKITEXT_TITLE.match(line)),
}


Phrases = list[tuple[int, int]]  # `[start, end)` in characters.


class Passage(NamedTuple):
    """A document of any size travels as a run of passages of bounded size."""

    text: str
    starts_document: bool
    phrases: Phrases | None = None  # Where the corpus itself marks them.


def split_documents(fragments: Iterable[str], document_break: DocumentBreak) -> Iterator[Passage]:
    """`fragments` are lines, or parts of lines, as `read_fragments` gives them."""
    starts_document = _STARTS_DOCUMENT[document_break]
    held: list[str] = []
    size, is_first, after_blank, inside_line = 0, True, False, False
    for fragment in fragments:
        if fragment.isspace():
            after_blank |= not inside_line and fragment[-1] == "\n"
            inside_line &= fragment[-1] != "\n"
            continue
        opens = not inside_line and starts_document(fragment, after_blank)
        if held and (opens or size >= _PASSAGE_CHARACTERS):
            yield Passage("".join(held), is_first)
            held, size, is_first = [], 0, opens
        held.append(fragment)
        size += len(fragment)
        after_blank, inside_line = False, fragment[-1] != "\n"
    if held:
        yield Passage("".join(held), is_first)


def wiki_documents(fragments: Iterable[str]) -> Iterator[Passage]:
    """WikiExtractor puts each article between a `<doc ...>` line and a `</doc>` line."""
    for is_tag, article in itertools.groupby(fragments, lambda line: bool(WIKI_TAG.match(line))):
        if not is_tag:
            yield from split_documents(article, "file")


def detect_document_break(fragments: Iterable[str]) -> tuple[DocumentBreak, str]:
    """Judges a file by its beginning. Returns the choice and the reason for it."""
    lines = [line.strip() for line in _beginning(fragments).strip().split("\n")]
    filled = [line for line in lines if line]
    if _WIKITEXT_TITLE.match(lines[0]):
        return "wikitext", "articles start at ` = Title = `"
    if _is_hard_wrapped(lines):
        return "file", "hard-wrapped text"
    if len(filled) < len(lines):
        return "blank_line", "blank lines between passages"
    if sum(bool(_ENDS_INNER_SENTENCE.search(line)) for line in filled) > len(filled) / 2:
        return "line", "a passage on each line"
    # The first document may be longer than the sample, so blank lines may still come.
    return "blank_line", "a sentence on each line"


def _beginning(fragments: Iterable[str]) -> str:
    sample, size = [], 0
    for fragment in fragments:
        sample.append(fragment)
        size += len(fragment)
        if size >= _SAMPLE_CHARACTERS:
            break
    return "".join(sample)


def _is_hard_wrapped(lines: list[str]) -> bool:
    """Wrapped lines break off in mid-sentence, and all at about the same column."""
    continued = [line for line, following in itertools.pairwise(lines) if line and following]
    widths = sorted(len(line) for line in continued if not _ENDS_SENTENCE.search(line))
    if len(widths) <= len(continued) / 2:
        return False
    column = widths[int(0.9 * len(widths))]
    # The upper quartile, since a table of contents or verse may fill much of the sample.
    upper_half = widths[len(widths) // 2 :]
    return column <= _WIDEST_WRAP and statistics.median(upper_half) >= 0.9 * column
