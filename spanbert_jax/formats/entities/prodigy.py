"""Prodigy's exports, both of manual annotation and of yes-or-no decisions on suggested spans."""

from collections.abc import Iterable
from typing import Any

from spanbert_jax.document import Coverage, Document, Documents
from spanbert_jax.formats.annotators import choose_row
from spanbert_jax.formats.base import (
    ALL_CONTAINERS,
    Format,
    Kind,
    Parsed,
    Record,
    Source,
    rewrite_records,
)
from spanbert_jax.formats.entities import coverage
from spanbert_jax.formats.entities.character_spans import (
    SPAN_FIELDS,
    CharacterRecords,
    cluster_fields,
    new_record,
    span_like,
)
from spanbert_jax.formats.entities.offsets import RawDocument, RawSpan
from spanbert_jax.formats.entities.spans import outer_first

ANSWERS = ("accept", "reject", "ignore")
BOOKKEEPING = frozenset(
    {"answer", "_view_id", "_session_id", "_annotator_id", "_timestamp", "_is_binary", "_task_hash"}
    | {"options", "config", "score", "priority", "flagged", "versions", "sessions", "view_id"}
)

_BINARY_VIEWS = ("ner", "spans")
# In these interfaces, spans are only highlighted, and the annotator cannot change them.
_VIEWS_WITHOUT_SPANS = ("choice", "classification", "text", "text_input", "html")
_ANNOTATION_FIELDS = {*SPAN_FIELDS, "relations", "clusters", *coverage.FIELDS}


def matches(source: Source) -> bool:
    """Return whether a file's records have a text, and Prodigy's answers or its list of spans."""
    fields = source.sample_fields
    is_prodigy = fields.get("answer") in ANSWERS or isinstance(fields.get("spans"), list)
    return is_prodigy and source.config.data.text_field in fields


def read(source: Source) -> Parsed:
    """Read a Prodigy export, with a document for each text and only accepted spans as entities."""
    reader, raw_documents = CharacterRecords(source, BOOKKEEPING, {"_input_hash"}, "spans"), []
    groups = rows_by_input(source.objects(), source.config.data.text_field)
    has_unmarked_decisions = _has_unmarked_decisions(groups)
    for number, rows in enumerate(groups):
        decisions, accepted = [], []
        for row in rows:
            if _is_decision(row[1], has_unmarked_decisions):
                decisions.append(row)
            elif row[1].get("_view_id") in _VIEWS_WITHOUT_SPANS and source.needs_labels:
                message = "this row answers a question other than where the entities are"
                source.report.add(row[0], f"{message}, so its spans are not used as labels")
            elif row[1].get("answer") not in ("reject", "ignore"):
                accepted.append(row)
        if accepted and (chosen := choose_row(accepted, source.report)):
            location, record = chosen
            is_reviewed = record.get("answer") == "accept"
            raw_documents.append(reader.raw_document(record, number, location, None, is_reviewed))
            continue
        location, record = rows[0]
        bare = {name: value for name, value in record.items() if name not in _ANNOTATION_FIELDS}
        unlabelled = reader.raw_document(bare, number, location)
        raw_documents.append(_with_decisions(unlabelled, decisions, reader))

    def with_extraction(record: dict[str, Any], document: Document) -> dict[str, Any]:
        """Return a Prodigy record with predicted entities, relations and clusters."""
        stale = {*_ANNOTATION_FIELDS, "answer"}
        return {name: v for name, v in record.items() if name not in stale} | fields_of(document)

    parsed = reader.finish(raw_documents)
    return parsed._replace(rewrite_extraction=rewrite_records(source, with_extraction))


def write(documents: Documents) -> list[Any]:
    """Return each document as a Prodigy record, which is marked as accepted if it has labels."""
    return [
        new_record(
            document, fields_of(document) | ({} if document.spans is None else {"answer": "accept"})
        )
        for document in documents
    ]


def rows_by_input(rows: Iterable[Record], text_field: str) -> list[list[Record]]:
    """Group the (location, record) rows of a Prodigy export that are about the same text.

    A row that has no answer, or that Prodigy has not linked to others, is a group by itself.
    """
    groups: dict[Any, list[Record]] = {}
    for location, record in rows:
        is_marked = "_input_hash" in record or record.get("_view_id") in _BINARY_VIEWS
        key = str(record.get("_input_hash")), str(record.get(text_field))
        groups.setdefault(key if is_marked and "answer" in record else location, []).append(
            (location, record)
        )
    return list(groups.values())


def _has_unmarked_decisions(groups: list[list[Record]]) -> bool:
    """Return whether a Prodigy export seems to hold yes-or-no answers on one span in each row.

    `groups` has the rows of each text. This is needed for rows without `_view_id`, the field that
    names the annotation interface.
    """
    has_several_tasks = any(
        len({str(record.get("_task_hash")) for _, record in rows}) > 1 for rows in groups
    )
    return has_several_tasks and all(
        isinstance(record.get("spans"), list) and len(record["spans"]) == 1
        for rows in groups
        for _, record in rows
    )


def _is_decision(record: dict[str, Any], has_unmarked_decisions: bool) -> bool:
    """Return whether a Prodigy row only answers yes or no to spans that were suggested.

    `has_unmarked_decisions` says whether the file's rows without a `_view_id` are of that kind.
    """
    view = record.get("_view_id")
    is_binary = view in _BINARY_VIEWS or (view is None and has_unmarked_decisions)
    has_spans = isinstance(record.get("spans"), list) and bool(record["spans"])
    return is_binary and has_spans and record.get("answer") in ANSWERS


def _with_decisions(
    unlabelled: RawDocument, decisions: list[Record], reader: CharacterRecords
) -> RawDocument:
    """Add to a document the spans that were accepted or rejected in Prodigy's yes-or-no rows.

    The last answer about each span counts, and the rest of the text is marked as unannotated.
    """
    spans: dict[tuple[int, int, str], RawSpan] = {}
    for location, record in decisions:
        suggested = list(reader.parse_spans(record["spans"], location))
        # Rejecting several spans at once does not say which of them is wrong.
        if record["answer"] == "accept" or (record["answer"] == "reject" and len(suggested) == 1):
            for span in suggested:
                is_rejected = span.is_rejected or record["answer"] == "reject"
                spans[span[:3]] = span._replace(is_rejected=is_rejected)
    if not spans:
        return unlabelled
    return RawDocument(unlabelled.document.replace(coverage=Coverage(ranges=())), [*spans.values()])


def fields_of(document: Document) -> dict[str, Any]:
    """Return a document's text, spans, relations and clusters as Prodigy's JSON fields."""
    if document.spans is None:
        return {"text": document.text} | cluster_fields(document)
    items = {span: span_like(None, document, span, 0) for span in outer_first(document.spans)}
    relations = [
        {"head_span": items[subject], "child_span": items[target], "label": label}
        for subject, target, label in document.relations
    ]
    fields = {"text": document.text, "spans": [*items.values()], "relations": relations}
    return fields | cluster_fields(document)


FORMAT = Format(
    "prodigy", "Prodigy's export", Kind.ENTITIES, matches, read, write, containers=ALL_CONTAINERS
)
