"""Presents a `Document` to the coreference models as a list of words, and takes their clusters.

Both models count in words, while a document counts in characters. This module is the only place
where they read a document's fields or write their predictions into one.
"""

import dataclasses
from collections.abc import Mapping, Sequence

from spanbert_jax.document import Clusters, Document, Edges, Words
from spanbert_jax.formats.clusters.conventions import is_partial
from spanbert_jax.formats.clusters.mentions import clusters_in_characters, clusters_in_words
from spanbert_jax.formats.entities.spans import WordIndex, running_text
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
    words, index = document.words or Words(()), WordIndex(document)
    raw_words = document.word_texts
    sentence_starts = list(map(index.word_at, words.sentence_starts))
    has_sentences = len(sentence_starts) > 1
    if not has_sentences:  # Some corpora, such as OntoGUM, mark no sentences.
        sentence_starts = find_sentence_starts(raw_words)
    paragraph_starts, spaces = None, None
    if words.paragraph_starts is not None:  # The text has its original white space.
        paragraph_starts = frozenset(map(index.word_at, words.paragraph_starts))
        spaces = [document.text[start - 1 : start].isspace() for start, _ in words.offsets]
    return SplitText(
        words=[_TREEBANK_ESCAPES.get(word, word) for word in raw_words],
        raw_words=raw_words,
        sentence_edges=[*sentence_starts, len(raw_words)],
        has_gold_sentences=has_sentences and not spaces,
        paragraph_starts=paragraph_starts,
        spaces=spaces,
        speakers=words.speakers,
        genre=document.corpus.genre,
        convention=document.corpus.convention,
        clusters=None if document.clusters is None else clusters_in_words(document),
        is_partial=is_partial(document),
    )


def readable_text(document: Document) -> tuple[str, Sequence[Edges]]:
    """Return a document's text with natural spacing, and its words' character offsets in it.

    That is the document's own text, unless the text was rebuilt from a corpus's list of words.
    """
    if document.words is None or document.words.paragraph_starts is not None:
        return document.text, document.word_offsets
    return running_text([_TREEBANK_ESCAPES.get(word, word) for word in document.word_texts])


def with_predictions(
    document: Document, clusters: Clusters, confidences: Mapping[Edges, float]
) -> Document:
    """Return a copy of a document with predicted coreference clusters, in character offsets.

    Args:
        document: The document that was resolved.
        clusters: The predicted clusters, as `[start, end)` spans of words.
        confidences: The confidence of each mention, keyed by its span of words.
    """
    offsets = document.word_offsets
    (mentions,) = clusters_in_characters([list(confidences)], offsets)
    scores = dict(zip(mentions, confidences.values(), strict=True))
    return document.replace(clusters=clusters_in_characters(clusters, offsets), scores=scores)
