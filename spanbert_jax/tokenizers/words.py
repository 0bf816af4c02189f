"""Where words start, judged from piece ids so that all tokenizers come out like BERT's.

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

_BYTE_PIECE = re.compile(r"<0x([0-9A-F]{2})>")
_CJK_IDEOGRAPHS = (
    (0x3400, 0x4DBF),
    (0x4E00, 0x9FFF),
    (0xF900, 0xFAFF),
    (0x20000, 0x2A6DF),
    (0x2A700, 0x2CEAF),
    (0x2F800, 0x2FA1F),
)

Style = Literal["wordpiece", "sentencepiece", "bytelevel"]

# Byte-level BPE writes each byte as a visible character: itself if it can, or one from 256 on.
_VISIBLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): byte for byte in _VISIBLE} | {
    chr(256 + n): byte for n, byte in enumerate(sorted(set(range(256)) - set(_VISIBLE)))
}


def stands_alone(character: str) -> bool:
    return (
        character in string.punctuation
        or unicodedata.category(character).startswith("P")
        or any(first <= ord(character) <= last for first, last in _CJK_IDEOGRAPHS)
    )


def join_pieces(pieces: list[str], style: Style) -> str:
    """The text of some pieces, with a leading space if the first one has it."""
    if style == "wordpiece":
        return "".join(f" {piece}" for piece in pieces).replace(f" {CONTINUATION_MARK}", "")
    if style == "bytelevel":
        return b"".join(map(_bytes_of, pieces)).decode(errors="replace")
    spelled = (
        bytes.fromhex(byte[1]) if (byte := _BYTE_PIECE.fullmatch(piece)) else piece.encode()
        for piece in pieces
    )
    return b"".join(spelled).decode(errors="replace").replace(SPACE_MARK, " ")


class WordRules:
    def __init__(
        self, pieces: list[str], style: Style, separators: Iterable[int], unknown: int
    ) -> None:
        """`separators` are the ids of special tokens, which never join a word."""
        self._opens = np.zeros(len(pieces), bool)  # Starts a word, whatever came before.
        self._closes = np.zeros(len(pieces), bool)  # Makes the next piece start one.
        self._is_space = np.array([piece == SPACE_MARK for piece in pieces])
        self._bytes = np.zeros(len(pieces), np.uint8)
        for index, piece in enumerate(pieces):
            if style == "wordpiece":
                rest = piece.removeprefix(CONTINUATION_MARK) or piece
                self._opens[index] = rest == piece or stands_alone(rest[0])
                self._closes[index] = bool(rest) and stands_alone(rest[-1])
            elif piece and index != unknown:
                if byte := _BYTE_PIECE.fullmatch(piece):
                    self._bytes[index] = int(byte[1], 16)
                    piece = chr(int(byte[1], 16)) if self._bytes[index] < 0x80 else "x"
                self._opens[index] = piece[0] in SPACE_MARK + "\n\t" or stands_alone(piece[0])
                self._closes[index] = piece[-1] in "\n\t" or stands_alone(piece[-1])
        separators = list(separators)
        self._opens[separators] = self._closes[separators] = True

    def word_starts(self, ids: Integer[np.ndarray, "*shape"]) -> Bool[np.ndarray, "*shape"]:
        flat = ids.ravel()
        opens, closes, values = self._opens[flat], self._closes[flat], self._bytes[flat]
        # A character outside the vocabulary is spelled as its UTF-8 bytes.
        leads, sizes, alone = _spelled_characters(values)
        opens[leads[alone]] = True
        closes[np.minimum(leads + sizes, len(flat))[alone] - 1] = True

        starts = opens
        starts[1:] |= closes[:-1]
        starts[1:] &= ~self._is_space[flat[:-1]]  # A bare space belongs to the word after it.
        starts[:1] = True
        return starts.reshape(ids.shape)


class ByteWordRules:
    """The same rules for pieces of bytes, which may begin or end inside a character."""

    def __init__(self, pieces: list[str], separators: Iterable[int]) -> None:
        spelled = list(map(_bytes_of, pieces))
        for index in separators:
            spelled[index] = b"\n"
        spelled = [each or b"\n" for each in spelled]
        self._sizes = np.array(list(map(len, spelled)))
        self._firsts = np.cumsum(self._sizes) - self._sizes
        self._bytes = np.frombuffer(b"".join(spelled), np.uint8)
        self._is_edge = np.array(
            [n < 128 and (chr(n).isspace() or stands_alone(chr(n))) for n in range(256)]
        )

    def word_starts(self, ids: Integer[np.ndarray, "*shape"]) -> Bool[np.ndarray, "*shape"]:
        sizes = self._sizes[ids.ravel()]
        firsts = np.cumsum(sizes) - sizes
        values = self._bytes[
            np.arange(sizes.sum()) + (self._firsts[ids.ravel()] - firsts).repeat(sizes)
        ]
        opens = self._is_edge[values]
        closes = opens.copy()
        leads, lengths, alone = _spelled_characters(values)
        opens[leads[alone]] = True
        closes[np.minimum(leads + lengths, len(values))[alone] - 1] = True

        before = np.maximum(firsts - 1, 0)
        # A bare space belongs to the word after it.
        follows_space = (values[before] == ord(" ")) & (values[firsts] > ord(" "))
        starts = (opens[firsts] | closes[before]) & ~follows_space
        starts[:1] = True
        return starts.reshape(ids.shape)


def _bytes_of(piece: str) -> bytes:
    """A token that was added to the vocabulary is plain text."""
    is_spelled = all(character in _BYTE_OF for character in piece)
    return bytes(_BYTE_OF[character] for character in piece) if is_spelled else piece.encode()


def _spelled_characters(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each multi-byte character: where it starts, its bytes, and whether it stands alone."""
    leads = np.flatnonzero(values >= 0xC0)
    sizes = 2 + (values[leads] >= 0xE0) + (values[leads] >= 0xF0)
    following = values.take(leads[:, None] + np.arange(4), mode="clip")
    spellings = np.where(np.arange(4) < sizes[:, None], following, 0).astype(np.uint8)
    distinct, which = np.unique(spellings.view("S4").ravel(), return_inverse=True)
    alone = [stands_alone(spelling.decode(errors="replace")[0]) for spelling in distinct]
    return leads, sizes, np.array(alone, bool)[which]
