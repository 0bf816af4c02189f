"""Restores the spaces of a text that arrives as a list of words, and tokenises its words."""

import re
from collections.abc import Sequence

from spanbert_jax.tokenizers.base import Tokenizer

_CLOSING = re.compile(r"""[,.;:!?%)\]}”’»…]+|n['’]t|['’](s|d|m|ll|re|ve)?""", re.IGNORECASE)
_OPENING = re.compile(r"[(\[{“‘«$£€¿¡]+")
_JOINING = re.compile(r"-+|[—/]")
_WITHOUT_SPACES = re.compile(r"[\u2e80-\u9fff\uff00-\uffef]")  # Chinese and Japanese.


def spaces_before(words: Sequence[str]) -> list[bool]:
    """Guess whether each word has a space before it in ordinary writing.

    For example, there is none before a comma or after an opening bracket. Straight quotes are
    assumed to open and close alternately.
    """
    spaces = []
    previous = ""
    previous_attaches = True  # Whether the previous word has no space after it.
    is_quoted = False
    for word in words:
        is_quoted ^= word == '"'
        closes = _CLOSING.fullmatch(word) or (word == '"' and not is_quoted)
        joins = _JOINING.fullmatch(word)
        is_unspaced = _WITHOUT_SPACES.match(previous[-1:]) and _WITHOUT_SPACES.match(word)
        spaces.append(not (previous_attaches or closes or joins or is_unspaced))
        previous_attaches = bool(joins or _OPENING.fullmatch(word) or (word == '"' and is_quoted))
        previous = word
    return spaces


def tokenize_words(
    words: Sequence[str], spaces: Sequence[bool], tokenizer: Tokenizer, firsts: Sequence[int] = (0,)
) -> list[list[int]]:
    """Return the token ids of each word, as it would be tokenised in running text.

    Every word gets at least one token, and no token is shared by two words.

    Args:
        words: The words of one or more texts.
        spaces: Whether each word has a space before it.
        tokenizer: The model's tokenizer.
        firsts: The indices of the words that begin a text.
    """
    spaced = [f" {word}" if space else word for space, word in zip(spaces, words, strict=True)]
    distinct = list(dict.fromkeys(spaced))
    ids_by_word = dict(zip(distinct, tokenizer.encode_continuations(distinct), strict=True))
    encoded = [ids_by_word[word] for word in spaced]
    if words:
        first_words = tokenizer.encode([spaced[index] for index in firsts])
        for index, ids in zip(firsts, first_words, strict=True):
            encoded[index] = ids
    return [ids.tolist() or [tokenizer.special.unknown] for ids in encoded]
