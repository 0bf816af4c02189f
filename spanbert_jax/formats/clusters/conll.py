"""CoNLL-2012: the columns of OntoNotes and LitBank, those of SemEval-2010, and OntoGUM's three."""

import dataclasses
import re
from collections.abc import Iterator
from typing import NamedTuple

from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.base import Format, Kind, Parsed, Source
from spanbert_jax.formats.clusters.brackets import BracketReader, brackets_by_word
from spanbert_jax.formats.clusters.mentions import (
    clusters_in_words,
    clusters_of,
    document_of_words,
    genre_in,
)
from spanbert_jax.runtime import text_files
from spanbert_jax.runtime.errors import UserError

Lines = list[tuple[int, str]]  # Each line after its number.

_BEGIN = re.compile(r"\s*# ?begin document\s*\(?(.*?)\)?;?\s*(?:part\s*(\d+))?\s*", re.IGNORECASE)
_END = re.compile(r"\s*# ?end document", re.IGNORECASE)
_BRACKET = re.compile(r"(\(?)(\w+)(\)?)")
_BRACKETS = re.compile(r"(?:(?:\(\w++\)?+|\w++\))\|?+)++")
_BLANKS = ("", "-", "_")
_MIN_COLUMNS_WITH_SPEAKER = 12
_SPEAKER_COLUMN = 9


class _Token(NamedTuple):
    word: str
    speaker: str
    cell: str  # The coreference column.
    before_cell: str  # The line up to that column.


def read(source: Source) -> Parsed:
    """Read a CoNLL-2012 coreference file, with a document for each `#begin document`."""
    documents, lines_by_location, word_lines = [], {}, {}
    for lines in _split_documents(source):
        document, numbers = _document(source, lines)
        documents.append(document)
        lines_by_location[document.location], word_lines[document.location] = lines, numbers

    def rewrite(predicted: Documents) -> str:
        """Return the input's CoNLL-2012 text, with the predicted clusters in the last column."""
        return "".join(_with_clusters(lines_by_location[doc.location], doc) for doc in predicted)

    has_ids = all(_header(lines)[0] for lines in lines_by_location.values())
    return Parsed(documents, rewrite, word_lines=word_lines, has_ids=has_ids)


def _split_documents(source: Source) -> Iterator[Lines]:
    """Yield the numbered lines of each document, from `#begin document` to `#end document`."""
    lines: Lines = []
    for number, line in text_files.read_lines(source.file):
        if _BEGIN.fullmatch(line):
            if lines:
                break
            lines = [(number, line)]
        elif lines:
            lines.append((number, line))
            if _END.match(line):
                yield lines
                lines = []
        elif _is_token(line):
            raise UserError(
                f"{source.name}, line {number}: this word is outside any document. Add a line "
                "with #begin document before it."
            )
    if lines:
        raise UserError(
            f"{source.name}, line {lines[0][0]}: this document never ends. Add #end document, or "
            "copy the file again."
        )


def _header(lines: Lines) -> tuple[str, int]:
    """Return the name and the part number in a CoNLL-2012 document's `#begin document` line."""
    match = _BEGIN.fullmatch(lines[0][1])
    assert match
    return match[1], int((match[2] or "0")[:18])


def _document(source: Source, lines: Lines) -> tuple[Document, list[int]]:
    """Parse a CoNLL-2012 document, and return it with the line numbers of its words and end."""
    if source.file.format in (ONTONOTES_LAYOUT.name, SEMEVAL_LAYOUT.name):
        is_semeval = source.file.format == SEMEVAL_LAYOUT.name
    else:
        is_semeval = _numbers_its_words_first(lines)
    tokens: list[_Token] = []
    word_lines, sentence_starts, brackets = [], [0], BracketReader(source.name)
    for number, line in lines:
        if not line.strip():
            sentence_starts.append(len(tokens))
        elif _is_token(line):
            token = _parse_line(line, is_semeval)
            if token.cell not in _BLANKS and not _BRACKETS.fullmatch(token.cell):
                raise UserError(
                    f"{source.name}, line {number}: the last column holds {token.cell[:40]!r}. "
                    "Write brackets such as (3|(5) or 3) there, or - for no mention."
                )
            for opens, cluster, closes in _BRACKET.findall(token.cell.strip("-_")):
                if opens:
                    brackets.open(cluster, len(tokens), number)
                if closes:
                    brackets.close(cluster, len(tokens) + 1, number)
            tokens.append(token)
            word_lines.append(number)

    location, (name, part) = f"{source.name}, line {lines[0][0]}", _header(lines)
    document = document_of_words(
        (name or source.file.name.partition(".")[0]) + (f" part {part}" if part else ""),
        location,
        [token.word for token in tokens],
        sentence_starts,
        clusters_of(brackets.mentions(), location),
        speakers=[token.speaker for token in tokens],
        genre=genre_in(name),
    )
    return document, [*word_lines, lines[-1][0]]


def _with_clusters(lines: Lines, document: Document) -> str:
    """Return CoNLL-2012 `lines` as text, with the clusters of `document` in the last column."""
    first, *others = (line for _, line in lines)
    tokens = [_parse_line(line) for line in others if _is_token(line)]
    blank = next((token.cell for token in tokens if token.cell in _BLANKS), "-")
    has_three_columns = all(len(token.before_cell.split()) == 2 for token in tokens)
    separator = "" if has_three_columns else "|"
    brackets, numbered_tokens = brackets_by_word(clusters_in_words(document)), enumerate(tokens)
    # An unnamed document gets its file's name, so that several can share one file.
    output = [first if _header(lines)[0] else f"{first.rstrip()} ({document.id})"]
    for line in others:
        if _is_token(line):
            word, token = next(numbered_tokens)
            line = token.before_cell + separator.join(brackets.get(word, [blank]))
        output.append(line)
    return "\n".join(output) + "\n"


def _is_token(line: str) -> bool:
    """Return whether a CoNLL line holds a word, rather than being blank or a comment."""
    return bool(line.strip()) and not line.lstrip().startswith("#")


def _numbers_its_words_first(lines: Lines) -> bool:
    """Return whether CoNLL rows begin with a word number, as in SemEval-2010 but not OntoNotes."""
    rows = [line.split()[:2] for _, line in lines if _is_token(line)]
    return all(row[0].isdecimal() for row in rows) and not all(row[-1].isdecimal() for row in rows)


def _parse_line(line: str, is_semeval: bool = False) -> _Token:
    """Extract the word, the speaker and the coreference cell from a row of CoNLL-2012.

    With `is_semeval`, the row has SemEval-2010's columns, in which the word comes second.
    """
    stripped = line.rstrip()
    cells = [cell.strip() for cell in stripped.split("\t")] if "\t" in line else stripped.split()
    # LitBank leaves the last column empty. After a cell that could be that column, a tab is stray.
    could_be_cell = cells[-1] == "-" or (len(cells) == 3 and cells[-1] == "_")
    if "\t" in line[len(stripped) :] and not (could_be_cell or _BRACKETS.fullmatch(cells[-1])):
        stripped, cells = f"{stripped}\t", [*cells, ""]
    # The word is in the fourth column or, if there are fewer than five, in the last but one.
    word = cells[min(3, len(cells) - 2)] if len(cells) > 1 else ""
    speaker = cells[_SPEAKER_COLUMN] if len(cells) >= _MIN_COLUMNS_WITH_SPEAKER else ""
    if is_semeval and len(cells) > 3:
        word, speaker = cells[1], ""
    return _Token(word, speaker, cells[-1], stripped.removesuffix(cells[-1]))


FORMAT = Format(
    "conll",
    "CoNLL",
    Kind.CLUSTERS,
    matches=lambda source: source.match(r"(?i)\s*(#[^\n]*\n\s*)*?# ?begin document"),
    read=read,
    is_distinctive=True,
)
# The user may name the layout of the columns, for a file in which it cannot be recognised.
ONTONOTES_LAYOUT = dataclasses.replace(FORMAT, name="conll2012")
SEMEVAL_LAYOUT = dataclasses.replace(FORMAT, name="semeval2010")
