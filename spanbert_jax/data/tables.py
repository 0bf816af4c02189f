"""Reads and writes CSV and TSV as people, spreadsheets and GLUE save them."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from spanbert_jax.runtime import outputs, storage, text_files
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.suffixes import format_suffix
from spanbert_jax.runtime.text_files import File

Row = tuple[int, list[str]]  # With the line on which it starts.

_SEPARATOR_LINE = re.compile(r"sep=(.)\n", re.IGNORECASE)
_QUOTED = r'"(?:[^"]|"")*+"'
_ALL_QUOTES_ARE_SYNTAX = re.compile(rf'(?:(?:{_QUOTED}|[^"\t\n]*+)[\t\n])*+')
_MOST_LINES_IN_A_CELL = 100_000
# A spreadsheet would run a cell that starts like this as a formula.
_FORMULA = re.compile(r"'*(?:[=@\t\r]|[+-](?![\d.]+$))")


def read_rows(path: File) -> Iterator[Row]:
    """Streams every row that has content, the header included. All have as many cells."""
    beginning = text_files.read_beginning(path)
    separator, skipped = separator_of(path), bool(_SEPARATOR_LINE.match(beginning))
    lines = itertools.islice(text_files.read_lines(path), skipped, None)
    if separator != "\t" or _is_quoted_tsv(path):
        rows = _parse_quoted((f"{line}\n" for _, line in lines), separator, 1 + skipped, path)
    else:
        rows = ((number, line.split("\t")) for number, line in lines if line)
    first: Row | None = None
    for line, cells in rows:
        # In a table of one column, a lone "" is an empty text and not a blank line.
        if not "".join(cells).strip() and not (first and len(first[1]) == 1 and cells == [""]):
            continue
        first = first or (line, cells)
        if len(cells) != len(first[1]):
            title = f"If line {first[0]} is a title, remove it. " * (len(first[1]) == 1)
            raise UserError(
                f"{path}, line {line}: {len(cells)} cells, but line {first[0]} has "
                f"{len(first[1])}. {title}Start the file with its header, complete any short row, "
                f"and quote any text that holds {separator!r}."
            )
        yield line, cells
    if first is None:
        raise UserError(f"{path} is empty. Name a file with examples.")


def separator_of(path: File) -> str:
    beginning, said = text_files.read_beginning(path), getattr(path, "format", None)
    if declared := _SEPARATOR_LINE.match(beginning):
        return declared[1]
    first = next((line for line in beginning.split("\n", 100) if line.strip()), "")
    unquoted = re.sub(_QUOTED, "", first)
    found = [separator for separator in ",;|" if separator in unquoted]
    if said == "tsv" or ("\t" in first and not (said == "csv" and found)):
        return "\t"
    if found:
        return max(found, key=unquoted.count)
    return "," if said == "csv" or text_files.plain_suffix(path) == ".csv" else "\t"


def is_table(path: storage.Path) -> bool:
    """Whether an output's name asks for a table."""
    return format_suffix(path.name) in (".csv", ".tsv")


def separator_for(path: storage.Path) -> str:
    return "," if format_suffix(path.name) == ".csv" else "\t"


def write_rows(path: storage.Path, rows: Iterable[Sequence[str]]) -> None:
    separator = separator_for(path)
    outputs.write_file(path, encode_rows(rows, separator), "csv" if separator == "," else "tsv")


def encode_rows(rows: Iterable[Sequence[str]], separator: str) -> Iterator[bytes]:
    for row in rows:
        line = io.StringIO()
        # The writer quotes a line break only if it is part of the line terminator.
        writer = csv.writer(line, delimiter=separator, lineterminator="\r\n")
        writer.writerow(map(guarded, row))
        yield line.getvalue().removesuffix("\r\n").encode() + b"\n"


def guarded(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) else cell


def unguarded(cell: str) -> str:
    """Undoes the apostrophe with which `guarded` keeps a cell from being a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _is_quoted_tsv(path: File) -> bool:
    """In GLUE's files quotes are text. A spreadsheet's are syntax, which a doubled one, a quoted
    header, or rows that are ragged without them give away. This takes a pass over the file."""
    widths, quotes = set(), 0
    held: list[str] = []
    has_quotes, is_syntax = False, text_files.read_beginning(path).lstrip().startswith('"')
    for _, line in text_files.read_lines(path):
        widths |= {line.count("\t")} if line.strip() else set()
        if not held and '"' not in line:
            continue
        has_quotes, is_syntax, quotes = True, is_syntax or '""' in line, quotes + line.count('"')
        held.append(f"{line}\n")
        if quotes % 2 == 0:  # So the row ends here.
            if not _ALL_QUOTES_ARE_SYNTAX.fullmatch("".join(held)):
                return False
            held = []
        elif len(held) > _MOST_LINES_IN_A_CELL:
            return False
    return has_quotes and not held and (is_syntax or len(widths) > 1)


def _parse_quoted(lines: Iterator[str], separator: str, first: int, path: File) -> Iterator[Row]:
    csv.field_size_limit(text_files.MAX_RECORD_CHARACTERS)
    line = first
    try:
        reader = csv.reader(
            lines, delimiter=separator, strict=True, skipinitialspace=separator not in "\t "
        )
        for cells in reader:
            yield line, cells
            line = first + reader.line_num
    except (csv.Error, ValueError) as error:
        raise UserError(
            f"{path}, line {line}: bad quoting ({error}). Put a text that holds quotes between "
            'quotes, and write each inner one as "".'
        ) from error
