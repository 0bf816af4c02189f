"""DyGIE: `sentences` of words, with `ner` and `relations` for each sentence, and `clusters`.

Words are counted through the whole document, and a span's last word is inclusive.
"""

import bisect
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from spanbert_jax.data.json_files import is_number_pair, required_field
from spanbert_jax.document import Clusters, Document, Documents, Words
from spanbert_jax.formats.base import ALL_CONTAINERS, Format, Kind, Parsed, Source, rewrite_records
from spanbert_jax.formats.entities import word_spans
from spanbert_jax.formats.entities.character_spans import new_record
from spanbert_jax.formats.entities.spans import BRACKETS, WordIndex, resolve_relations
from spanbert_jax.formats.entities.word_spans import is_list_of
from spanbert_jax.formats.report import FieldAudit
from spanbert_jax.runtime.errors import UserError

_UNREAD = {"events": "an event", "constituents": "a syntactic constituent"}
_FIELDS = word_spans.COMMON_FIELDS | {"sentences", "ner", "relations", "clusters", *_UNREAD}


def read(source: Source) -> Parsed:
    """Read DyGIE's JSON Lines, with sentences, entities, relations and clusters in each record."""
    audit = FieldAudit(source.report, source.needs_labels, _FIELDS, {"dataset", "speakers"})
    documents = []
    for number, (location, record) in enumerate(source.objects()):
        documents.append(_document(record, number, location, audit))
        for name, what in _UNREAD.items() if source.needs_labels else ():
            source.report.add(location, f"{what} is not read", len(_items(record, name)))

    def update(record: dict[str, Any], document: Document) -> dict[str, Any]:
        """Return a DyGIE record with the document's predictions in place of its annotations."""
        starts = list(itertools.accumulate(map(len, record["sentences"]), initial=0))[:-1]
        named = {"doc_key": record.get("doc_key", document.id)}
        return word_spans.without_gold(record) | named | _annotations(document, starts)

    rewrite = rewrite_records(source, update)
    return Parsed(documents, rewrite, rewrite)


def write(documents: Documents) -> list[Any]:
    """Return each document as a record of DyGIE's JSON Lines."""
    records = []
    for document in word_spans.prepare(documents):
        words, sentences = document.word_texts, WordIndex(document).sentences()
        fields = {"doc_key": document.id, "sentences": [words[a:b] for a, b in sentences]}
        record = new_record(document, fields | _annotations(document, [a for a, _ in sentences]))
        del record["id"]
        records.append(record)
    return records


def _document(record: dict[str, Any], number: int, location: str, audit: FieldAudit) -> Document:
    """Parse a DyGIE record into a document, whose id is `number` if the record has none."""
    sentences = required_field(record, "sentences", list, location)
    if not is_list_of(sentences, list):
        raise UserError(f"{location}: 'sentences' must be a list of lists of words. Correct it.")
    # The corpora in this format have the Penn Treebank's escapes for brackets.
    words = [BRACKETS.get(w, w) if isinstance(w, str) else w for w in itertools.chain(*sentences)]
    document = word_spans.word_document(record, words, number, location, audit)
    offsets = document.word_offsets
    firsts = set(itertools.accumulate(map(len, sentences), initial=0)) - {len(words)}
    entities = _items(record, "ner")
    spans = [word_spans.inclusive_span(document, item) for item in entities]
    by_words = {str(item[:2]): span for item, span in zip(entities, spans, strict=True)}
    links = []
    for item in _items(record, "relations"):
        if not isinstance(item, list) or len(item) < 5:
            raise UserError(
                f"{location}: {str(item)[:40]} is not a relation. Write each relation as the first "
                "and last word of both entities, and then its label."
            )
        links.append((str(item[:2]), str(item[2:4]), str(item[4])))
    return document.replace(
        words=Words(offsets, [offsets[first][0] for first in sorted(firsts)]),
        spans=tuple(spans) if "ner" in record else None,
        relations=resolve_relations(links, by_words, location),
        clusters=_clusters(record.get("clusters"), document),
    )


def _items(record: dict[str, Any], name: str) -> list[Any]:
    """Flatten a DyGIE record's field `name`, which has a list for each sentence, into one list."""
    value = record.get(name) or []
    return list(itertools.chain(*value)) if is_list_of(value, list) else [value]


def _clusters(value: Any, document: Document) -> Clusters | None:
    """Convert DyGIE's clusters of [first word, last word] to character offsets. None stays None."""
    if value is None:
        return None
    offsets = document.word_offsets
    if not is_list_of(value, list) or not all(
        is_number_pair(mention) and 0 <= mention[0] <= mention[1] < len(offsets)
        for mention in itertools.chain(*value)
    ):
        raise UserError(
            f"{document.location}: 'clusters' must be lists of mentions within the text, each as "
            "[first word, last word]. Correct them."
        )
    return [[(offsets[first][0], offsets[last][1]) for first, last in cluster] for cluster in value]


def _annotations(document: Document, sentence_starts: Sequence[int]) -> dict[str, Any]:
    """Return a document's annotations as DyGIE's fields `ner`, `relations` and `clusters`.

    `sentence_starts` has the index of each sentence's first word.
    """
    index = WordIndex(document)

    def inclusive(start: int, end: int) -> list[int]:
        """Convert a span's character offsets to the indices of its first and last word."""
        first, stop = index.words_of(start, end)
        return [first, stop - 1]

    def by_sentence(items: Iterable[list[Any]]) -> list[list[Any]]:
        """Group annotations, which begin with a word index, into a list for each sentence."""
        lists: list[list[Any]] = [[] for _ in sentence_starts]
        for item in items:
            lists[bisect.bisect_right(sentence_starts, item[0]) - 1].append(item)
        return lists

    fields: dict[str, Any] = {}
    if document.spans is not None:
        words = {span: [a, b - 1] for span, (a, b) in word_spans.spans_in_words(document)}
        fields["ner"] = by_sentence([*edges, span.label] for span, edges in words.items())
        fields["relations"] = by_sentence(
            [*words[subject], *words[target], label]
            for subject, target, label in document.relations
        )
    if document.clusters is not None:
        fields["clusters"] = [[inclusive(*m) for m in cluster] for cluster in document.clusters]
    return fields


FORMAT = Format(
    "dygie",
    "DyGIE's JSON Lines",
    Kind.ENTITIES,
    matches=lambda source: is_list_of(source.sample_fields.get("sentences"), list),
    read=read,
    write=write,
    containers=ALL_CONTAINERS,
)
