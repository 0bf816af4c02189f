"""WebAnno TSV 3, as INCEpTION exports it.

Each sentence becomes a document, except that sentences which share a span stay together.
"""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from spanbert_jax.document import Document
from spanbert_jax.formats.base import Format, Kind, Parsed, Source
from spanbert_jax.formats.entities.offsets import Counting, RawDocument, RawSpan, place_spans
from spanbert_jax.formats.entities.spans import Link
from spanbert_jax.runtime import text_files
from spanbert_jax.runtime.errors import UserError

_HEADER = re.compile(r"#T_(SP|CH|RL)=([^|]*)\|?(.*)")
_ROW = re.compile(r"(\d+-\d+(?:\.\d+)?)\t(\d{1,12})-(\d{1,12})\t[^\t]*\t?(.*)")
# A value, and in brackets the number of its span or of a relation's two spans.
_VALUE = re.compile(r"((?:[^\\|\[]|\\.)+)(?:\[(\d+)(?:_(\d+))?\])?")
_ESCAPES = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}
# DKPro's layers of grammar, which an export has beside the entities.
_GRAMMAR = re.compile(r"dkpro\.core\.api\.(lexmorph|segmentation|syntax|pdf|transform)\.")
_FIRST_COLUMN = 4  # The number of the first column of annotations, as entities.tag_columns counts.
_MAX_SENTENCE_GAP = 10_000


class _Column(NamedTuple):
    kind: str  # SP for spans, CH for chains and RL for relations.
    layer: str
    feature: str

    @property
    def layer_name(self) -> str:
        """The name of the column's WebAnno annotation layer, without its Java package."""
        return self.layer.rpartition(".")[2]


class _Row(NamedTuple):
    line: int
    address: str
    start: int  # In UTF-16 units, through the whole file.
    end: int
    cells: list[str]


class _Passage(NamedTuple):
    """One sentence, or several that a span joins."""

    location: str
    text: str
    rows: list[_Row]


def read(source: Source) -> Parsed:
    """Read a WebAnno TSV 3 file's sentences as documents, with their entities and relations."""
    lines = list(text_files.read_lines(source.file))
    columns = [
        _Column(header[1], header[2], feature)
        for _, line in lines
        if (header := _HEADER.match(line))
        for feature in header[3].strip().split("|")
    ]
    sentences = list(_sentences(lines, len(columns), source.name))
    rows = [row for sentence in sentences for row in sentence.rows]
    types = _entity_columns(columns, rows, source)
    _report_unread_columns(columns, rows, types, source)
    raw_documents = []
    for number, passage in enumerate(_join_sentences(sentences, list(types))):
        spans = list(_spans(passage, columns, types, source.name))
        keys = {span.key for span in spans}
        links = list(_links(passage.rows, columns, {columns[index].layer for index in types}))
        within = [link for link in links if keys.issuperset(link[:2])]
        message = "a relation between two sentences is not read"
        source.report.add(passage.location, message, len(links) - len(within))
        document = Document(id=str(number), location=passage.location, text=passage.text)
        spans = Counting(astral=2).to_characters(passage.text, spans)
        raw_documents.append(RawDocument(document, spans if types else None, within))
    return Parsed(place_spans(raw_documents, source.config.entities))


def _sentences(lines: list[tuple[int, str]], width: int, name: str) -> Iterator[_Passage]:
    """Yield each sentence of WebAnno TSV with its text and token rows, from numbered lines.

    `width` is the number of annotation columns, and `name` is the file's name for messages.
    """
    for has_content, group in itertools.groupby(lines, lambda item: bool(item[1].strip())):
        block, rows = list(group), []
        for number, line in block if has_content else ():
            if (row := _ROW.fullmatch(line)) and len(cells := row[4].split("\t")) >= width:
                rows.append(_Row(number, row[1], int(row[2]), int(row[3]), cells))
            elif not line.startswith("#"):
                raise UserError(
                    f"{name}, line {number}: this is not a row of WebAnno TSV with {3 + width} "
                    "columns. Export the file again."
                )
        if rows:
            parts = (line.removeprefix("#Text=") for _, line in block if line.startswith("#Text="))
            yield _Passage(f"{name}, line {block[0][0]}", _unescape("\n".join(parts)), rows)


def _join_sentences(sentences: list[_Passage], entity_columns: list[int]) -> Iterator[_Passage]:
    """Yield WebAnno sentences, joining neighbours if an entity in `entity_columns` spans both."""
    runs: list[list[_Passage]] = []
    previous_spans: set[tuple[int, str]] = set()
    for sentence in sentences:
        numbered_spans = {
            (index, number)
            for row in sentence.rows
            for index in entity_columns
            if "[" in row.cells[index]
            for _, number, _ in _VALUE.findall(row.cells[index])
            if number
        }
        if numbered_spans.isdisjoint(previous_spans):
            runs.append([])
        runs[-1].append(sentence)
        previous_spans = numbered_spans
    for run in runs:
        parts = [run[0].text]
        for before, after in itertools.pairwise(run):
            end = before.rows[0].start + len(before.text.encode("utf-16-le")) // 2
            parts += [" " * min(after.rows[0].start - end, _MAX_SENTENCE_GAP), after.text]
        yield _Passage(run[0].location, "".join(parts), [row for part in run for row in part.rows])


def _entity_columns(
    columns: list[_Column], rows: list[_Row], source: Source
) -> dict[int, str | None]:
    """Return the indices of a WebAnno file's columns of entities, each mapped to a type or None.

    None means that the cells name the types. Otherwise all the column's entities have that type.
    """

    def has_values(index: int) -> bool:
        """Return whether any cell of a WebAnno column has a value other than _ or *."""
        cells = {row.cells[index] for row in rows}
        return any(value[1] not in ("_", "*") for cell in cells for value in _VALUE.finditer(cell))

    def fixed_type(index: int) -> str | None:
        """Return the layer name as the type of all its entities, or None if cells name types."""
        is_builtin = columns[index].layer_name == "NamedEntity"
        return None if is_builtin or has_values(index) else columns[index].layer_name

    if named := source.config.entities.tag_columns:
        if not all(0 <= number - _FIRST_COLUMN < len(columns) for number in named):
            raise UserError(
                f"{source.name}: entities.tag_columns names a column without annotations. Set it "
                f"to numbers from {_FIRST_COLUMN} to "
                f"{3 + len(columns)}, which are the file's columns of annotations."
            )
        return {number - _FIRST_COLUMN: fixed_type(number - _FIRST_COLUMN) for number in named}
    layers: dict[str, list[int]] = {}
    for index, column in enumerate(columns):
        if column.kind == "SP" and not _GRAMMAR.search(column.layer):
            layers.setdefault(column.layer, []).append(index)
    types = {}
    for indices in layers.values():
        # The feature `identifier` links an entity to a knowledge base.
        features = [index for index in indices if columns[index].feature != "identifier"]
        filled = list(filter(has_values, features))
        if len(filled) > 1:
            choices = " or ".join(f"{_FIRST_COLUMN + i} for {columns[i].feature}" for i in filled)
            raise UserError(
                f"{source.name}: the layer {columns[filled[0]].layer_name} has several features "
                f"that could be the entity type. Set entities.tag_columns to {choices}."
            )
        index = (filled or features or indices)[0]
        types[index] = fixed_type(index) if features else columns[index].layer_name
    return types


def _report_unread_columns(
    columns: list[_Column], rows: list[_Row], types: dict[int, str | None], source: Source
) -> None:
    """Warn of annotations in a WebAnno file that are not entities, relations or grammar.

    The keys of `types` are the indices of the columns that are read as entities.
    """
    layers = {columns[index].layer for index in types}
    read_relations = {c.layer for c in columns if c.feature.removeprefix("BT_") in layers}
    for index, column in enumerate(columns if source.needs_labels else ()):
        if index in types or column.layer in read_relations or _GRAMMAR.search(column.layer):
            continue
        blanks = ("_", "*") if column.layer in layers else ("_",)
        filled = [
            row
            for row in rows
            if any(value[1] not in blanks for value in _VALUE.finditer(row.cells[index]))
        ]
        if filled:
            what = f"{column.layer_name} {column.feature}".strip()
            message = f"a token's annotation {what!r} is not read"
            source.report.add(f"{source.name}, line {filled[0].line}", message, len(filled))


def _spans(
    passage: _Passage, columns: list[_Column], types: dict[int, str | None], name: str
) -> Iterator[RawSpan]:
    """Yield the entities of a WebAnno sentence, with UTF-16 offsets from the sentence's start.

    `types` maps each column of entities to its type, or to None if the cells name the types. `name`
    is the file's name, for messages.
    """
    origin = passage.rows[0].start
    for index, fixed_type in types.items():
        spans: dict[str, RawSpan] = {}
        for row in passage.rows:
            for value, number, _ in _VALUE.findall(row.cells[index]):
                if value == "_":
                    continue
                if value == "*" and not fixed_type:
                    raise UserError(
                        f"{name}, line {row.line}: a span of the layer {columns[index].layer_name} "
                        "has no value, so its type is unknown. Give it a value or delete it, and "
                        "export the file again."
                    )
                key, label = number or row.address, fixed_type or _unescape(value)
                span = RawSpan(row.start - origin, 0, label, key=f"{columns[index].layer} {key}")
                spans[key] = spans.get(key, span)._replace(end=row.end - origin)
        yield from spans.values()


def _links(rows: list[_Row], columns: list[_Column], layers: set[str]) -> Iterator[Link]:
    """Yield (subject's key, object's key, label) for WebAnno relations between `layers` spans."""
    for index, column in enumerate(columns):
        layer = column.feature.removeprefix("BT_")
        if column.kind != "RL" or layer not in layers:
            continue
        features = [i for i, other in enumerate(columns[:index]) if other.layer == column.layer]
        for row in rows:
            values = [_VALUE.findall(row.cells[feature]) for feature in features]
            for place, (address, source, target) in enumerate(_VALUE.findall(row.cells[index])):
                if address != "_":
                    labels = (found[place][0] for found in values if place < len(found))
                    yield (
                        f"{layer} {source.lstrip('0') or address}",
                        f"{layer} {target.lstrip('0') or row.address}",
                        _unescape(next((label for label in labels if label != "*"), "related")),
                    )


def _unescape(text: str) -> str:
    """Undo WebAnno's backslash escapes, such as those for tabs and newlines."""
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), text)


FORMAT = Format(
    "webanno",
    "WebAnno TSV",
    Kind.ENTITIES,
    matches=lambda source: source.match(r"\s*#FORMAT=WebAnno TSV 3"),
    read=read,
    is_distinctive=True,
)
