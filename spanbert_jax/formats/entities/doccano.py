"""doccano's exports, and any other records with a text and spans that count characters."""

from typing import Any

from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.annotators import choose_annotation
from spanbert_jax.formats.base import ALL_CONTAINERS, Format, Kind, Parsed, Source
from spanbert_jax.formats.entities.character_spans import (
    CharacterRecords,
    cluster_fields,
    new_record,
    span_like,
)
from spanbert_jax.formats.entities.spans import outer_first


def matches(source: Source) -> bool:
    """Return whether a file's records have a text field, as doccano's do. It may be `data`."""
    fields = source.sample_fields
    return source.config.data.text_field in fields or isinstance(fields.get("data"), str)


def read(source: Source) -> Parsed:
    """Read doccano's export, or any records with a text and entities with character offsets."""
    text_field = source.config.data.text_field
    reader, raw_documents = CharacterRecords(source, {"annotation_approver"}), []
    for number, (location, record) in enumerate(source.objects()):
        if "data" in record and text_field not in record:
            record = {text_field if name == "data" else name: v for name, v in record.items()}
        if isinstance(record.get("annotations"), list):
            record = record | {"annotations": _of_one_user(record["annotations"], location, source)}
        raw_documents.append(reader.raw_document(record, number, location))
    return reader.finish(raw_documents)


def write(documents: Documents) -> list[Any]:
    """Return records as doccano imports them into a project with relations."""
    return [new_record(document, fields_of(document)) for document in documents]


def _of_one_user(spans: list[Any], location: str, source: Source) -> list[Any]:
    """Choose one annotator's spans. Older versions of doccano list those of all users together."""
    by_user: dict[str, list[Any]] = {}
    for span in spans:
        by_user.setdefault(str(span.get("user")) if isinstance(span, dict) else "", []).append(span)
    annotations = [{"spans": user_spans} for user_spans in by_user.values()]
    chosen = choose_annotation(annotations, location, source.report)
    return chosen["spans"] if chosen else []


def fields_of(document: Document) -> dict[str, Any]:
    """Return a document's text, entities, relations and clusters as doccano's JSON fields."""
    fields = {"text": document.text} | cluster_fields(document)
    if document.spans is None:
        return fields
    ids = {span: number for number, span in enumerate(outer_first(document.spans))}
    return fields | {
        "entities": [span_like({"start_offset": 0}, document, *item) for item in ids.items()],
        "relations": [
            {"id": number, "from_id": ids[subject], "to_id": ids[target], "type": label}
            for number, (subject, target, label) in enumerate(document.relations)
        ],
    }


FORMAT = Format(
    "doccano",
    "records with character spans",
    Kind.ENTITIES,
    matches,
    read,
    write,
    containers=ALL_CONTAINERS,
)
