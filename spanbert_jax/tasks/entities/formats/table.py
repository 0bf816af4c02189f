"""Predictions as a table with a row for each entity."""

from collections.abc import Sequence

from spanbert_jax.data import tables
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.entities.documents import Document, Found, Span, outer_first

COLUMNS = ["document", "start", "end", "entity", "label", "score"]


def write(path: storage.Path, documents: Sequence[Document], answers: Sequence[Found]) -> None:
    rows = (
        [
            document.id,
            str(x.start),
            str(x.end),
            document.text[x.start : x.end],
            x.label,
            f"{found[x]:.4f}",
        ]
        for document, found in zip(documents, answers, strict=True)
        for x in outer_first(found)
    )
    tables.write_rows(path, [COLUMNS, *rows])


def is_one(path: storage.Path) -> bool:
    return tables.is_table(path) and path.is_file() and next(tables.read_rows(path))[1] == COLUMNS


def read(path: storage.Path, gold: Sequence[Document]) -> list[Found]:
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
    return [dict.fromkeys(spans[document.id]) for document in gold]
