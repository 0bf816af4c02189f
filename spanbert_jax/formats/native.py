"""This package's own JSON Lines format, which holds everything in a `Document`."""

from collections.abc import Callable
from typing import Any

from spanbert_jax.data.json_files import check_unicode, required_field
from spanbert_jax.document import (
    CorpusInfo,
    Document,
    Documents,
    Relation,
    Span,
    Words,
)
from spanbert_jax.formats.base import Format, Parsed, Source
from spanbert_jax.formats.entities import coverage
from spanbert_jax.formats.entities.spans import checked_span, read_edges, resolve_relations
from spanbert_jax.formats.labels.cells import LabelSet, members
from spanbert_jax.formats.report import FieldAudit
from spanbert_jax.runtime.errors import UserError

_VERSION_FIELD, _VERSION = "spanbert_format", 1
_FIELDS = {_VERSION_FIELD, "id", "text", "pair", "question", "arguments", "words", "label"}
_FIELDS |= {"answers", "located_answers", "entities", "relations", "clusters", "scores"}
_FIELDS |= {"metadata", "corpus", *coverage.FIELDS}
_PART_FIELDS = {"start", "end", "label", "gaps", "score", "subject", "object"}


def read(source: Source) -> Parsed:
    """Read this package's own JSON Lines format, which has a whole document on each line."""
    audit = FieldAudit(source.report, source.needs_labels, _FIELDS)
    part_audit = FieldAudit(source.report, source.needs_labels, _PART_FIELDS)
    documents = []
    for number, (location, record) in enumerate(source.objects()):
        if required_field(record, _VERSION_FIELD, int, location) > _VERSION:
            raise UserError(f"{location} was written by a later release. Upgrade spanbert-jax.")
        document = _RecordReader(record, location, part_audit).document(number)
        metadata = {**document.metadata, **audit.metadata(record, location)}
        documents.append(document.replace(metadata=metadata))
    return Parsed(documents, write, write)


def write(documents: Documents) -> list[Any]:
    """Return a record in this package's own JSON Lines format for each document.

    Fields that have their default value are left out.
    """
    return [_to_record(document) for document in documents]


def _to_record(document: Document) -> dict[str, Any]:
    """Return a document and all its annotations as a record of this package's JSON Lines."""
    spans, words, label = document.spans, document.words, document.label
    indices = {span: index for index, span in enumerate(spans or ())}

    def score_of(annotation: Span | Relation) -> dict[str, float]:
        """Return {"score": probability} for a predicted annotation, or {} if it has no score."""
        return {"score": document.scores[annotation]} if annotation in document.scores else {}

    def span_fields(span: Span) -> dict[str, Any]:
        """Return a span as a JSON object with its offsets, its label, and any gaps and score."""
        gaps = {"gaps": span.gaps} if span.gaps else {}
        return {"start": span.start, "end": span.end, "label": span.label} | gaps | score_of(span)

    relations = [
        {"subject": indices[relation.subject], "object": indices[relation.object]}
        | {"label": relation.label}
        | score_of(relation)
        for relation in document.relations
    ]
    other_scores = [
        [key, score]
        for key, score in document.scores.items()
        if not isinstance(key, Span | Relation)
    ]
    record = {
        _VERSION_FIELD: _VERSION,
        "id": document.id,
        "text": document.text,
        "pair": document.pair,
        "question": document.question or None,
        "arguments": [span_fields(span) for span in document.arguments] or None,
        "label": members(label) if isinstance(label, LabelSet) else label,
        "answers": document.answers,
        "located_answers": document.located_answers or None,
        "entities": None if spans is None else [span_fields(span) for span in spans],
        "relations": relations or None,
        "clusters": document.clusters,
        **coverage.to_fields(document),
        "scores": other_scores or None,
        "metadata": dict(document.metadata) or None,
        "words": None if words is None else _changed_fields(words),
        "corpus": _changed_fields(document.corpus) or None,
    }
    return {name: value for name, value in record.items() if value is not None}


def _changed_fields(value: Words | CorpusInfo) -> dict[str, Any]:
    """Return the fields of a named tuple that differ from their defaults."""
    defaults = value._field_defaults
    return {
        name: item
        for name, item in value._asdict().items()
        if name not in defaults or item != defaults[name]
    }


class _RecordReader:
    """Turns one record into a document, and checks every value on the way."""

    def __init__(self, record: dict[str, Any], location: str, part_audit: FieldAudit) -> None:
        """Prepare to turn a record of this package's JSON Lines into a document.

        `location` names the record in messages, and `part_audit` reports unknown fields of its
        entities and relations.
        """
        self._record, self._location, self._part_audit = record, location, part_audit
        self._text = required_field(record, "text", str, location)
        self._scores: dict[Any, float] = {}

    def document(self, number: int) -> Document:
        """Return the record as a checked document, whose id is `number` if the record has none."""
        spans = self._items("entities", self._span)
        relations = self._items("relations", lambda item: self._relation(item, spans or ()))
        clusters = self._items(
            "clusters", lambda item: read_edges(item, self._text, self._location)
        )
        for key, score in self._items("scores", self._pair(str | list, int | float)) or ():
            self._scores[key if isinstance(key, str) else self._edges([key])[0]] = score
        label = self._optional("label", str | int | float | list)
        return Document(
            id=str(self._record.get("id", number)),
            location=self._location,
            text=self._text,
            pair=self._optional("pair", str),
            question=self._optional("question", str) or "",
            arguments=self._items("arguments", lambda item: self._span(item, "argument")) or (),
            words=self._words(),
            label=LabelSet.of(map(self._string, label)) if isinstance(label, list) else label,
            answers=self._items("answers", self._string),
            located_answers=self._items("located_answers", self._pair(int, str)) or (),
            spans=spans,
            relations=relations or (),
            clusters=None if clusters is None else list(clusters),
            coverage=coverage.from_fields(self._record, self._text, self._location),
            scores=self._scores,
            metadata=self._optional("metadata", dict) or {},
            corpus=self._corpus(),
        )

    def _optional(self, name: str, kind: Any, within: dict[str, Any] | None = None) -> Any:
        """Return the field `name` after checking that its type is `kind`, or None if absent.

        The field is looked up in the object `within` if that is given, and otherwise in the record.
        """
        record = self._record if within is None else within
        return (
            None if record.get(name) is None else required_field(record, name, kind, self._location)
        )

    def _items(self, name: str, parse: Callable[[Any], Any]) -> tuple[Any, ...] | None:
        """Apply `parse` to each item of the record's list `name`, or return None if absent."""
        items = self._optional(name, list)
        return None if items is None else tuple(map(parse, items))

    def _string(self, value: Any) -> str:
        """Convert a value to a string, and raise an error if that is not valid Unicode."""
        return check_unicode(str(value), self._location)

    def _edges(self, value: Any) -> list[tuple[int, int]]:
        """Parse a JSON list of [start, end] character offsets, which must lie within the text."""
        return read_edges(value, self._text, self._location)

    def _pair(self, first_kind: Any, second_kind: Any) -> Callable[[Any], tuple[Any, Any]]:
        """Return a parser for lists of two items that have the given types."""

        def parse(item: Any) -> tuple[Any, Any]:
            """Return a list of two items as a tuple, after checking the items' types."""
            is_pair = isinstance(item, list) and len(item) == 2
            if not (
                is_pair and isinstance(item[0], first_kind) and isinstance(item[1], second_kind)
            ):
                raise self._damaged(item)
            return item[0], item[1]

        return parse

    def _span(self, item: Any, default_label: str = "") -> Span:
        """Parse a JSON object with `start`, `end` and `label` into a checked span.

        The label may be empty only if `default_label` is not.
        """
        start, end = (required_field(item, name, int, self._location) for name in ("start", "end"))
        label = required_field(item, "label", str, self._location)
        checked_span(self._text, start, end, label or default_label, self._location)
        span = Span(start, end, label, tuple(self._edges(item.get("gaps", []))))
        self._finish_part(item, span, "an entity")
        return span

    def _relation(self, item: Any, spans: tuple[Span, ...]) -> Relation:
        """Parse a JSON relation whose `subject` and `object` are indices into `spans`."""
        subject, target = (
            required_field(item, name, int, self._location) for name in ("subject", "object")
        )
        link = subject, target, required_field(item, "label", str, self._location)
        known = {index: spans[index] for index in (subject, target) if 0 <= index < len(spans)}
        (relation,) = resolve_relations([link], known, self._location)
        self._finish_part(item, relation, "a relation")
        return relation

    def _finish_part(self, item: dict[str, Any], annotation: Span | Relation, what: str) -> None:
        """Store the `score` of a JSON entity or relation, and report its unknown fields.

        `annotation` is what `item` was parsed into, and `what` is its name in messages.
        """
        self._part_audit.check_part(item, what, self._location)
        if (score := self._optional("score", int | float, item)) is not None:
            self._scores[annotation] = score

    def _words(self) -> Words | None:
        """Parse the record's word offsets, sentences and speakers, or return None if absent."""
        if (words := self._optional("words", dict)) is None:
            return None
        offsets = read_edges(words.get("offsets"), self._text, self._location, may_be_empty=True)
        sentences, paragraphs, speakers = (
            self._optional(name, list, words) for name in Words._fields[1:]
        )
        starts = [*(sentences or ()), *(paragraphs or ())]
        if (
            words.keys() - set(Words._fields)
            or offsets != sorted(offsets)
            or not all(type(start) is int and 0 <= start <= len(self._text) for start in starts)
            or (speakers is not None and len(speakers) != len(offsets))
        ):
            raise self._damaged(words)
        return Words(offsets, sentences or (), paragraphs, speakers and list(map(str, speakers)))

    def _corpus(self) -> CorpusInfo:
        """Parse the record's field `corpus`, with facts such as the benchmark and the genre."""
        corpus = self._optional("corpus", dict) or {}
        for name, value in corpus.items():
            kind = bool if name == "may_be_unanswerable" else str
            if name not in CorpusInfo._fields or not isinstance(value, kind):
                raise self._damaged(corpus)
        return CorpusInfo(**corpus)

    def _damaged(self, value: Any) -> UserError:
        """Return the error that says that `value` in this record is malformed."""
        return UserError(
            f"{self._location}: {str(value)[:60]} is not a value that `spanbert convert` writes. "
            "Correct it, or convert the original file again."
        )


FORMAT = Format(
    "spanbert",
    "spanbert's own JSON Lines",
    None,
    matches=lambda source: source.match(rf'\s*\[?\s*\{{(?:[^\n]*?|\s*)"{_VERSION_FIELD}"\s*:'),
    read=read,
    write=write,
    containers=("jsonl", "json"),
)
