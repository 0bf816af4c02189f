"""Text that arrives as words has lost its spaces. This puts them where running text has them."""

import re
from collections.abc import Sequence

from spanbert_jax.tokenizers.base import Tokenizer

_CLOSING = re.compile(r"""[,.;:!?%)\]}”’»…]+|n['’]t|['’](s|d|m|ll|re|ve)?""", re.IGNORECASE)
_OPENING = re.compile(r"[(\[{“‘«$£€¿¡]+")
_JOINING = re.compile(r"-+|[—/]")
_WITHOUT_SPACES = re.compile(r"[\u2e80-\u9fff\uff00-\uffef]")  # Chinese and Japanese.


def spaces_before(words: Sequence[str]) -> list[bool]:
    """Straight quotes are taken to open and close in turn."""
    spaces, clings, is_quoted, previous = [], True, False, ""
    for word in words:
        is_quoted ^= word == '"'
        closes = _CLOSING.fullmatch(word) or (word == '"' and not is_quoted)
        joins = _JOINING.fullmatch(word)
        runs_on = _WITHOUT_SPACES.match(previous[-1:]) and _WITHOUT_SPACES.match(word)
        spaces.append(not (clings or closes or joins or runs_on))
        clings = bool(joins or _OPENING.fullmatch(word) or (word == '"' and is_quoted))
        previous = word
    return spaces


def pieces_of_words(
    words: Sequence[str], spaces: Sequence[bool], tokenizer: Tokenizer, firsts: Sequence[int] = (0,)
) -> list[list[int]]:
    """As each has them in running text, but at least one, and none shared with a neighbour.

    The words at `firsts` begin a text.
    """
    spaced = [" " * space + word for space, word in zip(spaces, words, strict=True)]
    distinct = list(dict.fromkeys(spaced))
    known = dict(zip(distinct, tokenizer.encode_continuations(distinct), strict=True))
    pieces = [known[word] for word in spaced]
    if words:
        for index, ids in zip(firsts, tokenizer.encode([spaced[n] for n in firsts]), strict=True):
            pieces[index] = ids
    return [ids.tolist() or [tokenizer.special.unknown] for ids in pieces]
