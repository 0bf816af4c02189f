"""Finds where words start from token ids alone, so that every tokenizer gives BERT's words.

A word starts after a space. Each punctuation mark and each Chinese character is a word of its own.
"""

import re
import string
import unicodedata
from collections.abc import Iterable
from typing import Literal

import numpy as np
from jaxtyping import Bool, Integer

SPACE_MARK = "▁"
# The scripts without spaces between words: Thai, Lao, Burmese, Khmer, kana and Chinese characters.
UNSPACED = re.compile(
    r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
    r"\U00020000-\U0003ffff]"
)
CONTINUATION_MARK = "##"

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
_CJK_IDEOGRAPHS = (
    (0x3400, 0x4DBF),
    (0x4E00, 0x9FFF),
    (0xF900, 0xFAFF),
    (0x20000, 0x2A6DF),
    (0x2A700, 0x2CEAF),
    (0x2F800, 0x2FA1F),
)

Style = Literal["wordpiece", "sentencepiece", "bytelevel"]

# Byte-level BPE writes each byte as a visible character: the one with the same code if that is
# visible, and otherwise one with a code from 256 on.
_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): byte for byte in _VISIBLE} | {
    chr(256 + n): byte for n, byte in enumerate(sorted(set(range(256)) - set(_VISIBLE)))
}


def is_word_by_itself(character: str) -> bool:
    """Return whether a character is a word by itself: a punctuation mark or a Chinese character."""
    return (
        character in string.punctuation
        or unicodedata.category(character).startswith("P")
        or any(first <= ord(character) <= last for first, last in _CJK_IDEOGRAPHS)
    )


def join_tokens(tokens: list[str], style: Style) -> str:
    """Return the text that a list of tokens spells, with a leading space if the first has one."""
    if style == "wordpiece":
        return "".join(f" {token}" for token in tokens).replace(f" {CONTINUATION_MARK}", "")
    if style == "bytelevel":
        return b"".join(map(_token_bytes, tokens)).decode(errors="replace")
    spelled = (
        bytes.fromhex(byte[1]) if (byte := _BYTE_TOKEN.fullmatch(token)) else token.encode()
        for token in tokens
    )
    return b"".join(spelled).decode(errors="replace").replace(SPACE_MARK, " ")


class WordRules:
    """Finds the tokens that start words, for a WordPiece or SentencePiece vocabulary.

    Args:
        vocabulary: Each token's text, in the order of the ids.
        style: How the vocabulary marks words.
        separators: The ids of the special tokens, which are never part of a word.
        unknown: The id of the unknown token.
    """

    def __init__(
        self, vocabulary: list[str], style: Style, separators: Iterable[int], unknown: int
    ) -> None:
        """Build tables of the tokens that start or end a word, for WordPiece or SentencePiece.

        `separators` are the ids of the special tokens, which are never part of a word, and
        `unknown` is the id of the unknown token.
        """
        self._opens = np.zeros(len(vocabulary), bool)  # The token always starts a word.
        self._closes = np.zeros(len(vocabulary), bool)  # The next token starts a word.
        self._is_space = np.array([token == SPACE_MARK for token in vocabulary])
        self._bytes = np.zeros(len(vocabulary), np.uint8)
        for index, token in enumerate(vocabulary):
            if style == "wordpiece":
                rest = token.removeprefix(CONTINUATION_MARK) or token
                self._opens[index] = rest == token or is_word_by_itself(rest[0])
                self._closes[index] = bool(rest) and is_word_by_itself(rest[-1])
            elif token and index != unknown:
                if byte := _BYTE_TOKEN.fullmatch(token):
                    self._bytes[index] = int(byte[1], 16)
                    token = chr(int(byte[1], 16)) if self._bytes[index] < 0x80 else "x"
                self._opens[index] = token[0] in SPACE_MARK + "\n\t" or is_word_by_itself(token[0])
                self._closes[index] = token[-1] in "\n\t" or is_word_by_itself(token[-1])
        separators = list(separators)
        self._opens[separators] = self._closes[separators] = True

    def word_starts(self, ids: Integer[np.ndarray, "*shape"]) -> Bool[np.ndarray, "*shape"]:
        """Return whether each token starts a word. The ids are read as one run of text."""
        flat = ids.ravel()
        opens, closes, values = self._opens[flat], self._closes[flat], self._bytes[flat]
        # A character outside the vocabulary is spelled with a token for each of its UTF-8 bytes.
        leads, sizes, alone = _find_multibyte_characters(values)
        opens[leads[alone]] = True
        closes[np.minimum(leads + sizes, len(flat))[alone] - 1] = True

        starts = opens
        starts[1:] |= closes[:-1]
        starts[1:] &= ~self._is_space[flat[:-1]]  # A lone space belongs to the word after it.
        starts[:1] = True
        return starts.reshape(ids.shape)


class ByteWordRules:
    """Finds the tokens that start words, for a byte-level vocabulary.

    The rules are those of `WordRules`, but a token may begin or end inside a character.

    Args:
        vocabulary: Each token's text, in the order of the ids.
        separators: The ids of the special tokens, which are never part of a word.
    """

    def __init__(self, vocabulary: list[str], separators: Iterable[int]) -> None:
        """Build the tables of each token's bytes that are needed to find words in byte-level BPE.

        `separators` are the ids of the special tokens, which are never part of a word.
        """
        spelled = list(map(_token_bytes, vocabulary))
        for index in separators:
            spelled[index] = b"\n"
        spelled = [spelling or b"\n" for spelling in spelled]
        self._sizes = np.array(list(map(len, spelled)))
        self._offsets = np.cumsum(self._sizes) - self._sizes
        self._bytes = np.frombuffer(b"".join(spelled), np.uint8)
        self._is_boundary = np.array(
            [n < 128 and (chr(n).isspace() or is_word_by_itself(chr(n))) for n in range(256)]
        )

    def word_starts(self, ids: Integer[np.ndarray, "*shape"]) -> Bool[np.ndarray, "*shape"]:
        """Return whether each token starts a word. The ids are read as one run of text."""
        sizes = self._sizes[ids.ravel()]
        offsets = np.cumsum(sizes) - sizes
        values = self._bytes[
            np.arange(sizes.sum()) + (self._offsets[ids.ravel()] - offsets).repeat(sizes)
        ]
        opens = self._is_boundary[values]
        closes = opens.copy()
        leads, lengths, alone = _find_multibyte_characters(values)
        opens[leads[alone]] = True
        closes[np.minimum(leads + lengths, len(values))[alone] - 1] = True

        before = np.maximum(offsets - 1, 0)
        # A lone space belongs to the word after it.
        follows_space = (values[before] == ord(" ")) & (values[offsets] > ord(" "))
        starts = (opens[offsets] | closes[before]) & ~follows_space
        starts[:1] = True
        return starts.reshape(ids.shape)


def _token_bytes(token: str) -> bytes:
    """Return the bytes that a byte-level token stands for. An added token is plain text."""
    is_spelled = all(character in _BYTE_OF for character in token)
    return bytes(_BYTE_OF[character] for character in token) if is_spelled else token.encode()


def _find_multibyte_characters(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Find the characters of more than one byte in an array of UTF-8 bytes.

    Returns:
        The index at which each starts, its number of bytes, and whether it is a word by itself.
    """
    leads = np.flatnonzero(values >= 0xC0)
    sizes = 2 + (values[leads] >= 0xE0) + (values[leads] >= 0xF0)
    following = values.take(leads[:, None] + np.arange(4), mode="clip")
    spellings = np.where(np.arange(4) < sizes[:, None], following, 0).astype(np.uint8)
    distinct, which = np.unique(spellings.view("S4").ravel(), return_inverse=True)
    alone = [is_word_by_itself(spelling.decode(errors="replace")[0]) for spelling in distinct]
    return leads, sizes, np.array(alone, bool)[which]
