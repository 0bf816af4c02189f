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

Row = tuple[int, list[str]]  # The line on which the row starts, and its cells.

_SEPARATOR_LINE = re.compile(r"sep=(.)\n", re.IGNORECASE)
_QUOTED = r'"(?:[^"]|"")*+"'
_ALL_QUOTES_ARE_SYNTAX = re.compile(rf'(?:(?:{_QUOTED}|[^"\t\n]*+)[\t\n])*+')
_MAX_LINES_IN_A_CELL = 100_000
# A spreadsheet would run a cell that starts like this as a formula.
_FORMULA = re.compile(r"'*(?:[=@\t\r]|[+-](?![\d.]+$))")


def read_rows(path: File) -> Iterator[Row]:
    """Yield every row of a CSV or TSV file that is not blank, including the header.

    A file with no rows, or with rows of different lengths, raises a `UserError`.
    """
    beginning = text_files.read_beginning(path)
    separator = separator_of(path)
    skipped = 1 if _SEPARATOR_LINE.match(beginning) else 0  # Excel's "sep=;" line.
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
            title = f"If line {first[0]} is a title, remove it. " if len(first[1]) == 1 else ""
            raise UserError(
                f"{path}, line {line}: {len(cells)} cells, but line {first[0]} has "
                f"{len(first[1])}. {title}Start the file with its header, complete any short row, "
                f"and quote any text that holds {separator!r}."
            )
        yield line, cells
    if first is None:
        raise UserError(f"{path} is empty. Name a file with examples.")


def separator_of(path: File) -> str:
    """Return the character that separates the cells of an existing table, judged by its start."""
    beginning = text_files.read_beginning(path)
    user_format = getattr(path, "format", None)
    if declared := _SEPARATOR_LINE.match(beginning):
        return declared[1]
    first = next((line for line in beginning.split("\n", 100) if line.strip()), "")
    unquoted = re.sub(_QUOTED, "", first)
    candidates = [separator for separator in ",;|" if separator in unquoted]
    if user_format == "tsv" or ("\t" in first and not (user_format == "csv" and candidates)):
        return "\t"
    if candidates:
        return max(candidates, key=unquoted.count)
    return "," if user_format == "csv" or text_files.uncompressed_suffix(path) == ".csv" else "\t"


def is_table(path: storage.Path) -> bool:
    """Return whether a file's name ends in .csv or .tsv, ignoring a suffix such as .gz."""
    return format_suffix(path.name) in (".csv", ".tsv")


def separator_for(path: storage.Path) -> str:
    """Return the separator to write: a comma for a .csv file, and otherwise a tab."""
    return "," if format_suffix(path.name) == ".csv" else "\t"


def write_rows(path: storage.Path, rows: Iterable[Sequence[str]]) -> None:
    """Write rows to an output file, as CSV if its name ends in .csv and otherwise as TSV."""
    separator = separator_for(path)
    outputs.write_file(path, encode_rows(rows, separator), "csv" if separator == "," else "tsv")


def encode_rows(rows: Iterable[Sequence[str]], separator: str) -> Iterator[bytes]:
    """Yield each row as one line of UTF-8, quoted where needed and with formulas escaped."""
    for row in rows:
        line = io.StringIO()
        # The writer quotes a line break only if it is part of the line terminator.
        writer = csv.writer(line, delimiter=separator, lineterminator="\r\n")
        writer.writerow(map(escape_formula, row))
        yield line.getvalue().removesuffix("\r\n").encode() + b"\n"


def escape_formula(cell: str) -> str:
    """Put an apostrophe before a cell that a spreadsheet would otherwise run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that keeps a spreadsheet from running a cell as a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _is_quoted_tsv(path: File) -> bool:
    """Return whether the quotes in a TSV file are CSV-style quoting, and not part of the text.

    In GLUE's files they are text. A spreadsheet's quoting shows in a doubled quote, a quoted
    header, or rows that would otherwise differ in length. This reads the whole file.
    """
    widths = set()
    quotes = 0
    row_lines: list[str] = []
    has_quotes = False
    is_syntax = text_files.read_beginning(path).lstrip().startswith('"')
    for _, line in text_files.read_lines(path):
        if line.strip():
            widths.add(line.count("\t"))
        if not row_lines and '"' not in line:
            continue
        has_quotes = True
        is_syntax = is_syntax or '""' in line
        quotes += line.count('"')
        row_lines.append(f"{line}\n")
        if quotes % 2 == 0:  # No quote is open, so the row ends here.
            if not _ALL_QUOTES_ARE_SYNTAX.fullmatch("".join(row_lines)):
                return False
            row_lines = []
        elif len(row_lines) > _MAX_LINES_IN_A_CELL:
            return False
    return has_quotes and not row_lines and (is_syntax or len(widths) > 1)


def _parse_quoted(lines: Iterator[str], separator: str, first: int, path: File) -> Iterator[Row]:
    """Yield the rows of a quoted table, whose first line has the number `first` in the file."""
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
