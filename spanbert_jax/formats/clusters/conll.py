"""CoNLL: the columns of OntoNotes and LitBank, those of SemEval-2010, and OntoGUM's three."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from spanbert_jax.document import Clusters, Document
from spanbert_jax.formats.clusters.brackets import BracketReader, brackets_by_word
from spanbert_jax.formats.clusters.mentions import clusters_of, genre_in
from spanbert_jax.runtime import text_files
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile

Lines = list[tuple[int, str]]

_BEGIN = re.compile(r"\s*# ?begin document\s*\(?(.*?)\)?;?\s*(?:part\s*(\d+))?\s*", re.IGNORECASE)
_END = re.compile(r"\s*# ?end document", re.IGNORECASE)
_BRACKET = re.compile(r"(\(?)(\w+)(\)?)")
_BRACKETS = re.compile(r"(?:(?:\(\w++\)?+|\w++\))\|?+)++")
_BLANKS = ("", "-", "_")
_COLUMNS_WITH_SPEAKER, _SPEAKER = 12, 9


class _Token(NamedTuple):
    word: str
    speaker: str
    cell: str  # The coreference column.
    before_cell: str


def read(path: InputFile) -> Iterator[Document]:
    lines: Lines = []
    for number, line in text_files.read_lines(path):
        if _BEGIN.fullmatch(line):
            if lines:
                break
            lines = [(number, line)]
        elif lines:
            lines.append((number, line))
            if _END.match(line):
                yield _document(path, lines)
                lines = []
        elif _is_token(line):
            raise UserError(f"{path}, line {number}: outside any document. Add #begin document.")
    if lines:
        raise UserError(
            f"{path}, line {lines[0][0]}: this document never ends. Add #end document, or copy "
            "the file again."
        )


def written(document: Document, clusters: Clusters, number: int) -> str:
    """An unnamed document gets its file's name, so that several can share one file."""
    first, *lines = document.source
    tokens = [_parse(line) for line in lines if _is_token(line)]
    blank = next((token.cell for token in tokens if token.cell in _BLANKS), "-")
    is_narrow = all(len(token.before_cell.split()) == 2 for token in tokens)
    brackets, words = brackets_by_word(clusters), enumerate(tokens)
    output = [first if document.is_named else f"{first.rstrip()} ({document.id})"]
    for line in lines:
        if _is_token(line):
            word, token = next(words)
            line = token.before_cell + ("" if is_narrow else "|").join(brackets.get(word, [blank]))
        output.append(line)
    return "\n".join(output) + "\n"


def _document(path: InputFile, lines: Lines) -> Document:
    begin = _BEGIN.fullmatch(lines[0][1])
    assert begin
    name, part = begin.groups()
    tokens: list[_Token] = []
    said = path.format if path.format in ("conll2012", "semeval2010") else None
    is_semeval = said == "semeval2010" if said else _numbers_its_words_first(lines)
    word_lines, sentence_starts, brackets = [], [0], BracketReader(path)
    for number, line in lines:
        if not line.strip():
            sentence_starts.append(len(tokens))
        elif _is_token(line):
            token = _parse(line, is_semeval)
            if token.cell not in _BLANKS and not _BRACKETS.fullmatch(token.cell):
                raise UserError(
                    f"{path}, line {number}: the last column holds {token.cell[:40]!r}. Write "
                    "brackets such as (3|(5) or 3) there, or - for none."
                )
            for opens, cluster, closes in _BRACKET.findall(token.cell.strip("-_")):
                if opens:
                    brackets.open(cluster, len(tokens), number)
                if closes:
                    brackets.close(cluster, len(tokens) + 1, number)
            tokens.append(token)
            word_lines.append(number)

    location = f"{path}, line {lines[0][0]}"
    return Document(
        id=(name or path.name.partition(".")[0]) + (f" part {int(part)}" if int(part or 0) else ""),
        location=location,
        words=[token.word for token in tokens],
        sentence_starts=sorted(set(sentence_starts) - {len(tokens)}),
        clusters=clusters_of(brackets.mentions(), location),
        speakers=[token.speaker for token in tokens],
        genre=genre_in(name),
        format="CoNLL",
        source=[line for _, line in lines],
        path=str(path),
        word_lines=[*word_lines, lines[-1][0]],
        is_named=bool(name),
    )


def _is_token(line: str) -> bool:
    return bool(line.strip()) and not line.lstrip().startswith("#")


def _numbers_its_words_first(lines: Lines) -> bool:
    """SemEval-2010 starts a line with the word's number, and CoNLL-2012 with a name and a part."""
    cells = [line.split()[:2] for _, line in lines if _is_token(line)]
    return all(x[0].isdecimal() for x in cells) and not all(x[-1].isdecimal() for x in cells)


def _parse(line: str, is_semeval: bool = False) -> _Token:
    bare = line.rstrip()
    cells = [cell.strip() for cell in bare.split("\t")] if "\t" in line else bare.split()
    # LitBank leaves the column empty. After a cell that could be the column, a tab is stray.
    could_be_cell = cells[-1] == "-" or (len(cells) == 3 and cells[-1] == "_")
    if "\t" in line[len(bare) :] and not (could_be_cell or _BRACKETS.fullmatch(cells[-1])):
        bare, cells = f"{bare}\t", [*cells, ""]
    # The word is the fourth column or, of fewer, the last but one.
    word = cells[min(3, len(cells) - 2)] if len(cells) > 1 else ""
    speaker = cells[_SPEAKER] if len(cells) >= _COLUMNS_WITH_SPEAKER else ""
    if is_semeval and len(cells) > 3:
        word, speaker = cells[1], ""
    return _Token(word, speaker, cells[-1], bare.removesuffix(cells[-1]))
