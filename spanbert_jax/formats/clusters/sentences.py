"""Records with `sentences` of words, and clusters that count words from 0.

In `clusters`, a mention is [first, last] within the document. In PreCo's `mention_clusters`, it is
[sentence, start, end] with an exclusive end.
"""

import bisect
import dataclasses
import itertools
from typing import Any

from spanbert_jax.data.json_files import check_unicode, is_number_pair, required_field
from spanbert_jax.document import Clusters, Document
from spanbert_jax.formats.base import (
    NESTED_CONTAINERS,
    Format,
    Kind,
    Parsed,
    Source,
    rewrite_records,
)
from spanbert_jax.formats.clusters.mentions import (
    clusters_in_words,
    clusters_of,
    document_of_words,
    genre_in,
)
from spanbert_jax.formats.report import FieldAudit
from spanbert_jax.runtime.errors import UserError

_FIELDS = {"doc_key", "id", "sentences", "speakers", "genre", "clusters", "mention_clusters"}
_FIELDS |= {"ner", "relations", "events", "constituents"}  # These belong to other tasks.


def read(source: Source) -> Parsed:
    """Read records with `sentences` of words and coreference clusters, as a document for each."""
    audit = FieldAudit(source.report, source.needs_labels, _FIELDS, {"dataset"})
    documents, has_ids = [], True
    for location, record in source.objects():
        if "subtoken_map" in record:
            raise UserError(
                f"{location}: its sentences are split into subword tokens. Put whole words in "
                "'sentences', and remove 'subtoken_map'."
            )
        sentences = _lists_of_strings(record, "sentences", location)
        speakers = (
            _lists_of_strings(record, "speakers", location) if record.get("speakers") else None
        )
        if speakers and list(map(len, speakers)) != list(map(len, sentences)):
            raise UserError(f"{location}: 'speakers' must have one name for each word. Correct it.")
        starts = _sentence_starts(record)
        name = str(record.get("doc_key", record.get("id", "")))
        genre = record.get("genre") or genre_in(name)
        documents.append(
            document_of_words(
                name or source.file.name.partition(".")[0],
                location,
                list(itertools.chain(*sentences)),
                starts,
                (_read_preco if _is_preco(record) else _read_clusters)(record, starts, location),
                speakers=list(itertools.chain(*speakers)) if speakers else None,
                genre=str(genre) if genre else None,
                metadata=audit.metadata(record, location),
            )
        )
        has_ids = has_ids and bool(name)
    rewrite = rewrite_records(source, _with_clusters)
    return Parsed(documents, rewrite, has_ids=has_ids)


def _with_clusters(record: dict[str, Any], document: Document) -> dict[str, Any]:
    """Return a record with predicted clusters in place of its own."""
    clusters, starts = clusters_in_words(document), _sentence_starts(record)
    if not _is_preco(record):
        return record | {"clusters": [[[a, b - 1] for a, b in cluster] for cluster in clusters]}

    def within_sentence(start: int, end: int) -> list[int]:
        sentence = bisect.bisect_right(starts, start) - 1
        return [sentence, start - starts[sentence], end - starts[sentence]]

    return record | {
        "mention_clusters": [[within_sentence(*m) for m in cluster] for cluster in clusters]
    }


def _sentence_starts(record: dict[str, Any]) -> list[int]:
    """Return the index of each sentence's first word, followed by the number of words."""
    return list(itertools.accumulate(map(len, record["sentences"]), initial=0))


def _is_preco(record: dict[str, Any]) -> bool:
    """Return whether a record has the PreCo corpus's `mention_clusters` rather than `clusters`."""
    return record.get("mention_clusters") is not None and record.get("clusters") is None


def _read_clusters(record: dict[str, Any], starts: list[int], location: str) -> Clusters | None:
    """Parse a record's `clusters` of [first word, last word] into word spans with exclusive ends.

    The last item of `starts` is the number of words. The result is None without `clusters`.
    """
    if record.get("clusters") is None:
        return None
    mentions = []
    for number, cluster in enumerate(required_field(record, "clusters", list, location)):
        for pair in cluster if isinstance(cluster, list) else [cluster]:
            if not (is_number_pair(pair) and 0 <= pair[0] <= pair[1] < starts[-1]):
                raise UserError(
                    f"{location}: 'clusters' holds {str(pair)[:40]}. Give lists of [first, last] "
                    f"pairs of words, with 0 <= first <= last < {starts[-1]}."
                )
            mentions.append((number, (pair[0], pair[1] + 1)))
    return clusters_of(mentions, location)


def _read_preco(record: dict[str, Any], starts: list[int], location: str) -> Clusters:
    """Parse PreCo's mentions, [sentence, start, end], into clusters of document-wide word spans.

    `starts` has the index of each sentence's first word.
    """
    sizes, mentions = list(map(len, record["sentences"])), []
    for number, cluster in enumerate(required_field(record, "mention_clusters", list, location)):
        for item in cluster if isinstance(cluster, list) else [cluster]:
            is_triple = isinstance(item, list) and list(map(type, item)) == [int] * 3
            sentence, start, end = item if is_triple else (-1, 0, 0)
            if not (0 <= sentence < len(sizes) and 0 <= start < end <= sizes[sentence]):
                raise UserError(
                    f"{location}: 'mention_clusters' holds {str(item)[:40]}. Give lists of "
                    "[sentence, start, end] that count from 0, with an exclusive end."
                )
            mentions.append((number, (starts[sentence] + start, starts[sentence] + end)))
    return clusters_of(mentions, location)


def _lists_of_strings(record: dict[str, Any], name: str, location: str) -> list[list[str]]:
    """Return a record's field `name`, after checking that it is a list of lists of strings."""
    sentences = required_field(record, name, list, location)
    for sentence in sentences:
        if not (isinstance(sentence, list) and all(isinstance(word, str) for word in sentence)):
            raise UserError(f"{location}: {name!r} must be a list of lists of strings. Correct it.")
        check_unicode("".join(sentence), location)
    return sentences


FORMAT = Format(
    "sentences",
    "JSON Lines of sentences",
    Kind.CLUSTERS,
    matches=lambda source: source.match(r'\s*[\[{][^\n]*"sentences"\s*:\s*\[\s*[\[\]]'),
    read=read,
    is_distinctive=True,
    containers=("json",),
)
# This entry also recognises files whose first line does not show the field, such as Parquet.
IN_ANY_RECORDS = dataclasses.replace(
    FORMAT,
    matches=lambda source: "sentences" in source.sample_fields,
    is_distinctive=False,
    containers=NESTED_CONTAINERS,
)
