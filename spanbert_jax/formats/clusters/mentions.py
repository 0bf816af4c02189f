"""Builds the documents of coreference corpora, and groups mentions into clusters."""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from spanbert_jax.document import Clusters, CorpusInfo, Document, Edges, Words
from spanbert_jax.formats.entities.spans import WordIndex
from spanbert_jax.runtime.console import format_count, log
from spanbert_jax.tokenizers.sentences import find_words


def document_of_text(text: str, location: str) -> Document:
    """Return a document of plain text, divided into words, sentences and paragraphs."""
    found = find_words(text, more_titles=["Sr"])
    words = Words(
        found.offsets,
        sentence_starts=[found.offsets[index][0] for index in found.sentence_starts],
        paragraph_starts=sorted(found.offsets[index][0] for index in found.paragraph_starts),
    )
    return Document(id=location, location=location, text=text, words=words)


def document_of_words(
    name: str,
    location: str,
    words: Sequence[str],
    sentence_starts: Iterable[int] = (),
    clusters: Clusters | None = None,
    speakers: Sequence[str] | None = None,
    genre: str | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> Document:
    """Return a document whose text is the words with a space between each two.

    `sentence_starts` and `clusters` count words here, and characters in the document.
    """
    starts = list(itertools.accumulate((len(word) + 1 for word in words), initial=0))
    offsets = [(start, stop - 1) for start, stop in itertools.pairwise(starts)]
    sentences = [starts[index] for index in sorted(set(sentence_starts) - {len(words)})]
    return Document(
        id=name,
        location=location,
        text=" ".join(words),
        words=Words(offsets, sentences, speakers=speakers),
        clusters=None if clusters is None else clusters_in_characters(clusters, offsets),
        metadata=metadata or {},
        corpus=CorpusInfo(genre=genre),
    )


def clusters_in_characters(clusters: Clusters, offsets: Sequence[Edges]) -> Clusters:
    """Convert clusters from word indices to character offsets, given each word's `offsets`."""
    return [
        [(offsets[first][0], offsets[stop - 1][1]) for first, stop in cluster]
        for cluster in clusters
    ]


def clusters_in_words(document: Document) -> Clusters:
    """Return a document's clusters with each mention as word indices, with an exclusive end."""
    index = WordIndex(document)
    return [
        [index.words_of(*mention) for mention in cluster] for cluster in document.clusters or ()
    ]


def genre_in(name: str) -> str | None:
    """Return the genre of an OntoNotes id, such as "bc" for `bc/cctv/00/cctv_0000`, or None."""
    return name[:2] if re.match(r"[a-z]{2}/", name) else None


def clusters_of(mentions: Iterable[tuple[Any, Edges]], location: str) -> Clusters:
    """Group (cluster, span) pairs into clusters.

    A repeated span stays in its first cluster, as it does in CoNLL's scorer.
    """
    cluster_by_span: dict[Edges, Any] = {}
    repeats = 0
    for cluster, span in mentions:
        repeats += span in cluster_by_span
        cluster_by_span.setdefault(span, cluster)
    if repeats:
        log.warning(f"{location}: left out {format_count(repeats, 'repeat')} of a mention.")
    clusters: dict[Any, list[Edges]] = {}
    for span in sorted(cluster_by_span):
        clusters.setdefault(cluster_by_span[span], []).append(span)
    return list(clusters.values())


def merge_clusters(clusters: Clusters) -> Clusters:
    """Merge the clusters that share a mention, and sort the result."""
    cluster_by_mention: dict[Edges, set[Edges]] = {}
    for cluster in clusters:
        parts = [cluster_by_mention.setdefault(mention, {mention}) for mention in cluster]
        largest = max(parts, key=len)
        for part in parts:
            if part is not largest:
                largest |= part
                cluster_by_mention.update(dict.fromkeys(part, largest))
    return sorted(
        map(sorted, {id(cluster): cluster for cluster in cluster_by_mention.values()}.values())
    )
