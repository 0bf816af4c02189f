"""Predictions as a table with a row for each entity."""

from spanbert_jax.data import tables
from spanbert_jax.document import Document, Documents, Span
from spanbert_jax.formats.entities.spans import outer_first
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError

COLUMNS = ["document", "start", "end", "entity", "label", "score"]


def write(path: storage.Path, documents: Documents) -> None:
    rows = (
        [
            each.id,
            str(x.start),
            str(x.end),
            each.text[x.start : x.end],
            x.label,
            f"{each.scores[x]:.4f}",
        ]
        for each in documents
        for x in outer_first(each.spans or ())
    )
    tables.write_rows(path, [COLUMNS, *rows])


def is_one(path: storage.Path) -> bool:
    return tables.is_table(path) and path.is_file() and next(tables.read_rows(path))[1] == COLUMNS


def read(path: storage.Path, gold: Documents) -> list[Document]:
    texts = {document.id: document.text for document in gold}
    spans: dict[str, list[Span]] = {key: [] for key in texts}
    for line, cells in list(tables.read_rows(path))[1:]:
        key, start, end, entity, label, _ = map(tables.unguarded, cells)
        is_placed = key in texts and start.isdecimal() and end.isdecimal()
        if not is_placed or texts[key][int(start) : int(end)].split() != entity.split():
            raise UserError(
                f"{path}, line {line}: the gold does not have this text at this place. Predict on "
                "the gold file itself."
            )
        spans[key].append(Span(int(start), int(end), label))
    return [document.replace(spans=tuple(spans[document.id])) for document in gold]
