"""What the tools share whose records have a text and a list of spans that count characters."""

from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from typing import Any

from spanbert_jax.data.json_files import check_unicode, required_field
from spanbert_jax.document import Clusters, Document, Span
from spanbert_jax.formats.base import Parsed, Source, rewrite_records
from spanbert_jax.formats.entities import coverage
from spanbert_jax.formats.entities.offsets import RawDocument, RawSpan, place_spans
from spanbert_jax.formats.entities.spans import Link, outer_first, read_edges
from spanbert_jax.formats.report import FieldAudit, holds_spans
from spanbert_jax.runtime.errors import UserError

SPAN_FIELDS = ("entities", "ents", "spans", "label", "labels", "annotations")

# These describe the annotations of the input, so they do not apply to predictions.
_GOLD_FIELDS = {"relations", "clusters", "answer", *coverage.FIELDS}
_LABEL_KEYS = ("label", "labels", "type", "entity_group", "taxonomy")
_SPAN_KEYS = {"start", "end", "start_offset", "end_offset", "text", "word", "id", *_LABEL_KEYS}
# What tools record about a span or a relation for their own purposes.
_BOOKKEEPING_KEYS = {"token_start", "token_end", "score", "source", "input_hash", "answer", "user"}
_BOOKKEEPING_KEYS |= {"created_at", "updated_at", "color", "head", "child", "value"}
_RELATION_KEYS = {"head_span", "child_span", "from_id", "to_id"}


class CharacterRecords:
    """Reads the records of one file, and remembers how it writes spans so predictions can too."""

    def __init__(
        self,
        source: Source,
        bookkeeping: Set[str] = frozenset(),
        harmless: Collection[str] = (),
        span_field: str = "entities",
    ) -> None:
        """Prepare to read a file whose records have a text and spans with character offsets.

        Args:
          source: The file.
          bookkeeping: The fields that only serve the tool, which are dropped.
          harmless: The fields that become metadata without a warning.
          span_field: The field for predicted entities, if the file has no spans to show one.
        """
        self._source, self._text_field = source, source.config.data.text_field
        used = {"id", self._text_field, "tokens", "sents", "relations", "clusters"}
        used |= {*coverage.FIELDS, *bookkeeping}
        self._audit = FieldAudit(source.report, source.needs_labels, used, {"source", *harmless})
        part_keys = _SPAN_KEYS | _BOOKKEEPING_KEYS | _RELATION_KEYS
        self._part_audit = FieldAudit(source.report, source.needs_labels, part_keys)
        self._span_field = span_field
        self._span_fields_seen: set[str] = set()
        self._example: Any = None  # One span as the file writes it.

    def raw_document(
        self,
        record: dict[str, Any],
        number: int,
        location: str,
        span_fields: Sequence[str] | None = None,
        is_reviewed: bool = False,
    ) -> RawDocument:
        """Parse a record into a document and its spans, whose offsets are not yet checked.

        Args:
          record: The record, with its text and its spans side by side.
          number: The document's id if the record has none.
          location: The record's location, for messages.
          span_fields: The fields that hold spans. By default it is the first usual one.
          is_reviewed: Whether a record without spans has no entities, rather than no labels.
        """
        text = required_field(record, self._text_field, str, location)
        span_fields = _usual_span_field(record) if span_fields is None else span_fields
        spans: list[RawSpan] | None = [] if span_fields or is_reviewed else None
        for name in span_fields:
            self._span_fields_seen.add(name)
            if self._example is None:
                self._span_field, self._example = name, next(iter(record[name]), None)
            spans = [*(spans or ()), *self.parse_spans(record[name], location)]
        links = list(self._links(record["relations"], location)) if record.get("relations") else []
        document = Document(
            id=str(record.get("id", number)),
            location=location,
            text=text,
            clusters=read_clusters(record, text, location),
            coverage=coverage.from_fields(record, text, location),
            metadata=self._audit.metadata(record, location, span_fields),
        )
        return RawDocument(document, [] if links and spans is None else spans, links)

    def parse_spans(self, items: list[Any], location: str) -> Iterator[RawSpan]:
        """Parse JSON spans, each an object or [start, end, type], without checking offsets."""
        for item in items:
            if isinstance(item, list) and list(map(type, item)) == [int, int, str]:  # For speed.
                yield RawSpan(item[0], item[1], check_unicode(item[2], location))
                continue
            if isinstance(item, list) and len(item) in (3, 4):
                item = dict(zip(("start", "end", "label", "fourth item"), item, strict=False))
            if not isinstance(item, dict):
                raise UserError(
                    f"{location}: {str(item)[:40]!r} is not a span. Write each span as "
                    "[start, end, type]."
                )
            start = required_field(
                item, "start_offset" if "start_offset" in item else "start", int, location
            )
            end = required_field(
                item, "end_offset" if "end_offset" in item else "end", int, location
            )
            self._part_audit.check_part(item, "an entity", location)
            named_text = item["text"] if isinstance(item.get("text"), str) else None
            key, verdict = str(item.get("id", (start, end))), item.get("answer")
            for label in _labels_of(item, location) if verdict != "ignore" else ():
                yield RawSpan(start, end, label, named_text, key, is_rejected=verdict == "reject")

    def finish(self, raw_documents: Sequence[RawDocument]) -> Parsed:
        """Check the span offsets of all of a file's documents, and attach the spans to them.

        The result has the documents, and functions that write predictions in the file's layout.
        """
        return Parsed(
            place_spans(raw_documents, self._source.config.entities),
            rewrite_records(self._source, self.with_entities),
            rewrite_records(self._source, self._with_extraction),
        )

    def with_entities(self, record: dict[str, Any], document: Document) -> dict[str, Any]:
        """Return an input record with the document's predicted entities in place of the gold.

        The entities are written in the same JSON style as the spans that the file had.
        """
        spans = enumerate(outer_first(document.spans or ()))
        items: Any = [span_like(self._example, document, span, number) for number, span in spans]
        if isinstance(groups := record.get(self._span_field), dict):  # spaCy's groups of spans.
            items = {next(iter(groups), "sc"): items}
        span_fields = self._span_fields_seen | {
            n for n in SPAN_FIELDS if holds_spans(record.get(n))
        }
        stale = _GOLD_FIELDS | (span_fields - {self._span_field})
        kept = {name: value for name, value in record.items() if name not in stale}
        return kept | {self._span_field: items}

    def _with_extraction(self, record: Any, document: Document) -> dict[str, Any]:
        """Return a record with predicted entities, relations and clusters."""
        stale = {*_GOLD_FIELDS, *SPAN_FIELDS, *self._span_fields_seen}
        fields = record if isinstance(record, dict) else document.metadata
        kept = {name: value for name, value in fields.items() if name not in stale}
        return kept | extraction_fields(document, self._example)

    def _links(self, relations: Any, location: str) -> Iterator[Link]:
        """Parse doccano's or Prodigy's relations into (subject's key, object's key, label)."""
        for item in relations if isinstance(relations, list) else [relations]:
            if isinstance(item, dict) and "head_span" in item:
                spans = (
                    required_field(item, name, dict, location)
                    for name in ("head_span", "child_span")
                )
                head, child = (str((span.get("start"), span.get("end"))) for span in spans)
                yield head, child, required_field(item, "label", str, location)
            elif isinstance(item, dict) and "from_id" in item:
                yield (
                    str(item["from_id"]),
                    str(item.get("to_id")),
                    required_field(item, "type", str, location),
                )
            elif not self._source.needs_labels:
                continue
            else:
                raise UserError(
                    f"{location}: 'relations' holds {str(item)[:60]}, which is not a known way to "
                    "write a relation. Give each one a from_id, a to_id and a type, or leave them "
                    "out with --config.data.ignored_fields=relations."
                )
            self._part_audit.check_part(item, "a relation", location)


def read_clusters(record: Mapping[str, Any], text: str, location: str) -> Clusters | None:
    """Return a record's coreference clusters as character offsets, or None if it has no such field.

    A mention is written as [start, end], or as an object with those fields.
    """
    if record.get("clusters") in (None, ""):
        return None
    clusters = []
    for cluster in required_field(record, "clusters", list, location):
        if isinstance(cluster, list):
            cluster = [
                [mention.get("start"), mention.get("end")] if isinstance(mention, dict) else mention
                for mention in cluster
            ]
        clusters.append(read_edges(cluster, text, f"{location}, in 'clusters'"))
    return clusters


def span_like(example: Any, document: Document, span: Span, number: int) -> Any:
    """Return a span as JSON, in the same style as `example`, a span from the input file.

    If `example` is None, the result has `text`, `start`, `end`, `label` and any `score`. `number`
    is the span's id, if the style has ids.
    """
    start, end, label, _ = span
    if isinstance(example, list):
        return [start, end, label]
    if example and "start_offset" in example:
        return {"id": number, "label": label, "start_offset": start, "end_offset": end}
    typed = {"labels": [label]} if example and "labels" in example else {"label": label}
    scored = {"score": document.scores[span]} if span in document.scores else {}
    return {"text": document.text[start:end], "start": start, "end": end, **typed, **scored}


def entity_fields(document: Document) -> dict[str, Any]:
    """Return a document's `text` and predicted `entities` as the fields of a JSON record."""
    spans = outer_first(document.spans or ())
    return {"text": document.text, "entities": [span_like(None, document, s, 0) for s in spans]}


def extraction_fields(document: Document, example: Any = None) -> dict[str, Any]:
    """Return a document's text, entities, relations and clusters as the fields of a JSON record.

    Entities are written in the style of `example`, a span from the input file, if one is given.
    """
    ids = {span: number for number, span in enumerate(outer_first(document.spans or ()))}
    style = example if isinstance(example, dict) else None
    entities = [{"id": n, **span_like(style, document, span, n)} for span, n in ids.items()]
    relations = [
        {
            "from_id": ids[relation.subject],
            "to_id": ids[relation.object],
            "type": relation.label,
            "score": document.scores.get(relation),
        }
        for relation in document.relations
    ]
    fields = {"text": document.text, "entities": entities, "relations": relations}
    return fields | cluster_fields(document)


def cluster_fields(document: Document) -> dict[str, Any]:
    """Return {"clusters": ...} with a document's coreference clusters, or {} if unannotated."""
    return {} if document.clusters is None else {"clusters": document.clusters}


def new_record(document: Document, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Return a JSON record with a document's id, the given fields and the document's metadata.

    If the document is only partly annotated, fields such as `annotated_types` say so.
    """
    is_number = document.id.isdecimal() and len(document.id) < 16
    is_number = is_number and str(int(document.id)) == document.id
    record = {"id": int(document.id) if is_number else document.id, **fields}
    record |= coverage.to_fields(document)
    return record | {name: v for name, v in document.metadata.items() if name not in record}


def _usual_span_field(record: dict[str, Any]) -> list[str]:
    """Return the field of a record that holds its spans, in a list that is empty if none does."""
    names = [name for name in SPAN_FIELDS if isinstance(record.get(name), list)]
    with_spans = [name for name in names if record[name] and not isinstance(record[name][0], str)]
    return (with_spans or names)[:1]


def _labels_of(item: dict[str, Any], location: str) -> list[str]:
    """Return the entity types of a JSON span, from a field such as `label` or `type`.

    A path in one of Label Studio's taxonomies is joined with slashes.
    """
    name = next((name for name in _LABEL_KEYS if name in item), "label")
    value = required_field(item, name, str | int | list, location)
    labels = [
        "/".join(map(str, label)) if isinstance(label, list) else str(label)
        for label in (value if isinstance(value, list) else [value])
    ]
    return [check_unicode(label, location) for label in labels or [""]]
