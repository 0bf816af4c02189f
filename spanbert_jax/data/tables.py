"""Reads and writes CSV and TSV as people, spreadsheets and GLUE save them."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

from spanbert_jax.runtime import storage, text_files
from spanbert_jax.runtime.errors import UserError

Row = tuple[int, list[str]]  # With the line on which it starts.

_SEPARATOR_LINE = re.compile(r"sep=(.)\n", re.IGNORECASE)
_QUOTED = r'"(?:[^"]|"")*+"'
_ALL_QUOTES_ARE_SYNTAX = re.compile(rf'(?:(?:{_QUOTED}|[^"\t\n]*+)[\t\n])*+')
# A spreadsheet would run a cell that starts like this as a formula.
_FORMULA = re.compile(r"'*(?:[=@]|[+-](?![\d.]+$))")


def read_rows(path: storage.Path) -> list[Row]:
    """Every row that has content, the header included. All have the same number of cells."""
    text = text_files.read_text(path).rstrip("\n") + "\n"
    if declared := _SEPARATOR_LINE.match(text):
        text = "\n" + text[declared.end() :]
    separator = declared[1] if declared else _find_separator(text, path)

    if separator != "\t" or _is_quoted_tsv(text):
        rows = _parse_quoted(text, separator, path)
    else:
        rows = [
            (number, line.split("\t")) for number, line in enumerate(text.split("\n"), 1) if line
        ]
    # In a table of one column, a lone "" is an empty text and not a blank line.
    is_narrow = all(len(cells) < 2 for _, cells in rows)
    rows = [(line, x) for line, x in rows if "".join(x).strip() or (is_narrow and x == [""])]
    if not rows:
        raise UserError(f"{path} is empty. Name a file with examples.")
    width = len(rows[0][1])
    for line, cells in rows:
        if len(cells) != width:
            raise UserError(
                f"{path}, line {line}: {len(cells)} cells, but line {rows[0][0]} has {width}. "
                "Start the file with its header, complete any short row, and quote any text that "
                f"holds {separator!r}."
            )
    return rows


def write_rows(path: storage.Path, rows: Iterable[Sequence[str]], separator: str = "\t") -> None:
    written = io.StringIO()
    guarded = ([f"'{cell}" if _FORMULA.match(cell) else cell for cell in row] for row in rows)
    csv.writer(written, delimiter=separator, lineterminator="\n").writerows(guarded)
    storage.write_bytes(path, written.getvalue().encode())


def unguarded(cell: str) -> str:
    """Undoes the apostrophe with which `write_rows` keeps a cell from being a formula."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _find_separator(text: str, path: storage.Path) -> str:
    first = next((line for line in text.split("\n", 100) if line.strip()), "")
    unquoted = re.sub(_QUOTED, "", first)
    if "\t" in first:
        return "\t"
    if found := [separator for separator in ",;|" if separator in unquoted]:
        return max(found, key=unquoted.count)
    return "," if text_files.plain_suffix(path) == ".csv" else "\t"


def _is_quoted_tsv(text: str) -> bool:
    """In GLUE's files quotes are text. A spreadsheet's are syntax, which a doubled one, a quoted
    header, or rows that are ragged without them give away."""
    if '"' not in text or not _ALL_QUOTES_ARE_SYNTAX.fullmatch(text):
        return False
    widths = {line.count("\t") for line in text.split("\n") if line.strip()}
    return '""' in text or text.lstrip().startswith('"') or len(widths) > 1


def _parse_quoted(text: str, separator: str, path: storage.Path) -> list[Row]:
    csv.field_size_limit(text_files.MAX_JSON_LINE_CHARACTERS)
    reader = csv.reader(
        io.StringIO(text), delimiter=separator, strict=True, skipinitialspace=separator != "\t"
    )
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"{path}, line {line}: bad quoting ({error}). Put a text that holds quotes between "
            'quotes, and write each inner one as "".'
        ) from error
    return rows
