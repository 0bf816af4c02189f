"""Parses the lists that a table stores as text in its cells."""

import ast
import json
import re
from typing import Any

from spanbert_jax.runtime.errors import UserError

# The columns that must hold a whole list if they begin with a bracket.
_LIST_COLUMNS = {"tokens", "words", "ner_tags", "tags", "ner", "labels", "label", "entities"}
_LIST_COLUMNS |= {"ents", "spans"}
_KNOWN_COLUMNS = {*_LIST_COLUMNS, "annotation_id", "annotated_types", "annotated_ranges"}
_TEXT_COLUMNS = {"text", "sentence", "question", "context", "id"}
_PRINTED_ITEM = re.compile(r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+"|-?\d{1,18}""")
_PRINTED_LIST = re.compile(rf"\[\s*+(?:(?:{_PRINTED_ITEM.pattern})[,\s]*+)*+\]")
_LABEL_STUDIO_SPAN = re.compile(r'"end"\s*:\s*\d')
_MAX_PYTHON_LITERAL = 100_000  # In characters. Python's parser is not made for hostile input.


def parse_list_cells(row: dict[str, Any], text_field: str, location: str) -> dict[str, Any]:
    """Return a table's row in which cells such as "['a', 'b']" are parsed into lists.

    JSON, Python or NumPy may have written the lists. The column `text_field` always stays text.
    """
    parsed = {}
    for column, cell in row.items():
        name = column.replace(" ", "_") if column.replace(" ", "_") in _KNOWN_COLUMNS else column
        is_text = name == text_field or name in _TEXT_COLUMNS
        if isinstance(cell, str) and not is_text and cell.lstrip().startswith("["):
            try:
                cell = _parse_list(cell.strip())
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError) as error:
                if name in _LIST_COLUMNS or _LABEL_STUDIO_SPAN.search(cell):
                    raise UserError(
                        f"{location}: the cell {name!r} is not a whole list. Repair it or, if "
                        "NumPy has shortened it with three dots, save the data as JSON Lines."
                    ) from error
        parsed[name] = cell
    return parsed


def _parse_list(cell: str) -> Any:
    """Parse a cell that begins with a bracket, and raise an error if it is not a list."""
    if _PRINTED_LIST.fullmatch(cell):
        return [ast.literal_eval(item) for item in _PRINTED_ITEM.findall(cell)]
    try:
        return json.loads(cell)
    except ValueError:
        if len(cell) > _MAX_PYTHON_LITERAL:
            raise
        return json.loads(json.dumps(ast.literal_eval(cell)))  # This turns tuples into lists.
