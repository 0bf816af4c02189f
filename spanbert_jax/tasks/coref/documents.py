"""A document of words, and the clusters of its mentions."""

import dataclasses
import re
from collections.abc import Iterable
from typing import Any

from spanbert_jax.runtime.console import counted, log
from spanbert_jax.tasks.finetuning.examples import Example
from spanbert_jax.tokenizers.sentences import find_words

Span = tuple[int, int]  # `[start, end)` in words of the document.
Clusters = list[list[Span]]


@dataclasses.dataclass(frozen=True)
class Mention:
    """In a plain text: `text` is its characters from `start` to `end`."""

    text: str
    start: int
    end: int
    # That it is a mention, and of its cluster.
    confidence: float = dataclasses.field(default=1.0, compare=False)
    words: Span | None = dataclasses.field(default=None, compare=False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Document(Example):
    words: list[str]
    sentence_starts: list[int]
    clusters: Clusters | None = None  # None if unlabelled.
    speakers: list[str] | None = None  # One for each word.
    genre: str | None = None
    spaces: list[bool] | None = None  # Whether each word has one before it, if that is known.
    paragraph_starts: frozenset[int] | None = None  # Likewise.
    # Where it was read from, for messages and for writing predictions in the same format:
    format: str = ""
    source: Any = None
    path: str = ""
    word_lines: list[int] = dataclasses.field(default_factory=list)
    is_named: bool = True

    @property
    def content(self) -> str:
        return self.group

    @property
    def gold(self) -> Clusters | None:
        return self.clusters

    @property
    def group(self) -> str:
        return " ".join(self.words)


def as_document(text: str, location: str) -> tuple[Document, list[Span]]:
    """Also returns the characters of each word."""
    found = find_words(text)
    document = Document(
        id=location,
        location=location,
        words=found.words,
        sentence_starts=found.sentence_starts,
        spaces=found.spaces,
        paragraph_starts=found.paragraph_starts,
    )
    return document, found.offsets


def genre_in(name: str) -> str | None:
    """OntoNotes begins a document's name with its genre, as in `bc/cctv/00/cctv_0000`."""
    return name[:2] if re.match(r"[a-z]{2}/", name) else None


def clusters_of(mentions: Iterable[tuple[Any, Span]], location: str) -> Clusters:
    """Groups (cluster, span) pairs. A span stays in its first cluster, as in CoNLL's scorer."""
    owners: dict[Span, Any] = {}
    repeats = 0
    for cluster, span in mentions:
        repeats += span in owners
        owners.setdefault(span, cluster)
    if repeats:
        log.warning(f"{location}: left out {counted(repeats, 'repeat')} of a mention.")
    clusters: dict[Any, list[Span]] = {}
    for span in sorted(owners):
        clusters.setdefault(owners[span], []).append(span)
    return list(clusters.values())
