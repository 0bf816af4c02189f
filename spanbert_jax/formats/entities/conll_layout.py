"""Finds out which columns of a CoNLL file hold the words, the tags and the sentence ids."""

import collections
import contextlib
import csv
import dataclasses
import io
import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from spanbert_jax.config.formats import TagOptions
from spanbert_jax.data import tables
from spanbert_jax.formats.entities.tags import OTHER_OUTSIDE_TAGS, chunks_of, is_tag, parse_tag
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError

DOCUMENT_START = "-DOCSTART-"

Column = Sequence[str]

# A bare I or B is a tag too, but it is no evidence, since lines of prose begin with "I".
_CLEAR_TAG = re.compile(r"[Oo]|[BIESLUMbi][-_].+|.+[-_][BI]")
# The separators whose cells may be quoted. The last is a TSV with every cell quoted, as R's are.
_QUOTING_SEPARATORS = (",", ";", "|", '\t"')
_SAMPLED_ROWS = 5000
_MIN_CHUNKED_FRACTION = 0.7  # Syntactic chunks cover at least this fraction of the words.
_WORD_HEADER = re.compile(r"(?i)words?|tokens?|form|text")
_ID_HEADER = re.compile(
    r"(?i)(sent(ence)?|doc(ument)?|par(agraph)?|utterance|article|file)"
    r"[ _#.-]*(id|idx|index|no|num|number|name)?"
)


@dataclasses.dataclass(frozen=True)
class ColumnLayout:
    """The columns of one file, counted from 0.

    Attributes:
      separator: What separates the cells.
      width: The number of columns.
      word: The column of the words.
      tags: The columns of entity tags.
      ids: The columns in which a new value begins a new sentence, with their names.
      position: The column that numbers each sentence's words, if only that marks the sentences.
      has_header: Whether the first row names the columns.
      ignores_blank_rows: Whether only the ids mark the sentences, so that a blank row is stray.
    """

    separator: str
    width: int
    word: int
    tags: list[int]
    ids: dict[int, str]
    position: int | None
    has_header: bool
    ignores_blank_rows: bool


class _Rows(NamedTuple):
    """Some lines, split into cells."""

    separator: str
    rows: list[list[str]]
    width: int  # The usual number of cells.
    tags: list[int]  # The columns that hold tags.


def has_tags(beginning: str, max_lines: int = 200, min_rows: int = 2) -> bool:
    """Return whether a text begins with rows that have a column of tags such as B-PER and O.

    At most `max_lines` lines are examined, and at least `min_rows` rows are required.
    """
    sample = _sample_rows(beginning.split("\n", max_lines)[:max_lines])
    if len(sample) < min_rows or (table := _split_into_tagged_rows(sample)) is None:
        return False
    rows = table.rows
    clear = sum(any(map(_CLEAR_TAG.fullmatch, row)) for row in rows)
    outside = sum(any(cell in OTHER_OUTSIDE_TAGS for cell in row[1:]) for row in rows)
    return clear > 0 and 3 * (clear + outside) > len(rows)


def has_bare_tags(beginning: str) -> bool:
    """Return whether a text begins with rows that end in IO tags, such as PER and O."""
    return bool(_split_into_tagged_rows(_sample_rows(beginning.split("\n", 200)[:200]), bare=True))


def last_cell_of_columns(beginning: str) -> str | None:
    """Return the first row's last cell if a text begins with several rows of equal width."""
    rows = [line.split() for line in _sample_rows(beginning.split("\n", 50)[:50])]
    is_table = len(rows) > 2 and len(set(map(len, rows))) == 1 and len(rows[0]) > 1
    return rows[0][-1] if is_table else None


def find_layout(name: str, lines: list[str], options: TagOptions) -> ColumnLayout | None:
    """Work out which columns of a CoNLL file hold the words, the tags and the sentence ids.

    Columns that the user named in `options` take priority. `name` is the file's name, for messages.
    The result is None if all the lines are blank.
    """
    if not (sample := _sample_rows(lines)):
        return None
    table = _split_into_tagged_rows(sample) or _split_into_tagged_rows(sample, bare=True)
    has_spaces = " " in sample[0].strip() and "\t" not in sample[0]
    separator, rows, width, tags = table or _split_rows(sample, " " if has_spaces else "\t")
    if not all(1 <= number <= width for number in (options.word_column or 1, *options.tag_columns)):
        raise UserError(
            f"{name} has {width} columns. Set entities.word_column and entities.tag_columns to "
            f"numbers from 1 to {width}."
        )
    tags = tags[1:] if len(tags) == width else tags
    rows = [row for row in rows if len(row) == width]
    has_header = any(map(_WORD_HEADER.fullmatch, rows[0])) and len(rows) > 1
    has_header = has_header and bool(tags) and not any(is_tag(rows[0][index]) for index in tags)
    header = rows.pop(0) if has_header else [""] * width
    columns = list(zip(*rows, strict=True))

    others = [index for index in range(width) if index not in tags]
    blocks = _count_blocks(lines)
    ids = _id_columns(columns, header, others, blocks)
    word = options.word_column - 1 if options.word_column else None
    word = _word_column(columns, header, others, ids) if word is None else word
    if not any(columns[word]):
        raise UserError(f"{name} has no words in column {word + 1}. Set entities.word_column.")
    ids = [index for index in ids if index != word]
    position = None
    if blocks == 1 and not ids:
        position = next((i for i in others if i != word and _counts_words(columns[i])), None)

    if options.tag_columns:
        tags = [number - 1 for number in options.tag_columns]
    else:
        tags = _entity_columns(name, columns, word, tags)
    unused = [index for index in range(width) if index not in (word, position, *tags, *ids)]
    if tags and not options.tag_columns:
        _refuse_columns_of_lists(name, columns, unused, tags)
    if tags and width > 1 + len(tags):
        ignored = f" The other columns ({_numbers(unused)}) are not used." if unused else ""
        log.info(
            f"{name}: taking the words from column {word + 1}, and the tags from "
            f"{_numbers(tags)}.{ignored}"
        )
    return ColumnLayout(
        separator,
        width,
        word,
        tags,
        ids={index: header[index] or f"column_{index + 1}" for index in ids},
        position=position,
        has_header=has_header,
        ignores_blank_rows=_ids_replace_blank_rows(lines, separator, ids, has_header),
    )


def split_cells(line: str, separator: str) -> list[str]:
    """Split a line of a CoNLL file into cells, undoing CSV quoting if the separator allows it."""
    if separator == "\t":
        return [cell.strip(" ") for cell in line.split("\t")]
    if separator == " ":
        return re.split("[ \t]+", line.strip(" \t"))
    cells = next(csv.reader([line], delimiter=separator[0]), [])
    return [tables.unescape_formula(cell.strip()) for cell in cells]


def join_cells(cells: Sequence[str], separator: str) -> str:
    """Join cells into a line, replacing any character that would break the row apart."""
    if separator == " ":  # A type may have a space in its name.
        return " ".join(re.sub(r"[ \t\r\n]", "_", cell) for cell in cells)
    if separator == "\t":
        return "\t".join(re.sub(r"[\t\r\n]", " ", cell) for cell in cells)
    line = io.StringIO()
    quoting: Any = csv.QUOTE_ALL if separator[1:] else csv.QUOTE_MINIMAL
    writer = csv.writer(line, delimiter=separator[0], lineterminator="", quoting=quoting)
    writer.writerow(tables.escape_formula(re.sub(r"[\r\n]", " ", cell)) for cell in cells)
    return line.getvalue()


def without_empty_end(cells: list[str]) -> list[str]:
    """Return a row without the empty cells at its end."""
    end = len(cells)
    while end and not cells[end - 1]:
        end -= 1
    return cells[:end]


def _numbers(columns: list[int]) -> str:
    """Format column indices that count from 0 as numbers that count from 1, as in "2, 3"."""
    return ", ".join(str(index + 1) for index in columns)


def _sample_rows(lines: list[str]) -> list[str]:
    """Return a CoNLL file's first 5,000 lines that are not blank, comments or -DOCSTART-."""
    rows = (
        line
        for line in lines
        if line.strip(" \t,;|") and not line.startswith(("#", DOCUMENT_START))
    )
    return list(itertools.islice(rows, _SAMPLED_ROWS)) or [line for line in lines if line.strip()]


def _count_blocks(lines: list[str]) -> int:
    """Return the number of blocks into which blank rows divide the first lines."""
    runs = itertools.groupby(lines[:_SAMPLED_ROWS], lambda line: bool(line.strip(" \t,;|")))
    return sum(has_content for has_content, _ in runs)


def _split_into_tagged_rows(sample: list[str], bare: bool = False) -> _Rows | None:
    """Split lines into cells at the first separator that yields a column of tags, or return None.

    With `bare`, look for tags without a B- or I- prefix, such as PER and O, in the last column.
    """
    # A space after each comma is not a separator of its own.
    spaces = [] if all(", " in line for line in sample) else [" "]
    for separator in ("\t", *spaces, *_QUOTING_SEPARATORS):
        if separator == " " or any(separator[0] in line for line in sample):
            with contextlib.suppress(csv.Error):  # A cell may be too long to be a word.
                if (table := _split_rows(sample, separator, bare)).tags:
                    return table
    return None


def _split_rows(sample: list[str], separator: str, bare: bool = False) -> _Rows:
    """Split lines into cells, and find the usual number of columns and the columns of tags.

    With `bare`, look for tags without a B- or I- prefix, such as PER and O, in the last column.
    """
    rows = [without_empty_end(split_cells(line, separator)) for line in sample]
    width = _usual_width(rows)
    return _Rows(separator, rows, width, _tag_columns(rows, width, bare))


def _usual_width(rows: list[list[str]]) -> int:
    """Return the most common number of cells in a row, or the largest such number in a tie."""
    counts = collections.Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _tag_columns(rows: list[list[str]], width: int, bare: bool = False) -> list[int]:
    """Return the indices of the columns that mostly hold entity tags, such as B-PER and O.

    Only rows with `width` cells count. With `bare`, return the last column if O is common in it, as
    it is when tags have no B- or I- prefix.
    """
    whole_rows = [row for row in rows if len(row) == width > 1]
    if bare:
        outside = sum(row[-1] == "O" for row in whole_rows)
        return [width - 1] if whole_rows and 4 * outside >= len(rows) else []
    found = []
    for index, column in enumerate(zip(*whole_rows, strict=True)):
        counts = collections.Counter(column)
        tags = sum(count for cell, count in counts.items() if parse_tag(cell))
        # Zeros or dashes count as tags if nearly all the other cells are tags such as B-PER.
        outside = sum(counts[cell] for cell in OTHER_OUTSIDE_TAGS)
        has_types = any(len(cell) > 2 and _CLEAR_TAG.fullmatch(cell) for cell in counts)
        if has_types and 10 * tags >= 7 * (len(column) - outside):
            tags += outside
        if 2 * tags >= len(rows):
            found.append(index)
    return found


def _id_columns(
    columns: Sequence[Column], header: list[str], others: list[int], blocks: int
) -> list[int]:
    """Return the indices of a CoNLL file's columns that hold sentence or document ids.

    `others` are the candidates: the columns without tags. `blocks` is the number of parts into
    which blank rows divide the file. Unless it comes first or its header names it as an id, a
    column counts only if its value changes more often than that.
    """
    found = []
    # pandas may have put the number of each row first.
    leading = others[:-1][: 2 if all(map(str.isdigit, columns[0])) else 1]
    for index in others if len(others) > 1 else ():
        cells = columns[index]
        runs = [value for value, _ in itertools.groupby(filter(None, cells))]
        is_steady = 0 < 2 * len(runs) <= len(cells)
        has_unique_runs = len(set(runs)) == len(runs)
        is_numbered = all(re.search(r"\d", value) for value in runs)
        if (
            _ID_HEADER.fullmatch(header[index])
            or (index in leading and is_steady and has_unique_runs)
            or (
                len(runs) > blocks
                and is_steady
                and is_numbered
                and (has_unique_runs or _counts_up(runs))
            )
        ):
            found.append(index)
    return found


def _ids_replace_blank_rows(
    lines: list[str], separator: str, ids: list[int], has_header: bool
) -> bool:
    """Return whether a CoNLL file marks its sentences by the id columns `ids`, not by blank rows.

    That is so if an id is left empty, or changes where there is no blank row.
    """
    previous: list[str] | None = None
    for line in lines[:_SAMPLED_ROWS] if ids else ():
        cells = split_cells(line, separator)
        if not any(cells) or len(cells) <= max(ids) or line.startswith(("#", DOCUMENT_START)):
            previous = None
        elif has_header:
            has_header = False
        else:
            current = [cells[index] for index in ids]
            if "" in current or previous not in (None, current):
                return True
            previous = current
    return False


def _counts_up(values: list[str]) -> bool:
    """Return whether the numbers in the values rise, except where they restart from 0 or 1."""
    numbers = [int(re.findall(r"\d{1,18}", value)[-1]) for value in values]
    return all(after > before or after <= 1 for before, after in itertools.pairwise(numbers))


def _counts_words(cells: Column) -> bool:
    """Return whether a column counts the words of each sentence, and restarts at least once."""
    if not all(cell.isdecimal() and len(cell) < 9 for cell in cells):
        return False
    numbers = list(map(int, cells))
    steps = (after in (before + 1, numbers[0]) for before, after in itertools.pairwise(numbers))
    return all(steps) and 1 < numbers.count(numbers[0]) < len(numbers)


def _word_column(
    columns: Sequence[Column], header: list[str], others: list[int], ids: list[int]
) -> int:
    """Return the index of a CoNLL file's column of words, out of the tagless columns `others`.

    It is the one that the header names so, or else the first that holds neither numbers nor the
    sentence ids of the columns `ids`.
    """
    for index in others:
        if _WORD_HEADER.fullmatch(header[index]):
            return index
    candidates = [index for index in others if index not in ids] or others
    for index in candidates:
        if not all(map(str.isdigit, columns[index][1:] or columns[index])):
            return index
    return candidates[0]


def _entity_columns(name: str, columns: Sequence[Column], word: int, tags: list[int]) -> list[int]:
    """Return those of a CoNLL file's tag columns `tags` that hold entities, as indices.

    Several columns are levels of nesting, unless the first holds syntactic chunks. An unclear case
    is an error that names the file `name`. `word` is the index of the column of words.
    """
    tags = [index for index in tags if index != word]
    if len(tags) < 2:
        return tags
    first, *later = (
        {
            chunk[:3]
            for chunk in chunks_of([cell if is_tag(cell) else "O" for cell in columns[index]])
        }
        for index in tags
    )
    inner = set().union(*later)
    numbers = [str(index + 1) for index in tags]
    if 2 * len(first & inner) > len(inner):
        raise UserError(
            f"{name}: the columns {' and '.join(numbers)} mostly mark the same entities, as gold "
            f"tags and a model's predictions do. Choose one, as in "
            f"entities.tag_columns={numbers[0]}."
        )
    if {label for *_, label in first} & {label for *_, label in inner}:
        return tags
    covered = {row for start, stop, _ in first for row in range(start, stop)}
    is_chunked = len(covered) >= _MIN_CHUNKED_FRACTION * len(columns[word])
    # Chunks cover all but the punctuation, and CoNLL-2003 has them after the parts of speech.
    if is_chunked and tags[0] > word + 1:
        return tags[1:]
    is_nested = all(covered.issuperset(range(start, stop)) for start, stop, _ in inner)
    if not inner or (is_nested and not is_chunked):
        return tags
    raise UserError(
        f"{name}: the columns {' and '.join(numbers)} have tags of different types. Set "
        f"entities.tag_columns={numbers[-1]} if only the last has entities, or "
        f"={','.join(numbers)} if all have."
    )


def _refuse_columns_of_lists(
    name: str, columns: Sequence[Column], unused: list[int], tags: list[int]
) -> None:
    """Refuse an unused column that holds lists, which is how some corpora write relations."""
    for index in unused:
        if all(len(cell) > 1 and cell[0] == "[" and cell[-1] == "]" for cell in columns[index]):
            raise UserError(
                f"{name}: column {index + 1} seems to hold labels ({columns[index][0][:40]}), but "
                "it is not read. Convert the file to a format with relations, or read only the "
                f"entities by setting entities.tag_columns={_numbers(tags).replace(' ', '')}."
            )
