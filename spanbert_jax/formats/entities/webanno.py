"""WebAnno TSV 3, as INCEpTION exports it. Each sentence becomes a document."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from spanbert_jax.config.formats import TagOptions
from spanbert_jax.document import Document
from spanbert_jax.formats.entities.offsets import Counting, Mark, Marked
from spanbert_jax.runtime import text_files
from spanbert_jax.runtime.console import counted, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile

SIGN = r"\s*#FORMAT=WebAnno TSV 3"

_ROW = re.compile(r"(\d+-\d+(?:\.\d+)?)\t(\d{1,12})-(\d{1,12})\t[^\t]*\t?(.*)")
_VALUE = re.compile(r"((?:[^\\|\[]|\\.)+)(?:\[(\d+)(?:_(\d+))?\])?")
_ESCAPES = {"t": "\t", "n": "\n", "r": "\r"}
# DKPro's layers of grammar, which an export has beside the entities.
_GRAMMAR = re.compile(r"dkpro\.core\.api\.(lexmorph|segmentation|syntax|pdf|transform)\.")


class Column(NamedTuple):
    kind: str  # SP for spans, CH for chains and RL for relations.
    layer: str
    feature: str


class Row(NamedTuple):
    address: str
    start: int  # In UTF-16 units, through the whole file.
    end: int
    cells: list[str]


def read(file: InputFile, options: TagOptions) -> list[Marked]:
    name, lines = str(file), list(text_files.read_lines(file))
    columns = [
        Column(header[1], header[2], feature)
        for _, line in lines
        if (header := re.match(r"#T_(SP|CH|RL)=([^|]*)\|?(.*)", line))
        for feature in header[3].strip().split("|")
    ]
    sentences = list(_sentences(lines, len(columns), name))
    rows = [row for _, _, sentence in sentences for row in sentence]
    chosen = _entity_column(columns, rows, options, name)
    found: list[Marked] = []
    crossing = 0
    for location, text, sentence in sentences:
        marks = _marks(text, sentence, chosen) if chosen is not None else []
        keys = {mark.key for mark in marks}
        links = list(_links(sentence, columns, chosen)) if chosen is not None else []
        within = [link for link in links if keys.issuperset(link[:2])]
        crossing += len(links) - len(within)
        document = Document(id=str(len(found)), location=location, text=text)
        found.append(Marked(document, marks if chosen is not None else None, within))
    if crossing:
        log.warning(f"{name}: left out {counted(crossing, 'relation')} between two sentences.")
    return found


def _sentences(
    lines: list[tuple[int, str]], width: int, name: str
) -> Iterator[tuple[str, str, list[Row]]]:
    for is_blank, group in itertools.groupby(lines, lambda x: not x[1].strip()):
        block, rows = list(group), []
        for number, line in [] if is_blank else block:
            if (row := _ROW.fullmatch(line)) and len(cells := row[4].split("\t")) >= width:
                rows.append(Row(row[1], int(row[2]), int(row[3]), cells))
            elif not line.startswith("#"):
                raise UserError(
                    f"{name}, line {number}: not a row of WebAnno TSV with {3 + width} columns. "
                    "Export the file again."
                )
        if rows:
            parts = (line.removeprefix("#Text=") for _, line in block if line.startswith("#Text="))
            yield f"{name}, line {block[0][0]}", _unescaped("\n".join(parts)), rows


def _entity_column(
    columns: list[Column], rows: list[Row], options: TagOptions, name: str
) -> int | None:
    """`entities.tag_columns` counts the three columns before the annotations too."""
    spans = [n for n, x in enumerate(columns) if x.kind == "SP" and not _GRAMMAR.search(x.layer)]
    if options.tag_columns:
        if len(options.tag_columns) > 1 or not 0 <= options.tag_columns[0] - 4 < len(columns):
            raise UserError(
                f"{name}: set entities.tag_columns to one number from 4 to {3 + len(columns)}."
            )
        return options.tag_columns[0] - 4
    # `identifier` links an entity to a knowledge base.
    spans = [n for n in spans if columns[n].feature != "identifier"]
    filled = [
        n
        for n in spans
        if any(x[1] not in "_*" for row in rows for x in _VALUE.finditer(row.cells[n]))
    ]
    if len(filled) > 1:
        ways = " or ".join(f"{4 + n} for {columns[n].feature}" for n in filled)
        raise UserError(f"{name} has several kinds of span. Set entities.tag_columns to {ways}.")
    return next(iter(filled or spans), None)


def _marks(text: str, rows: list[Row], column: int) -> list[Mark]:
    """A span of several tokens has the same number in each."""
    marks: dict[str, Mark] = {}
    for row in rows:
        start, end = row.start - rows[0].start, row.end - rows[0].start
        for label, number, _ in _VALUE.findall(row.cells[column]):
            if label != "_":
                key = number or row.address
                first = marks.setdefault(key, Mark(start, end, _unescaped(label), key=key))
                marks[key] = first._replace(end=end)
    return Counting(astral=2).recounted(text, list(marks.values()))


def _links(rows: list[Row], columns: list[Column], spans: int) -> Iterator[tuple[str, str, str]]:
    """A relation stands on the row of its target, and names the row of its source."""
    for place, column in enumerate(columns):
        if column.feature == f"BT_{columns[spans].layer}":
            labels = [n for n, x in enumerate(columns[:place]) if x.layer == column.layer]
            for row in rows:
                names = [_VALUE.findall(row.cells[n]) for n in labels]
                for n, (address, source, target) in enumerate(_VALUE.findall(row.cells[place])):
                    given = (x[n][0] for x in names if n < len(x) and x[n][0] != "*")
                    if address != "_":
                        yield (
                            source.lstrip("0") or address,
                            target.lstrip("0") or row.address,
                            _unescaped(next(given, "related")),
                        )


def _unescaped(text: str) -> str:
    return re.sub(r"\\(.)", lambda found: _ESCAPES.get(found[1], found[1]), text)
