"""Records whose spans count words: Hugging Face's lists of tags, DyGIE, SpERT and GLiNER."""

import bisect
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from spanbert_jax.config.schema import Config
from spanbert_jax.data.json_files import check_unicode, field, is_number_pair
from spanbert_jax.data.records import Record
from spanbert_jax.document import Document, Span
from spanbert_jax.formats.entities.spans import (
    BRACKETS,
    checked_span,
    in_layers,
    in_words,
    linked,
    running_text,
)
from spanbert_jax.formats.entities.tags import TagReader, tags_for
from spanbert_jax.runtime.errors import UserError

WORD_FIELDS, TAG_FIELDS = ("tokens", "words"), ("ner_tags", "tags", "ner", "labels")


def is_list_of(value: Any, kind: type) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


def words_field(record: dict[str, Any]) -> str | None:
    return next((name for name in WORD_FIELDS if is_list_of(record.get(name), str)), None)


def tags_field(record: dict[str, Any]) -> str | None:
    """`labels` and `ner` may also hold spans."""
    lists = (name for name in TAG_FIELDS if isinstance(record.get(name), list))
    return next((x for x in lists if not any(isinstance(y, list | dict) for y in record[x])), None)


def read_tags(entries: Sequence[Record], config: Config, needs_labels: bool) -> list[Document]:
    reader, documents = TagReader(), []
    for number, (location, record) in enumerate(entries):
        name = words_field(record) if isinstance(record, dict) else None
        document = _document(
            record, field(record, name or "tokens", list, location), number, location
        )
        count, spans = len(document.words), None
        if (
            tags := _tags(record, count, config.entities.tag_names, needs_labels, location)
        ) is not None:
            spans = tuple(reader.spans(tags, document.offsets or (), [location] * count))
        documents.append(document.replace(spans=spans, source=(record, reader)))
    reader.report()
    return documents


def with_tags(document: Document, scheme: str = "BIIB", name: str = "ner_tags") -> dict[str, Any]:
    outermost = itertools.chain(*in_layers(document.spans or ())[:1])
    return {"tokens": document.words, name: tags_for(outermost, document.offsets or (), scheme)}


def read_dygie(record: Any, number: int, location: str) -> Document:
    """Each annotation is a list for each sentence. Words count through the whole document."""
    sentences = field(record, "sentences", list, location)
    if not is_list_of(sentences, list):
        raise UserError(f"{location}: 'sentences' must be a list of lists of words. Repair it.")
    document = _document(record, list(itertools.chain(*sentences)), number, location)
    starts = list(itertools.accumulate(map(len, sentences), initial=0))[:-1]
    document = document.replace(sentence_starts=starts)
    if "ner" not in record:
        return document
    entities, relations = (
        [item for items in record.get(name) or () for item in items]
        if is_list_of(record.get(name) or [], list)
        else [record[name]]
        for name in ("ner", "relations")
    )
    spans = [_inclusive(document, item) for item in entities]
    by_words = {str(item[:2]): span for item, span in zip(entities, spans, strict=True)}
    if odd := next((x for x in relations if not isinstance(x, list) or len(x) < 5), None):
        raise UserError(f"{location}: {str(odd)[:40]} is no relation. Give four words and a label.")
    links = ((str(x[:2]), str(x[2:4]), str(x[4])) for x in filter(None, relations))
    return document.replace(spans=tuple(spans), relations=linked(links, by_words, location))


def for_dygie(document: Document) -> dict[str, Any]:
    starts, places = document.sentence_starts or [0], in_words(document)
    edges = {span: [start, end - 1] for span, (start, end) in places.items()}

    def by_sentence(items: Iterable[list[Any]]) -> list[list[Any]]:
        lists: list[list[Any]] = [[] for _ in starts]
        for item in items:
            lists[bisect.bisect_right(starts, item[0]) - 1].append(item)
        return lists

    pairs = itertools.pairwise([*starts, len(document.words)])
    return {
        "doc_key": document.id,
        "sentences": [document.words[start:end] for start, end in pairs],
        "ner": by_sentence([*words, span.label] for span, words in edges.items()),
        "relations": by_sentence(
            [*edges[x.subject], *edges[x.object], x.label] for x in document.relations
        ),
    }


def read_spert(record: Any, number: int, location: str) -> Document:
    """Ends are exclusive, and a relation names its entities by their places in the list."""
    document = _document(record, field(record, "tokens", list, location), number, location)
    if "entities" not in record:
        return document
    spans = []
    for item in field(record, "entities", list, location):
        start, end = (field(item, name, int, location) for name in ("start", "end"))
        spans.append(_span(document, start, end, field(item, "type", str, location)))
    links = [
        (
            field(x, "head", int, location),
            field(x, "tail", int, location),
            field(x, "type", str, location),
        )
        for x in field({"relations": []} | record, "relations", list, location)
    ]
    return document.replace(
        spans=tuple(spans), relations=linked(links, dict(enumerate(spans)), location)
    )


def for_spert(document: Document) -> dict[str, Any]:
    places = in_words(document)
    ids = dict(zip(places, itertools.count()))
    return {
        "tokens": document.words,
        "entities": [
            {"type": x.label, "start": start, "end": end} for x, (start, end) in places.items()
        ],
        "relations": [
            {"type": x.label, "head": ids[x.subject], "tail": ids[x.object]}
            for x in document.relations
        ],
    }


def read_gliner(record: Any, number: int, location: str) -> Document:
    document = _document(record, field(record, "tokenized_text", list, location), number, location)
    if "ner" not in record:
        return document
    return document.replace(
        spans=tuple(_inclusive(document, x) for x in field(record, "ner", list, location))
    )


def for_gliner(document: Document) -> dict[str, Any]:
    spans = [[start, end - 1, span.label] for span, (start, end) in in_words(document).items()]
    return {"tokenized_text": document.words, "ner": spans}


def _document(record: dict[str, Any], words: list[Any], number: int, location: str) -> Document:
    if not is_list_of(words, str):
        raise UserError(f"{location}: its words must all be strings. Repair the record.")
    # The corpora that come as whole sentences have the Penn Treebank's escapes for brackets.
    shown = [BRACKETS.get(word, word) for word in words] if "sentences" in record else words
    text, offsets = running_text(shown)
    key = str(record.get("doc_key", record.get("id", number)))
    return Document(
        id=key,
        location=location,
        text=check_unicode(text, location),
        words=words,
        offsets=offsets,
        source=record,
    )


def _inclusive(document: Document, item: Any) -> Span:
    if not (isinstance(item, list) and len(item) >= 3 and is_number_pair(item[:2])):
        raise UserError(
            f"{document.location}: {str(item)[:40]} is no span. Write [first, last, type]."
        )
    return _span(document, item[0], item[1] + 1, str(item[2]))


def _span(document: Document, start: int, end: int, label: str) -> Span:
    offsets, location = document.offsets or (), document.location
    if not 0 <= start < end <= len(offsets):
        raise UserError(
            f"{location}: a span of {label!r} from word {start} is empty, or is not within the "
            f"{len(offsets):,} words. Count from 0, or say what the file is with data.format."
        )
    label = check_unicode(label, location)
    return checked_span(document.text, offsets[start][0], offsets[end - 1][1], label, location)


def _tags(
    record: dict[str, Any], count: int, names: str | None, needs_labels: bool, location: str
) -> list[str] | None:
    if (name := tags_field(record)) is None:
        return None
    tags = record[name]
    if len(tags) != count:
        raise UserError(f"{location}: {len(tags)} tags for {count} tokens. Give each token one.")
    if tags and all(tag is None for tag in tags):
        return None
    if not tags or not is_list_of(tags, int):
        return [check_unicode(str(tag), location) for tag in tags]
    known = [name.strip() for name in names.split(",")] if names else []
    if all(0 <= tag < len(known) for tag in tags):
        return [known[tag] for tag in tags]
    if needs_labels:
        raise UserError(
            f"{location}: its tags are numbers, up to {max(tags)}. Name them all in order, as in "
            "--config.entities.tag_names=O,B-PER,I-PER."
        )
    return None
