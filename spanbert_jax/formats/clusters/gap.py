"""GAP: a passage with one pronoun and two names, and whether the pronoun refers to each."""

import bisect
import re
from collections.abc import Iterator
from typing import Any

from spanbert_jax.data import records, tables
from spanbert_jax.data.json_files import check_unicode
from spanbert_jax.document import Clusters, Document, Documents, Edges, Span
from spanbert_jax.formats.clusters.mentions import as_document, clusters_of
from spanbert_jax.formats.files import examples_in
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile

NAME = "GAP"
_ANSWERS = {"true": True, "1": True, "false": False, "0": False}


def read(path: InputFile) -> Iterator[Document]:
    """A document's `arguments` are its pronoun and its two names."""
    container = records.container_of(path) or "tsv"
    for number, (location, given) in enumerate(examples_in(path, container), 1):
        record = {re.sub("[_ ]", "-", name.lower()): x for name, x in given.items()}
        text = check_unicode(str(_cell(record, "text", location)), location)
        document = as_document(text, location).replace(
            id=str(record.get("id", number)),
            arguments=tuple(_span(record, x, text, location) for x in ("pronoun", "a", "b")),
            format=NAME,
            path=str(path),
        )
        if len(set(marked_spans(document))) < 3:
            raise UserError(f"{location}: the pronoun and the names must be different words.")
        if any(record.get(x) not in (None, "") for x in ("a-coref", "b-coref")):
            answers = [_cell(record, x, location) for x in ("a-coref", "b-coref")]
            document = _answered(document, answers, location)
        yield document


def marked_spans(document: Document) -> list[Edges]:
    """The words of the pronoun and of the two names."""
    starts = [start for start, _ in document.offsets or ()]
    return [
        (bisect.bisect_right(starts, x.start) - 1, bisect.bisect_left(starts, x.end))
        for x in document.arguments
    ]


def answers_of(document: Document) -> tuple[bool, bool]:
    """Whether the clusters put each name with the pronoun.

    GAP has no rule for a mention's edges, so each stands for the mention that overlaps it best.
    """
    owners = {span: n for n, cluster in enumerate(document.clusters or []) for span in cluster}

    def cluster_of(marked: Edges) -> int | None:
        def overlap(span: Edges) -> float:
            (first, start), (stop, last) = map(sorted, zip(span, marked, strict=True))
            return (stop - start) / (last - first)

        return owners.get(max((x for x in owners if overlap(x) > 0), key=overlap, default=marked))

    pronoun, *names = marked_spans(document)
    own = owners.get(pronoun)
    first, second = (own is not None and cluster_of(name) == own for name in names)
    return first, second


def write(path: storage.Path, predicted: Documents) -> None:
    """GAP's scorer takes these three columns, without a header."""
    rows = ([x.id, *(str(answer).upper() for answer in answers_of(x))] for x in predicted)
    tables.write_rows(path, rows)


def read_predictions(path: storage.Path, gold: Documents) -> list[Document]:
    rows, wanted = {}, {x.id for x in gold}
    for line, (name, *answers) in tables.read_rows(path):
        name, location = tables.unguarded(name.strip()), f"{path}, line {line}"
        if len(answers) != 2:
            raise UserError(f"{location}: give three columns, with the ID, A-coref and B-coref.")
        if name in rows or not (name in wanted or name.lower() == "id"):
            raise UserError(f"{location}: {name!r} is repeated or not in the gold. Remove it.")
        rows[name] = answers, location
    if lacking := next((x for x in gold if x.id not in rows), None):
        raise UserError(f"{lacking.location}: no prediction for {lacking.id!r}. Add it.")
    return [_answered(x, *rows[x.id]) for x in gold]


def _answered(document: Document, cells: list[Any], location: str) -> Document:
    answers = [_ANSWERS.get(str(cell).strip().lower()) for cell in cells]
    if None in answers:
        raise UserError(f"{location}: A-coref and B-coref must each be TRUE or FALSE.")
    entities = [0, *(0 if is_same else n for n, is_same in enumerate(answers, 1))]
    clusters: Clusters = clusters_of(zip(entities, marked_spans(document), strict=True), location)
    return document.replace(clusters=clusters)


def _cell(record: dict[str, Any], name: str, location: str) -> Any:
    if record.get(name) in (None, ""):
        raise UserError(
            f"{location}: GAP's column {name!r} is missing or empty. Start the file with its one "
            "header, and complete or remove any other row."
        )
    return record[name]


def _span(record: dict[str, Any], name: str, text: str, location: str) -> Span:
    words, offset = (str(_cell(record, x, location)).strip() for x in (name, f"{name}-offset"))
    offset = offset.removesuffix(".0")  # As pandas writes it.
    if not (
        words and offset.isdecimal() and len(offset) < 10 and text.startswith(words, int(offset))
    ):
        raise UserError(
            f"{location}: the text does not have {words[:40]!r} at {name}-offset {offset[:20]}. "
            "Give the number of characters before it."
        )
    return Span(int(offset), int(offset) + len(words), name)
