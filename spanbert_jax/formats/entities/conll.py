"""CoNLL columns: a word on each line, with one column of tags, or several for nested entities."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from spanbert_jax.data import records
from spanbert_jax.document import CorpusInfo, Document, Documents, Span, Words
from spanbert_jax.formats.base import Format, Kind, Parsed, Source
from spanbert_jax.formats.entities import conll_layout
from spanbert_jax.formats.entities.conll_layout import (
    DOCUMENT_START,
    ColumnLayout,
    join_cells,
    split_cells,
    without_empty_end,
)
from spanbert_jax.formats.entities.spans import WordIndex, in_layers, running_text, with_words
from spanbert_jax.formats.entities.tags import Scheme, TagReader, is_tag, tags_for, unknown_tag
from spanbert_jax.formats.report import FieldAudit
from spanbert_jax.runtime import text_files
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError

_SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio", ".bioes", ".bmes")
_MIN_SECTIONS = 10  # With fewer, whole sections could not make up a tenth for validation.
_COMMENT = re.compile(r"#\s*([\w.: -]+?)\s*=\s*(.*)")
_WORD_HEADERS = ("word", "words", "token", "tokens", "form", "text")


class _Sentence(NamedTuple):
    rows: dict[int, list[str]]  # The cells of each word, by the index of its line.
    section: str | None  # The beginning of its document, if the file marks documents.
    comments: dict[str, str]
    ids: dict[str, str]  # The cell in each column of ids, by the column's name.


@dataclasses.dataclass(frozen=True)
class Rewriter:
    """Writes predicted tags into the lines of the file that was read."""

    layout: ColumnLayout
    scheme: Scheme
    lines: list[str]
    word_lines: dict[str, list[int]]  # The index of each word's line, by a document's location.
    may_add_columns: bool

    def __call__(self, predicted: Documents) -> str:
        """Return the input CoNLL file's text, with predicted tags in place of its gold tags."""
        layout, lines = self.layout, list(self.lines)
        columns, lacking = list(layout.tags), nesting_depth(predicted) - len(layout.tags)
        if self.may_add_columns:
            columns += range(layout.width, layout.width + lacking)
        elif lacking > 0:
            log.warning(
                "Some nested entities were left out, because entities.tag_columns names too few "
                "columns to hold them. Add a column to that setting to keep them."
            )
        for document in predicted:
            tag_columns = _tag_columns(document, len(columns), self.scheme)
            for word, index in enumerate(self.word_lines[document.location]):
                cells = split_cells(lines[index], layout.separator)
                cells += [""] * (max(columns) + 1 - len(cells))
                for column, tags in zip(columns, tag_columns, strict=True):
                    cells[column] = tags[word]
                lines[index] = join_cells(cells, layout.separator)
        return "".join(f"{line}\n" for line in lines)


def matches(source: Source) -> bool:
    """Return whether a file is CoNLL: a word on each line, with tags unless none are needed."""
    if source.is_binary or source.container in records.JSON or source.match(r"\s*<[?!]"):
        return False
    beginning = source.beginning
    if conll_layout.has_tags(beginning):
        return True
    first_line = beginning.lstrip().partition("\n")[0]
    if source.container and re.search(r"(?i)\b(text|tokens)\b", first_line):
        return False  # It is a table with a text in each row.
    if source.needs_labels:
        has_late_tags = conll_layout.has_tags(beginning, max_lines=5000, min_rows=1)
        return has_late_tags or conll_layout.has_bare_tags(beginning)
    if source.suffix == ".csv":
        return conll_layout.has_bare_tags(beginning)
    return source.suffix in (*_SUFFIXES, ".tsv")


def read(source: Source) -> Parsed:
    """Read a CoNLL file of words and entity tags, with a document for each sentence."""
    name, options = source.name, source.config.entities
    lines = [line for _, line in text_files.read_lines(source.file)]
    if (layout := conll_layout.find_layout(name, lines, options)) is None:
        return Parsed([])
    has_sections = sum(line.startswith(DOCUMENT_START) for line in lines) >= _MIN_SECTIONS
    corpus_of = functools.cache(
        lambda section: CorpusInfo(section=section if has_sections else None)
    )
    audit = comment_audit(source)
    tag_reader, documents, word_lines = TagReader(), [], {}
    for number, sentence in enumerate(_SentenceSplitter(layout, name).split(lines)):
        locations = [f"{name}, line {index + 1}" for index in sentence.rows]
        columns = list(zip(*sentence.rows.values(), strict=False))
        if source.needs_labels and not layout.tags and layout.width > 1:
            raise unknown_tag(columns[layout.width - 1][0], locations[0])
        text, offsets = running_text(columns[layout.word])
        spans: list[Span] = []
        for column in layout.tags:
            spans += tag_reader.spans(columns[column], offsets, locations)
        word_lines[locations[0]] = list(sentence.rows)
        documents.append(
            Document(
                id=str(number),
                location=locations[0],
                text=text,
                words=Words(offsets),
                spans=tuple(spans) if layout.tags else None,
                metadata=audit.comments(sentence.comments, locations[0]) | sentence.ids,
                corpus=corpus_of(sentence.section),
            )
        )
    rewriter = Rewriter(layout, tag_reader.finish(), lines, word_lines, not options.tag_columns)
    return Parsed(documents, rewriter)


def write(documents: Documents) -> str:
    """Return documents as tab-separated CoNLL, with a column of BIO tags for each nesting level."""
    depth, lines = nesting_depth(documents), []
    for document in map(with_words, documents):
        rows = list(zip(document.word_texts, *_tag_columns(document, depth), strict=True))
        for first, stop in WordIndex(document).sentences():
            lines += [*(join_cells(cells, "\t") for cells in rows[first:stop]), ""]
    return "".join(f"{line}\n" for line in lines)


def comment_audit(source: Source) -> FieldAudit:
    """Return the checker that turns a CoNLL file's `# name = value` comments into metadata.

    It warns of unexpected comments, and refuses those that look like labels.
    """
    used = {"text", "global.columns", *source.config.data.ignored_fields}
    harmless = {"sent_id", "newdoc", "newdoc id", "newpar", "newpar id"}
    return FieldAudit(source.report, source.needs_labels, used, harmless)


def nesting_depth(documents: Documents) -> int:
    """Return the number of tag columns that the documents' entities need."""
    return max(1, *(len(in_layers(document.spans or ())) for document in documents))


def _tag_columns(document: Document, depth: int, scheme: Scheme = Scheme()) -> list[list[str]]:
    """Return `depth` lists with a tag such as B-PER for each word, one list per nesting level.

    The first list has the outermost entities.
    """
    layers = itertools.chain(in_layers(document.spans or ()), itertools.repeat([]))
    return [
        tags_for(layer, document.word_offsets, scheme) for layer in itertools.islice(layers, depth)
    ]


class _SentenceSplitter:
    """Groups a file's rows into sentences, and skips its header, comments and document marks."""

    def __init__(self, layout: ColumnLayout, name: str) -> None:
        """Prepare to split the CoNLL file `name`, with the columns `layout`, into sentences."""
        self._layout, self._name = layout, name
        self._rows: dict[int, list[str]] = {}
        self._section: str | None = None
        self._comments: dict[str, str] = {}
        self._ids: dict[str, str] = {}
        self._is_first_row = True

    def split(self, lines: list[str]) -> Iterator[_Sentence]:
        """Group a CoNLL file's lines into sentences, each with its rows, comments and ids."""
        layout = self._layout
        for index, line in enumerate(lines):
            cells = split_cells(line, layout.separator)
            if not any(cells):
                if not layout.ignores_blank_rows:
                    yield from self._finish_sentence()
            elif line.startswith(DOCUMENT_START):
                yield from self._finish_sentence()
                self._section = "\n".join(lines[index : index + 50])
            elif line.startswith("#") and not self._rows and not self._is_word(line, cells):
                if comment := _COMMENT.fullmatch(line.strip()):
                    self._comments["sent_id" if comment[1] == "id" else comment[1]] = comment[2]
            elif index or not line.startswith("sep="):
                yield from self._add_row(index, cells)
        yield from self._finish_sentence()

    def _is_whole(self, cells: list[str]) -> bool:
        """Return whether a row has the file's number of columns, ignoring trailing empty cells."""
        width = self._layout.width
        return len(cells) == width or len(without_empty_end(cells)) <= width <= len(cells)

    def _has_tags(self, cells: list[str]) -> bool:
        """Return whether a row has all its columns, and a tag such as B-PER in each tag column."""
        return self._is_whole(cells) and all(is_tag(cells[index]) for index in self._layout.tags)

    def _is_word(self, line: str, cells: list[str]) -> bool:
        """Return whether a CoNLL line that begins with # is a word (a hashtag), not a comment."""
        return self._has_tags(cells) and bool(self._layout.tags or not line.startswith("# "))

    def _add_row(self, index: int, cells: list[str]) -> Iterator[_Sentence]:
        """Add the CoNLL row at line `index` to the current sentence, unless it is the header.

        If the row's sentence id or word number begins a new sentence, the previous one is yielded.
        """
        layout = self._layout
        if not self._is_whole(cells):
            raise UserError(
                f"{self._name}, line {index + 1}: {len(without_empty_end(cells))} columns, but "
                f"most rows have {layout.width}. Give each word one line with all the columns, and "
                "remove any title."
            )
        if self._is_first_row:
            self._is_first_row = False
            if not all(cells[column] for column in layout.tags):
                raise UserError(
                    f"{self._name}, line {index + 1}: a row without a tag. Add the tag or, if the "
                    "row is a title, remove it."
                )
            names_words = cells[layout.word].lower() in _WORD_HEADERS and not self._has_tags(cells)
            if layout.has_header or names_words:
                return
        if layout.ids:
            ids = self._ids | {name: cells[i] for i, name in layout.ids.items() if cells[i]}
            if ids != self._ids:
                yield from self._finish_sentence()
                self._ids = ids
        elif layout.position is not None and self._rows:
            first_row = next(iter(self._rows.values()))
            if cells[layout.position] == first_row[layout.position]:
                yield from self._finish_sentence()
        self._rows[index] = cells

    def _finish_sentence(self) -> Iterator[_Sentence]:
        """Yield the sentence collected so far, if it has words, and begin a new one."""
        if self._rows:
            yield _Sentence(self._rows, self._section, self._comments, self._ids)
            self._rows, self._comments = {}, {}


FORMAT = Format(
    "conll",
    "tagged CoNLL columns",
    Kind.ENTITIES,
    matches,
    read,
    write,
    holds_unlabelled=False,
)
