"""Predictions as a table with a row for each entity."""

from spanbert_jax.data import tables
from spanbert_jax.document import Document, Documents, Span
from spanbert_jax.formats.entities.spans import outer_first
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError

_COLUMNS = ["document", "start", "end", "entity", "label", "score"]


def write(path: storage.Path, documents: Documents) -> None:
    """Write a CSV or TSV row for each predicted entity: document id, offsets, text, type, score."""
    rows = (
        [
            document.id,
            str(span.start),
            str(span.end),
            document.text[span.start : span.end],
            span.label,
            f"{document.scores[span]:.4f}",
        ]
        for document in documents
        for span in outer_first(document.spans or ())
    )
    tables.write_rows(path, [_COLUMNS, *rows])


def is_prediction_table(path: storage.Path) -> bool:
    """Return whether a file is a table of predicted entities, as `spanbert predict` writes it."""
    return tables.is_table(path) and path.is_file() and next(tables.read_rows(path))[1] == _COLUMNS


def read(path: storage.Path, gold: Documents) -> list[Document]:
    """Return the gold documents with their entities replaced by those in a table of predictions."""
    texts = {document.id: document.text for document in gold}
    spans: dict[str, list[Span]] = {key: [] for key in texts}
    for line, cells in list(tables.read_rows(path))[1:]:
        key, start, end, entity, label, _ = map(tables.unescape_formula, cells)
        if key not in texts:  # A brat document may also be named as the first one in its file.
            key = gold[0].id if key == "0" and len(gold) == 1 else key.removesuffix(".ann:0")
        is_placed = key in texts and start.isdecimal() and end.isdecimal()
        if not is_placed or texts[key][int(start) : int(end)].split() != entity.split():
            raise UserError(
                f"{path}, line {line}: the gold file does not have this entity's text at this "
                "place. Run `spanbert predict` on the file that --gold names, and score that "
                "output."
            )
        spans[key].append(Span(int(start), int(end), label))
    return [document.replace(spans=tuple(spans[document.id])) for document in gold]
