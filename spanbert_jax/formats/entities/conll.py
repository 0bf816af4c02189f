"""A word on each line, with one column of tags or, for nested entities, several."""

import collections
import csv
import dataclasses
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from spanbert_jax.config.formats import TagOptions
from spanbert_jax.data import tables
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.entities.spans import in_layers, running_text
from spanbert_jax.formats.entities.tags import TAG, TagReader, tags_for, unknown_tag
from spanbert_jax.runtime import text_files
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile

_DOCUMENT_START = "-DOCSTART-"
_CLEAR_TAG = re.compile(r"[Oo]|[BIESLUMbi][-_].+")
# Separators whose cells may be quoted. The last is for a TSV with every cell in quotes, as R's are.
_QUOTING = (",", ";", "|", '\t"')
_SURVEYED_ROWS = 5000
_CHUNKED_SHARE = 0.7
_LEAST_SECTIONS = 10  # With fewer, whole ones could not make up a tenth for validation.
_HEADERS = ("word", "words", "token", "tokens", "form", "text")


@dataclasses.dataclass
class Layout:
    """Of a whole file. Columns count from 0."""

    separator: str
    width: int
    word: int
    tags: list[int]
    lines: list[str]
    may_grow: bool  # Whether predictions may take further columns.
    sentence: int | None = None  # The column that numbers the sentences, if there is one.
    marks_starts: bool = False  # Whether only a sentence's first row has that number.
    scheme: str = "BIIB"


class Sentence(NamedTuple):
    layout: Layout
    lines: list[int]  # The index of each word's.


def has_tags(beginning: str) -> bool:
    sample = _sample(beginning.split("\n", 200)[:200])
    if len(sample) < 2 or (separator := _separator_before_tags(sample)) is None:
        return False
    # A bare I or B is a tag too, but lines of prose begin with "I".
    clear = (any(_CLEAR_TAG.fullmatch(x) for x in _cells(line, separator)) for line in sample)
    return 3 * sum(clear) > len(sample)


def has_bare_tags(beginning: str) -> bool:
    return bool(_separator_before_tags(_sample(beginning.split("\n", 200)[:200]), bare=True))


def read(file: InputFile, config: TagOptions, needs_labels: bool) -> Iterator[Document]:
    lines, name = [line for _, line in text_files.read_lines(file)], str(file)
    if not (sample := _sample(lines)):
        return
    layout, reader = _layout_of(name, lines, sample, config), TagReader()
    has_sections = sum(x.startswith(_DOCUMENT_START) for x in lines) >= _LEAST_SECTIONS
    for number, (section, rows) in enumerate(_sentences(layout, name)):
        at = [f"{name}, line {index + 1}" for index in rows]
        columns = list(zip(*(row[: layout.width] for row in rows.values()), strict=False))
        if needs_labels and not layout.tags and layout.width > 1:
            raise unknown_tag(columns[-1][0], at[0])
        text, words = running_text(columns[layout.word])
        spans = [x for n in layout.tags for x in reader.spans(columns[n], words, at)]
        yield Document(
            id=str(number),
            location=at[0],
            text=text,
            spans=tuple(spans) if layout.tags else None,
            words=columns[layout.word],
            offsets=words,
            section=section if has_sections else None,
            source=Sentence(layout, list(rows)),
        )
    layout.scheme = reader.scheme()
    reader.report()


def written(documents: Documents) -> str:
    """The file as it was, but for its tags."""
    layout: Layout = documents[0].source.layout
    layers = [in_layers(document.spans or ()) for document in documents]
    more = max(1, *map(len, layers)) - len(layout.tags)
    if more > 0 and not layout.may_grow:
        log.warning("Left out the inner entities for which entities.tag_columns has no room.")
    columns = [*layout.tags, *range(layout.width, layout.width + more * layout.may_grow)]
    lines = list(layout.lines)
    for document, own in zip(documents, layers, strict=True):
        layered = [*own, *[[]] * len(columns)][: len(columns)]
        tags = [tags_for(layer, document.offsets or (), layout.scheme) for layer in layered]
        for word, index in enumerate(document.source.lines):
            cells = _cells(lines[index], layout.separator)
            cells += [""] * (max(columns) + 1 - len(cells))
            for column, layer_tags in zip(columns, tags, strict=True):
                cells[column] = layer_tags[word]
            lines[index] = _joined(cells, layout.separator)
    return "".join(f"{line}\n" for line in lines)


def from_words(document: Document, depth: int) -> str:
    """A document from elsewhere, with that many columns of tags."""
    layers = [*in_layers(document.spans or ()), *[[]] * depth][:depth]
    tags = [tags_for(layer, document.offsets or ()) for layer in layers]
    rows = [_joined(list(cells), "\t") + "\n" for cells in zip(document.words, *tags, strict=True)]
    edges = itertools.pairwise([*(document.sentence_starts or [0]), len(rows)])
    return "".join("".join(rows[start:end]) + "\n" for start, end in edges)


def _sample(lines: list[str]) -> list[str]:
    rows = (x for x in lines if x.strip(" \t,;|") and not x.startswith(("#", _DOCUMENT_START)))
    return list(itertools.islice(rows, _SURVEYED_ROWS)) or [x for x in lines if x.strip()]


def _separator_before_tags(sample: list[str], bare: bool = False) -> str | None:
    # A space after each comma is no separator of its own.
    spaces = [] if all(", " in line for line in sample) else [" "]
    for separator in ("\t", *spaces, *_QUOTING):
        rows = [_filled(_cells(line, separator)) for line in sample]
        if _tag_columns(rows, _usual_width(rows), bare):
            return separator
    return None


def _usual_width(rows: list[list[str]]) -> int:
    counts = collections.Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _tag_columns(rows: list[list[str]], width: int, bare: bool = False) -> list[int]:
    """With `bare`, the last column counts if O is common in it, as in the scheme IO."""
    whole = [row for row in rows if len(row) == width > 1]
    if bare and whole:
        counts = collections.Counter(row[-1] for row in whole)
        return [width - 1] if 4 * counts["O"] >= len(rows) else []
    return [
        n
        for n in range(width)
        if whole and 2 * sum(bool(TAG.fullmatch(x[n])) for x in whole) >= len(rows)
    ]


def _layout_of(name: str, lines: list[str], sample: list[str], config: TagOptions) -> Layout:
    separator = _separator_before_tags(sample) or _separator_before_tags(sample, bare=True)
    separator = separator or (" " if " " in sample[0].strip() and "\t" not in sample[0] else "\t")
    rows = [_filled(_cells(line, separator)) for line in sample]
    width = _usual_width(rows)
    if not all(1 <= x <= width for x in (config.word_column or 1, *config.tag_columns)):
        raise UserError(
            f"{name} has {width} columns. Set entities.word_column and entities.tag_columns to "
            f"numbers from 1 to {width}."
        )
    columns = list(zip(*(row for row in rows if len(row) == width), strict=True))
    tags = _tag_columns(rows, width) or _tag_columns(rows, width, bare=True)
    tags = tags[1:] if len(tags) == width else tags
    others = [n for n in range(width) if n not in tags]
    # pandas may have put the number of each row first.
    before_words = (n for n in others[:-1][:2] if n == 0 or all(map(str.isdigit, columns[0][1:])))
    sentence = next((n for n in before_words if _numbers_sentences(columns[n])), None)
    others = [n for n in others if n != sentence]
    word = next(
        (n for n in others if not all(map(str.isdigit, columns[n][1:] or columns[n]))), others[0]
    )
    word = config.word_column - 1 if config.word_column else word
    if not any(columns[word]):
        raise UserError(f"{name} has no words in column {word + 1}. Set entities.word_column.")
    tags = [n - 1 for n in config.tag_columns] or _entity_columns(name, columns, word, tags)
    if width > 1 + len(tags) and tags:
        listed = ", ".join(str(n + 1) for n in tags)
        log.info(f"{name}: taking the words from column {word + 1}, and the tags from {listed}.")
    return Layout(
        separator,
        width,
        word,
        tags,
        lines,
        may_grow=not config.tag_columns,
        sentence=None if sentence == word else sentence,
        marks_starts=sentence not in (None, word) and "" in columns[sentence or 0],
    )


def _numbers_sentences(cells: Sequence[str]) -> bool:
    """Such a column has each of its values in one run of rows, or only at the start of that."""
    runs = [value for value, _ in itertools.groupby(filter(None, cells))]
    return len(set(runs)) == len(runs) and 0 < 2 * len(runs) <= len(cells)


def _entity_columns(
    name: str, columns: list[tuple[str, ...]], word: int, tags: list[int]
) -> list[int]:
    """Several columns of tags are depths of nesting, or else the first is of syntactic chunks."""
    tags = [n for n in tags if n != word]
    if len(tags) < 2:
        return tags
    first, *later = (
        [x if TAG.fullmatch(x) and x not in "Oo" else "" for x in columns[n]] for n in tags
    )
    inner = [(outer, x) for column in later for outer, x in zip(first, column, strict=True) if x]
    if {x[2:] for x in first if x} & {x[2:] for _, x in inner}:
        return tags
    # Chunks cover all but the punctuation, and CoNLL-2003 has them after the parts of speech.
    covered = sum(map(bool, first)) / len(first)
    if covered >= _CHUNKED_SHARE and tags[0] > word + 1:
        return tags[1:]
    if not inner or (all(outer for outer, _ in inner) and covered < _CHUNKED_SHARE):
        return tags
    numbers = [str(n + 1) for n in tags]
    raise UserError(
        f"{name}: the columns {' and '.join(numbers)} have tags of different types. Set "
        f"entities.tag_columns={numbers[-1]} if only the last has entities, or "
        f"={','.join(numbers)} if all have."
    )


def _sentences(layout: Layout, name: str) -> Iterator[tuple[str | None, dict[int, list[str]]]]:
    """Each one's document, if the file marks those, and its rows by the index of their lines."""
    section, sentence, is_first = None, "", True
    rows: dict[int, list[str]] = {}
    for index, line in enumerate([*layout.lines, ""]):
        cells = _cells(line, layout.separator)
        if not any(cells) and layout.marks_starts and index < len(layout.lines):
            continue
        if not any(cells) or line.startswith(_DOCUMENT_START):
            yield from [(section, rows)] if rows else []
            rows = {}
            section = "\n".join(layout.lines[index : index + 50]) if any(cells) else section
            continue
        is_whole = len(_filled(cells)) <= layout.width <= len(cells)
        is_row = is_whole and all(TAG.fullmatch(cells[column]) for column in layout.tags)
        # A word may begin with # too, as in a tweet.
        is_word = is_row and bool(layout.tags or not line.startswith("# "))
        if (line.startswith("#") and not rows and not is_word) or (
            not index and line[:4] == "sep="
        ):
            continue
        if not is_whole:
            raise UserError(
                f"{name}, line {index + 1}: {len(_filled(cells))} columns, but most rows have "
                f"{layout.width}. Give each word one line with all columns, and remove any title."
            )
        if is_first and not all(cells[column] for column in layout.tags):
            raise UserError(f"{name}, line {index + 1}: a row without a tag. Remove any title.")
        if layout.sentence is not None and cells[layout.sentence] not in ("", sentence):
            yield from [(section, rows)] if rows else []
            rows, sentence = {}, cells[layout.sentence]
        if is_row or not is_first or cells[layout.word].lower() not in _HEADERS:
            rows[index] = cells
        is_first = False


def _cells(line: str, separator: str) -> list[str]:
    if separator in _QUOTING:
        return [
            tables.unguarded(cell.strip())
            for cell in next(csv.reader([line], delimiter=separator[0]), [])
        ]
    if separator == " ":
        return re.split("[ \t]+", line.strip(" \t"))
    return [cell.strip(" ") for cell in line.split(separator)]


def _filled(cells: list[str]) -> list[str]:
    """Without the empty cells at the end."""
    return cells[: max((n + 1 for n, cell in enumerate(cells) if cell), default=0)]


def _joined(cells: list[str], separator: str) -> str:
    if separator == " ":  # A type may have a space in its name.
        return " ".join(re.sub(r"[ \t\r\n]", "_", cell) for cell in cells)
    if separator == "\t":
        return "\t".join(re.sub(r"[\t\r\n]", " ", cell) for cell in cells)
    csv.writer(
        line := io.StringIO(),
        delimiter=separator[0],
        lineterminator="",
        quoting=csv.QUOTE_ALL if separator[1:] else csv.QUOTE_MINIMAL,
    ).writerow(tables.guarded(re.sub(r"[\r\n]", " ", cell)) for cell in cells)
    return line.getvalue()
