"""What the formats share whose records have a list of words, and spans that count words."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from spanbert_jax.data.json_files import check_unicode, is_number_pair, required_field
from spanbert_jax.document import Coverage, Document, Documents, Edges, Relation, Span, Words
from spanbert_jax.formats.entities import coverage
from spanbert_jax.formats.entities.spans import (
    WordIndex,
    checked_span,
    outer_first,
    resolve_relations,
    running_text,
    with_words,
)
from spanbert_jax.formats.report import FieldAudit
from spanbert_jax.runtime.errors import UserError

# The fields that every such format reads. `text` only repeats the words.
COMMON_FIELDS = frozenset({"id", "doc_key", "text", *coverage.FIELDS})
RELATION_KEYS = frozenset({"head", "tail", "type", "score"})


def is_list_of(value: Any, kind: type) -> bool:
    """Return whether a value is a list whose items are all instances of `kind`."""
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


def word_document(
    record: dict[str, Any],
    words: list[Any],
    number: int,
    location: str,
    audit: FieldAudit,
    also_used: Collection[str | None] = (),
) -> Document:
    """Join a record's words into an unlabelled document, which has the record's id and metadata.

    The id is `number` if the record has none. `audit` turns unused fields into metadata, apart from
    those in `also_used`.
    """
    if not is_list_of(words, str):
        raise UserError(f"{location}: every word must be a string. Put each one in quotes.")
    text, offsets = running_text(words)
    if record.get("annotated_ranges") or record.get("rejected_spans"):
        raise UserError(
            f"{location}: annotated_ranges and rejected_spans count characters, so they need a "
            "format with a text, such as doccano. Convert the file, or use annotated_types."
        )
    return Document(
        id=str(record.get("doc_key", record.get("id", number))),
        location=location,
        text=check_unicode(text, location),
        words=Words(offsets),
        coverage=coverage.from_fields(record, text, location),
        metadata=audit.metadata(record, location, also_used),
    )


def span_of_words(document: Document, first: int, stop: int, label: str) -> Span:
    """Return the span from the word `first` up to, but without, the word `stop`."""
    offsets, location = document.word_offsets, document.location
    if not 0 <= first < stop <= len(offsets):
        raise UserError(
            f"{location}: a span of {label!r} from word {first} is empty, or is not within the "
            f"{len(offsets):,} words. Count words from 0, or name the file's format with "
            "data.format."
        )
    label = check_unicode(label, location)
    return checked_span(document.text, offsets[first][0], offsets[stop - 1][1], label, location)


def inclusive_span(document: Document, item: Any) -> Span:
    """Parse a span that is written as [first word, last word, type]."""
    if not (isinstance(item, list) and len(item) >= 3 and is_number_pair(item[:2])):
        raise UserError(
            f"{document.location}: {str(item)[:40]} is not a span. Write each span as "
            "[first word, last word, type]."
        )
    return span_of_words(document, item[0], item[1] + 1, str(item[2]))


def indexed_relations(
    record: dict[str, Any], spans: Sequence[Span], location: str, audit: FieldAudit
) -> tuple[Relation, ...]:
    """Parse a record's relations, whose `head` and `tail` are indices into its entities."""
    if not record.get("relations"):
        return ()
    links = []
    for item in required_field(record, "relations", list, location):
        head, tail = (required_field(item, name, int, location) for name in ("head", "tail"))
        links.append((head, tail, required_field(item, "type", str, location)))
        audit.check_part(item, "a relation", location)
    return resolve_relations(links, dict(enumerate(spans)), location)


def to_indexed_relations(document: Document, spans: Sequence[Span]) -> list[dict[str, Any]]:
    """Return the relations between `spans`, with indices as their `head` and `tail`."""
    indices = {span: index for index, span in enumerate(spans)}
    return [
        {"type": label, "head": indices[subject], "tail": indices[target]}
        for subject, target, label in document.relations
        if subject in indices and target in indices
    ]


def spans_in_words(document: Document) -> Iterator[tuple[Span, Edges]]:
    """Yield each span, outer ones first, with its first word and the word after its last."""
    index = WordIndex(document)
    for span in outer_first(document.spans or ()):
        yield span, index.words_of(span.start, span.end)


def prepare(documents: Documents) -> Iterator[Document]:
    """Yield documents that are ready to be written in a format whose offsets count words.

    Each is divided into words, and loses its annotated ranges and rejected spans, which count
    characters.
    """
    for document in map(with_words, documents):
        types = document.coverage.types if document.coverage else None
        yield document.replace(coverage=None if types is None else Coverage(types))


def without_gold(record: dict[str, Any]) -> dict[str, Any]:
    """Return a record without `clusters`, `events` and fields such as `annotated_types`.

    These describe the gold annotation, so they must not be copied into predictions.
    """
    stale = {"clusters", "events", *coverage.FIELDS}
    return {name: value for name, value in record.items() if name not in stale}
