"""Turns documents with entities and relations into examples for a classifier of relations."""

import bisect
import collections
import itertools
from collections.abc import Iterator

from spanbert_jax.document import Document, Documents, Edges, Span
from spanbert_jax.formats.entities.spans import with_words
from spanbert_jax.runtime.console import log

NO_RELATION = "no_relation"


def candidate_pairs(documents: Documents) -> Iterator[Document]:
    """Every ordered pair of entities within a sentence is an example, related or not."""
    left_out: dict[str, list[str]] = collections.defaultdict(list)
    for document in documents:
        labels: dict[tuple[Edges, Edges], str] = {}
        for subject, target, label in document.relations:
            if labels.setdefault((subject[:2], target[:2]), label) != label:
                left_out["is the second of its pair"].append(document.location)
        for start, end, spans in _sentences(document):
            for first, second in itertools.permutations(spans, 2):
                if first[1] <= second[0] or second[1] <= first[0]:
                    yield Document(
                        id=f"{document.id}:{first[0]}-{first[1]}:{second[0]}-{second[1]}",
                        location=document.location,
                        text=document.text[start:end],
                        arguments=tuple(Span(a - start, b - start, "") for a, b in (first, second)),
                        label=labels.pop((first, second), NO_RELATION),
                        section=document.group,
                        format=document.format,
                    )
        left_out["crosses sentences, or its entities overlap"] += [document.location] * len(labels)
    for reason, locations in left_out.items():
        if locations:
            log.warning(
                f"{locations[0]}: left out a relation that {reason} ({len(locations):,} in all)."
            )


def _sentences(document: Document) -> Iterator[tuple[int, int, list[Edges]]]:
    """The characters of each, and those of its entities."""
    document = with_words(document)
    offsets, spans = document.offsets or (), sorted({span[:2] for span in document.spans or ()})
    for first, stop in itertools.pairwise([*(document.sentence_starts or [0]), len(offsets)]):
        if first < stop:
            start, end = offsets[first][0], offsets[stop - 1][1]
            inside = spans[bisect.bisect_left(spans, (start,)) : bisect.bisect_left(spans, (end,))]
            yield start, end, [span for span in inside if span[1] <= end]
