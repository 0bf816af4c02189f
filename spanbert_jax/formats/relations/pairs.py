"""Turns documents with entities and relations into examples for a classifier of relations."""

import bisect
import itertools
from collections.abc import Iterator

from spanbert_jax.document import CorpusInfo, Document, Documents, Edges, Span
from spanbert_jax.formats.entities.spans import WordIndex, with_words
from spanbert_jax.formats.report import Report

NO_RELATION = "no_relation"


def candidate_pairs(documents: Documents) -> Iterator[Document]:
    """Yield an example for every ordered pair of entities within a sentence, related or not."""
    report = Report()
    for document in documents:
        labels: dict[tuple[Edges, Edges], str] = {}
        for subject, target, label in document.relations:
            if labels.setdefault((subject[:2], target[:2]), label) != label:
                report.add(
                    document.location, "left out a second relation between the same two entities"
                )
        corpus = CorpusInfo(section=document.group)
        for start, end, entities in _sentences(document):
            for first, second in itertools.permutations(entities, 2):
                if first[1] <= second[0] or second[1] <= first[0]:
                    yield Document(
                        id=f"{document.id}:{first[0]}-{first[1]}:{second[0]}-{second[1]}",
                        location=document.location,
                        text=document.text[start:end],
                        arguments=tuple(Span(a - start, b - start, "") for a, b in (first, second)),
                        label=labels.pop((first, second), NO_RELATION),
                        metadata=document.metadata,
                        corpus=corpus,
                    )
        message = "left out a relation that crosses sentences, or whose entities overlap"
        report.add(document.location, message, len(labels))
    report.log()


def _sentences(document: Document) -> Iterator[tuple[int, int, list[Edges]]]:
    """Yield the start and the end of each sentence, and the edges of the entities within it."""
    document = with_words(document)
    offsets, entities = document.word_offsets, sorted({span[:2] for span in document.spans or ()})
    for first, stop in WordIndex(document).sentences():
        start, end = offsets[first][0], offsets[stop - 1][1]
        low, high = (bisect.bisect_left(entities, (edge,)) for edge in (start, end))
        yield start, end, [entity for entity in entities[low:high] if entity[1] <= end]
