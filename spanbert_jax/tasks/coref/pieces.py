"""Presents a `Document` to the coreference models as a list of words, and takes their clusters.

Both models count in words. This module is the only place where they read a document's fields or
write their predictions into one.
"""

import dataclasses
from collections.abc import Mapping, Sequence

from spanbert_jax.document import Clusters, Document, Edges
from spanbert_jax.formats.clusters.conventions import is_partial
from spanbert_jax.tokenizers.sentences import find_sentence_starts

_TREEBANK_ESCAPES = {
    "/.": ".",
    "/?": "?",
    "``": '"',
    "''": '"',
    "-LRB-": "(",
    "-RRB-": ")",
    "-LSB-": "[",
    "-RSB-": "]",
    "-LCB-": "{",
    "-RCB-": "}",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class SplitText:
    """A document that is split into words and sentences. All positions count in words.

    Attributes:
        words: The words, with the Penn Treebank's escapes such as "-LRB-" decoded.
        raw_words: The words exactly as the file has them.
        sentence_edges: The start of each sentence, followed by the number of words.
        has_gold_sentences: Whether a corpus marked the sentences, so that they can be trusted.
        paragraph_starts: The first word of each later paragraph, if paragraphs are known.
        spaces: For each word, whether a space precedes it, if that is known.
        speakers: The speaker of each word, if speakers are known.
        genre: The document's genre, if it is known.
        convention: The annotation convention of the document's corpus, or "" for none.
        clusters: The gold clusters, or None if the document is unlabelled.
        is_partial: Whether only a few mentions are labelled, as in GAP.
    """

    words: Sequence[str]
    raw_words: Sequence[str]
    sentence_edges: list[int]
    has_gold_sentences: bool
    paragraph_starts: frozenset[int] | None
    spaces: Sequence[bool] | None
    speakers: Sequence[str] | None
    genre: str | None
    convention: str
    clusters: Clusters | None
    is_partial: bool


def split_text(document: Document) -> SplitText:
    """Return the words, sentences, speakers and gold clusters of a document."""
    sentence_starts = document.sentence_starts
    if len(sentence_starts) == 1:  # Some corpora, such as OntoGUM, mark no sentences.
        sentence_starts = find_sentence_starts(document.words)
    return SplitText(
        words=spelled(document),
        raw_words=document.words,
        sentence_edges=[*sentence_starts, len(document.words)],
        has_gold_sentences=len(document.sentence_starts) > 1 and not document.spaces,
        paragraph_starts=document.paragraph_starts,
        spaces=document.spaces,
        speakers=document.speakers,
        genre=document.genre,
        convention=document.convention,
        clusters=word_clusters(document),
        is_partial=is_partial(document),
    )


def spelled(document: Document) -> list[str]:
    """Return a document's words, with the Penn Treebank's escapes such as "-LRB-" decoded."""
    return [_TREEBANK_ESCAPES.get(word, word) for word in document.words]


def word_clusters(document: Document) -> Clusters | None:
    """Return a document's clusters as `[start, end)` spans of words, or None if it has none."""
    return document.clusters


def mention_confidences(document: Document) -> Mapping[Edges, float]:
    """Return the confidence of each predicted mention, keyed by its span of words."""
    return document.scores


def with_predictions(
    document: Document, clusters: Clusters, confidences: Mapping[Edges, float]
) -> Document:
    """Return a copy of a document that holds predicted clusters.

    Args:
        document: The document that was resolved.
        clusters: The predicted clusters, as `[start, end)` spans of words.
        confidences: The confidence of each mention, keyed by its span of words.
    """
    return document.replace(clusters=clusters, scores=confidences)
