"""GAP: a passage with one pronoun and two names, and whether the pronoun refers to each name."""

import bisect
import re
from typing import Any

from spanbert_jax.data import records, tables
from spanbert_jax.data.json_files import check_unicode
from spanbert_jax.document import Document, Documents, Edges, Span
from spanbert_jax.formats.base import Format, Kind, Parsed, Source
from spanbert_jax.formats.clusters.mentions import (
    clusters_in_characters,
    clusters_in_words,
    clusters_of,
    document_of_text,
)
from spanbert_jax.formats.report import FieldAudit
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError

_ANSWERS = {"true": True, "1": True, "false": False, "0": False}
_ROLES = ("pronoun", "a", "b")
_ANSWER_COLUMNS = ("a-coref", "b-coref")
_COLUMNS = {"id", "text", *_ROLES, *(f"{role}-offset" for role in _ROLES), *_ANSWER_COLUMNS}


def read(source: Source) -> Parsed:
    """Read the GAP pronoun benchmark, with a document for each passage, pronoun and two names."""
    audit, documents = FieldAudit(source.report, source.needs_labels, _COLUMNS, {"url", ""}), []
    rows = records.read_records(source.file, source.container or "tsv")
    for number, (location, row) in enumerate(rows, 1):
        record = {re.sub("[_ ]", "-", name.lower()): cell for name, cell in row.items()}
        text = check_unicode(str(_required_cell(record, "text", location)), location)
        document = document_of_text(text, location).replace(
            id=str(record.get("id", number)),
            arguments=tuple(_span(record, role, text, location) for role in _ROLES),
            metadata=audit.metadata(record, location),
        )
        if len(set(marked_spans(document))) < 3:
            raise UserError(
                f"{location}: the pronoun and the two names must be different words. Correct "
                "their offsets."
            )
        if any(record.get(name) not in (None, "") for name in _ANSWER_COLUMNS):
            answers = [_required_cell(record, name, location) for name in _ANSWER_COLUMNS]
            document = _with_answers(document, answers, location)
        documents.append(document)
    return Parsed(documents)


def marked_spans(document: Document) -> list[Edges]:
    """Return the word ranges of a GAP example's pronoun, name A and name B, with exclusive ends."""
    starts = [start for start, _ in document.word_offsets]
    return [
        (bisect.bisect_right(starts, span.start) - 1, bisect.bisect_left(starts, span.end))
        for span in document.arguments
    ]


def answers_of(document: Document) -> tuple[bool, bool]:
    """Return whether a GAP example's clusters link its pronoun to name A, and whether to name B.

    GAP has no rule for a mention's edges, so a name stands for the mention that overlaps it best.
    """
    clusters = enumerate(clusters_in_words(document))
    cluster_by_mention = {mention: number for number, cluster in clusters for mention in cluster}

    def cluster_of(name: Edges) -> int | None:
        """Return the cluster number of the mention that best overlaps a name's words, or None."""

        def overlap(mention: Edges) -> float:
            """Return the intersection over union of a mention and the name, or <= 0 if disjoint."""
            shared = min(mention[1], name[1]) - max(mention[0], name[0])
            return shared / (max(mention[1], name[1]) - min(mention[0], name[0]))

        overlapping = (mention for mention in cluster_by_mention if overlap(mention) > 0)
        return cluster_by_mention.get(max(overlapping, key=overlap, default=name))

    pronoun, first, second = marked_spans(document)
    if (cluster := cluster_by_mention.get(pronoun)) is None:
        return False, False
    return cluster_of(first) == cluster, cluster_of(second) == cluster


def write_predictions(path: storage.Path, predicted: Documents) -> None:
    """Write the three columns that GAP's scorer takes (ID, A-coref, B-coref), without a header."""
    rows = ([doc.id, *(str(answer).upper() for answer in answers_of(doc))] for doc in predicted)
    tables.write_rows(path, rows)


def read_predictions(path: storage.Path, gold: Documents) -> list[Document]:
    """Return GAP's gold documents with the clusters that a file of TRUE/FALSE answers implies."""
    rows, gold_ids = {}, {document.id for document in gold}
    for line, (name, *answers) in tables.read_rows(path):
        name, location = tables.unescape_formula(name.strip()), f"{path}, line {line}"
        if len(answers) != 2:
            raise UserError(f"{location}: give three columns, with the ID, A-coref and B-coref.")
        if name in rows or not (name in gold_ids or name.lower() == "id"):
            raise UserError(
                f"{location}: the ID {name!r} is repeated or not in the gold file. Remove the row."
            )
        rows[name] = answers, location
    if missing := next((document for document in gold if document.id not in rows), None):
        raise UserError(f"{missing.location}: no prediction for {missing.id!r}. Add one to {path}.")
    return [_with_answers(document, *rows[document.id]) for document in gold]


def _with_answers(document: Document, cells: list[Any], location: str) -> Document:
    """Return a GAP example with clusters that link its pronoun to each name whose cell is TRUE.

    `cells` has the values of A-coref and B-coref.
    """
    answers = [_ANSWERS.get(str(cell).strip().lower()) for cell in cells]
    if None in answers:
        raise UserError(f"{location}: A-coref and B-coref must each be TRUE or FALSE.")
    numbers = [0, *(0 if is_same else number for number, is_same in enumerate(answers, 1))]
    clusters = clusters_of(zip(numbers, marked_spans(document), strict=True), location)
    return document.replace(clusters=clusters_in_characters(clusters, document.word_offsets))


def _required_cell(record: dict[str, Any], name: str, location: str) -> Any:
    """Return the cell `name` of a GAP row, and raise an error if it is missing or empty."""
    if record.get(name) in (None, ""):
        raise UserError(
            f"{location}: GAP's column {name!r} is missing or empty. Start the file with its one "
            "header, and complete or remove any other row."
        )
    return record[name]


def _span(record: dict[str, Any], role: str, text: str, location: str) -> Span:
    """Return the character span of a GAP row's "pronoun", "a" or "b", whichever `role` names.

    It is an error if `text` does not have those words at the row's offset.
    """
    words = str(_required_cell(record, role, location)).strip()
    offset = str(_required_cell(record, f"{role}-offset", location)).strip()
    offset = offset.removesuffix(".0")  # pandas writes whole numbers like this.
    is_number = offset.isdecimal() and len(offset) < 10
    if not (words and is_number and text.startswith(words, int(offset))):
        raise UserError(
            f"{location}: the text does not have {words[:40]!r} at {role}-offset {offset[:20]}. "
            "Set that column to the number of characters before those words."
        )
    return Span(int(offset), int(offset) + len(words), role)


FORMAT = Format(
    "gap",
    "GAP",
    Kind.CLUSTERS,
    matches=lambda source: source.match(r"(?i)\s*(?:[^\n]*\n\s*){0,2}?[^\n]*pronoun[-_ ]offset"),
    read=read,
    is_distinctive=True,
)
