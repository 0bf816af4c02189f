"""spaCy's training examples, which are pairs of a text and its annotations, and `Doc.to_json`."""

from typing import Any

from spanbert_jax.data.json_files import required_field
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.base import (
    ALL_CONTAINERS,
    Format,
    Kind,
    Parsed,
    Source,
    rewrite_records,
)
from spanbert_jax.formats.entities.character_spans import CharacterRecords
from spanbert_jax.formats.entities.spans import outer_first
from spanbert_jax.runtime.errors import UserError


def matches(source: Source) -> bool:
    """Return whether a file is spaCy's JSON: [text, annotations] pairs, or groups of `spans`."""
    if any(_is_pair(record) for _, record in source.sample[:1]):
        return True
    fields = source.sample_fields
    return source.config.data.text_field in fields and isinstance(fields.get("spans"), dict)


def read(source: Source) -> Parsed:
    """Read spaCy's JSON examples as documents. The spans of all span groups count as entities."""
    reader, raw_documents = CharacterRecords(source), []
    for number, (location, example) in enumerate(source.records):
        record = as_object(example, source.config.data.text_field, location)
        span_fields = None
        if isinstance(groups := record.get("spans"), dict) and groups:
            spans = [
                span for name in groups for span in required_field(groups, name, list, location)
            ]
            record = record | {"spans": spans}
            span_fields = ["spans"] if spans and not record.get("ents") else None
        raw_documents.append(reader.raw_document(record, number, location, span_fields))

    def update(example: Any, document: Document) -> Any:
        """Return a spaCy example with the document's predicted entities in place of its own."""
        if _is_pair(example):
            return [example[0], reader.with_entities(example[1], document)]
        return reader.with_entities(example, document)

    return reader.finish(raw_documents)._replace(rewrite=rewrite_records(source, update))


def write(documents: Documents) -> list[Any]:
    """Return spaCy's [text, {"entities": ...}] pair for each document, without id or metadata."""
    return [
        [
            document.text,
            {}
            if document.spans is None
            else {"entities": [s[:3] for s in outer_first(document.spans)]},
        ]
        for document in documents
    ]


def as_object(example: Any, text_field: str, location: str) -> dict[str, Any]:
    """Turn spaCy's [text, annotations] pair into one dict, with the text under `text_field`.

    A dict is returned as it is, and anything else is an error.
    """
    if _is_pair(example):
        return {text_field: example[0]} | example[1]
    if not isinstance(example, dict):
        raise UserError(
            f"{location}: this record is not a JSON object. Write it as fields in braces."
        )
    return example


def _is_pair(example: Any) -> bool:
    """Return whether a JSON value has the shape of spaCy's [text, {annotations}] examples."""
    return isinstance(example, list) and len(example) == 2 and isinstance(example[1], dict)


FORMAT = Format(
    "spacy", "spaCy's JSON", Kind.ENTITIES, matches, read, write, containers=ALL_CONTAINERS
)
