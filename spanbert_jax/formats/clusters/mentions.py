"""Splits a plain text into words, and groups mentions into clusters."""

import re
from collections.abc import Iterable
from typing import Any

from spanbert_jax.document import Clusters, Document, Edges
from spanbert_jax.runtime.console import counted, log
from spanbert_jax.tokenizers.sentences import find_words


def as_document(text: str, location: str) -> Document:
    found = find_words(text, more_titles=["Sr"])
    return Document(
        id=location,
        location=location,
        text=text,
        offsets=found.offsets,
        words=found.words,
        sentence_starts=found.sentence_starts,
        spaces=found.spaces,
        paragraph_starts=found.paragraph_starts,
    )


def genre_in(name: str) -> str | None:
    """OntoNotes begins a document's name with its genre, as in `bc/cctv/00/cctv_0000`."""
    return name[:2] if re.match(r"[a-z]{2}/", name) else None


def clusters_of(mentions: Iterable[tuple[Any, Edges]], location: str) -> Clusters:
    """Groups (cluster, span) pairs. A span stays in its first cluster, as in CoNLL's scorer."""
    owners: dict[Edges, Any] = {}
    repeats = 0
    for cluster, span in mentions:
        repeats += span in owners
        owners.setdefault(span, cluster)
    if repeats:
        log.warning(f"{location}: left out {counted(repeats, 'repeat')} of a mention.")
    clusters: dict[Any, list[Edges]] = {}
    for span in sorted(owners):
        clusters.setdefault(owners[span], []).append(span)
    return list(clusters.values())
