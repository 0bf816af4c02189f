"""SpERT: `tokens`, `entities` that count words with an exclusive end, and indexed `relations`."""

from typing import Any

from spanbert_jax.data.json_files import required_field
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.base import ALL_CONTAINERS, Format, Kind, Parsed, Source, rewrite_records
from spanbert_jax.formats.entities import offsets, tokens, word_spans
from spanbert_jax.formats.entities.character_spans import new_record
from spanbert_jax.formats.report import FieldAudit
from spanbert_jax.runtime.errors import UserError

_FIELDS = word_spans.COMMON_FIELDS | {"tokens", "entities", "relations"}
_PART_KEYS = word_spans.RELATION_KEYS | {"start", "end", "text", "id"}


def matches(source: Source) -> bool:
    """Return whether a file is SpERT's JSON: words, and typed entities with word offsets."""
    fields, text_field = source.sample_fields, source.config.data.text_field
    if "entities" not in fields or not tokens.words_field(fields) or tokens.has_tags(source):
        return False
    entities = [
        (record, item)
        for _, record in source.sample
        if isinstance(record, dict) and isinstance(record.get("entities"), list)
        for item in record["entities"]
    ]
    if not all(isinstance(item, dict) and "type" in item for _, item in entities):
        return False
    if not entities or text_field not in fields:
        return True
    # With both a text and its words, the offsets must show which of the two they count.
    if not all(_fits_words(record, item) for record, item in entities):
        return False
    if all(_fits_characters(str(record.get(text_field)), item) for record, item in entities):
        raise UserError(
            f"{source.sample[0][0]}: the offsets could count words or characters. Set "
            "data.format=spert for words, or data.format=spacy for characters."
        )
    return True


def read(source: Source) -> Parsed:
    """Read SpERT's JSON, which has `tokens`, `entities` and `relations` in each record."""
    audit = FieldAudit(source.report, source.needs_labels, _FIELDS, {"orig_id"})
    part_audit = FieldAudit(source.report, source.needs_labels, _PART_KEYS)
    documents = []
    for number, (location, record) in enumerate(source.objects()):
        words = required_field(record, "tokens", list, location)
        document = word_spans.word_document(record, words, number, location, audit)
        spans = []
        for item in (
            required_field(record, "entities", list, location) if "entities" in record else ()
        ):
            first, stop = (required_field(item, name, int, location) for name in ("start", "end"))
            label = required_field(item, "type", str, location)
            spans.append(word_spans.span_of_words(document, first, stop, label))
            part_audit.check_part(item, "an entity", location)
        relations = word_spans.indexed_relations(record, spans, location, part_audit)
        if "entities" in record:
            document = document.replace(spans=tuple(spans), relations=relations)
        documents.append(document)
    rewrite = rewrite_records(
        source, lambda record, document: word_spans.without_gold(record) | _annotations(document)
    )
    return Parsed(documents, rewrite, rewrite)


def write(documents: Documents) -> list[Any]:
    """Return each document as a record of SpERT's JSON."""
    return [
        new_record(document, {"tokens": document.word_texts} | _annotations(document))
        for document in word_spans.prepare(documents)
    ]


def _annotations(document: Document) -> dict[str, Any]:
    """Return a document's `entities` and `relations` in SpERT's style, or {} if unlabelled."""
    if document.spans is None:
        return {}
    words = dict(word_spans.spans_in_words(document))
    return {
        "entities": [
            {"type": span.label, "start": first, "end": stop}
            for span, (first, stop) in words.items()
        ],
        "relations": word_spans.to_indexed_relations(document, list(words)),
    }


def _fits_words(record: dict[str, Any], item: dict[str, Any]) -> bool:
    """Return whether the entity `item` has a `start` and `end` within the record's `tokens`."""
    start, end, words = item.get("start"), item.get("end"), record.get("tokens")
    has_numbers = isinstance(start, int) and isinstance(end, int) and isinstance(words, list)
    return has_numbers and 0 <= item["start"] < item["end"] <= len(record["tokens"])


def _fits_characters(text: str, item: dict[str, Any]) -> bool:
    """Return whether the offsets of the entity `item` make sense as characters of `text`."""
    named_text = item["text"] if isinstance(item.get("text"), str) else None
    return offsets.fits(text, offsets.RawSpan(item["start"], item["end"], "", named_text))


FORMAT = Format(
    "spert",
    "SpERT's JSON",
    Kind.ENTITIES,
    matches,
    read,
    write,
    containers=ALL_CONTAINERS,
    is_array=True,
)
