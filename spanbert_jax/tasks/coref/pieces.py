"""Turns a document's words into pieces, and finds where to cut them for the encoder."""

from collections.abc import Iterator

import numpy as np

from spanbert_jax.document import Document
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.sentences import find_sentence_starts
from spanbert_jax.tokenizers.spacing import pieces_of_words, spaces_before

_SPELLINGS = {"/.": ".", "/?": "?", "``": '"', "''": '"'} | dict(
    zip(["-LRB-", "-RRB-", "-LSB-", "-RSB-", "-LCB-", "-RCB-"], "()[]{}", strict=True)
)


def spelled(document: Document) -> list[str]:
    """Its words, without the Penn Treebank's escapes."""
    return [_SPELLINGS.get(word, word) for word in document.words]


def sentence_edges(document: Document) -> list[int]:
    """Where each sentence starts, and then the number of words."""
    starts = document.sentence_starts
    if len(starts) == 1:  # As in OntoGUM, which marks none.
        starts = find_sentence_starts(document.words)
    return [*starts, len(document.words)]


def word_pieces(document: Document, tokenizer: Tokenizer, running_text: bool) -> list[list[int]]:
    """Without `running_text`, each word is encoded as if it began a text."""
    words = spelled(document)
    if running_text:
        return pieces_of_words(words, document.spaces or spaces_before(words), tokenizer)
    return [ids.tolist() or [tokenizer.special.unknown] for ids in tokenizer.encode(words)]


def cuts(sentence_starts: np.ndarray, word_starts: np.ndarray, room: int) -> Iterator[int]:
    """At the last sentence that fits. Only a longer sentence is cut, and only a longer word."""
    start = 0
    yield start
    while start < word_starts[-1]:
        fitting = (
            x[np.searchsorted(x, start + room, "right") - 1] for x in (sentence_starts, word_starts)
        )
        start = next((int(cut) for cut in fitting if cut > start), start + room)
        yield start
