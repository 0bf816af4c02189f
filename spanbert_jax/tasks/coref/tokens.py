"""Tokenises a text's words, and cuts the tokens into segments that fit the encoder."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Integer

from spanbert_jax.tasks.coref.words import SplitText
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.spacing import spaces_before, tokenize_words


def tokens_by_word(text: SplitText, tokenizer: Tokenizer, running_text: bool) -> list[list[int]]:
    """Return the token ids of each word. Every word gets at least one token.

    Args:
        text: The text whose words are tokenised.
        tokenizer: The model's tokenizer.
        running_text: If true, a word gets the tokens that it has in its sentence, where a space
            may precede it. If false, each word is tokenised as if it began a text.
    """
    if running_text:
        return tokenize_words(text.words, text.spaces or spaces_before(text.words), tokenizer)
    return [ids.tolist() or [tokenizer.special.unknown] for ids in tokenizer.encode(text.words)]


def segment_boundaries(
    sentence_starts: Integer[np.ndarray, " sentences"],
    word_starts: Integer[np.ndarray, " words"],
    max_tokens: int,
) -> Iterator[int]:
    """Cut a document's tokens into segments for the encoder, and yield the boundaries.

    A segment ends after the last sentence that fits. A sentence is cut between words only if it
    is longer than a segment, and a word is cut only if it is longer than a segment itself.

    The boundaries are the first token of each segment, and then the total number of tokens.

    Args:
        sentence_starts: The first token of each sentence, followed by the number of tokens.
        word_starts: The first token of each word, followed by the number of tokens.
        max_tokens: The maximum number of tokens in a segment.
    """
    start = 0
    yield start
    while start < word_starts[-1]:
        limit = start + max_tokens
        cuts = (
            starts[np.searchsorted(starts, limit, "right") - 1]
            for starts in (sentence_starts, word_starts)
        )
        start = next((int(cut) for cut in cuts if cut > start), limit)
        yield start
