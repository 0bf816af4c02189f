"""GLiNER: `tokenized_text`, and `ner` with each entity as [first word, last word, type]."""

from typing import Any

from spanbert_jax.data.json_files import required_field
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.base import ALL_CONTAINERS, Format, Kind, Parsed, Source, rewrite_records
from spanbert_jax.formats.entities import word_spans
from spanbert_jax.formats.entities.character_spans import new_record
from spanbert_jax.formats.report import FieldAudit

_FIELDS = word_spans.COMMON_FIELDS | {"tokenized_text", "ner"}
# These list the types that GLiNER is prompted with.
_PROMPT_FIELDS = ("label", "ner_labels", "negatives", "ner_negatives")


def read(source: Source) -> Parsed:
    """Read GLiNER's JSON, which has `tokenized_text` and `ner` in each record."""
    audit, documents = FieldAudit(source.report, source.needs_labels, _FIELDS), []
    for number, (location, record) in enumerate(source.objects()):
        words = required_field(record, "tokenized_text", list, location)
        prompts = [name for name in _PROMPT_FIELDS if word_spans.is_list_of(record.get(name), str)]
        document = word_spans.word_document(record, words, number, location, audit, prompts)
        if "ner" in record:
            items = required_field(record, "ner", list, location)
            spans = tuple(word_spans.inclusive_span(document, item) for item in items)
            document = document.replace(spans=spans)
        documents.append(document)
    rewrite = rewrite_records(
        source, lambda record, document: word_spans.without_gold(record) | _annotations(document)
    )
    return Parsed(documents, rewrite)


def write(documents: Documents) -> list[Any]:
    """Return each document as a record of GLiNER's JSON."""
    return [
        new_record(document, {"tokenized_text": document.word_texts} | _annotations(document))
        for document in word_spans.prepare(documents)
    ]


def _annotations(document: Document) -> dict[str, Any]:
    """Return GLiNER's field `ner`, of [first word, last word, type], or {} if unlabelled."""
    spans = word_spans.spans_in_words(document)
    entities = [[first, stop - 1, span.label] for span, (first, stop) in spans]
    return {} if document.spans is None else {"ner": entities}


FORMAT = Format(
    "gliner",
    "GLiNER's JSON",
    Kind.ENTITIES,
    matches=lambda source: "tokenized_text" in source.sample_fields,
    read=read,
    write=write,
    containers=ALL_CONTAINERS,
    is_array=True,
)
