"""One interface over SentencePiece and Hugging Face's `tokenizers`."""

import abc
import functools
import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Int32, Integer

from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.words import (
    SPACE_MARK,
    ByteWordRules,
    Style,
    WordRules,
    join_pieces,
)

Ids = Int32[np.ndarray, " pieces"]
SpecialTokens = Literal["read", "spell"]
Spans = list[tuple[int, int]]

# The usual spellings of each special token. One that a vocabulary lacks is appended to it.
SPECIAL_NAMES = {
    "pad": ("[PAD]", "<pad>"),
    "unknown": ("[UNK]", "<unk>"),
    "cls": ("[CLS]", "<cls>", "<s>"),
    "sep": ("[SEP]", "<sep>", "</s>"),
    "mask": ("[MASK]", "<mask>"),
}


class SpecialIds(NamedTuple):
    pad: int
    unknown: int
    cls: int
    sep: int
    mask: int


class Framing(NamedTuple):
    """How a published tokenizer joins a pair of texts."""

    separators: int
    token_types: bool


class Tokenized(NamedTuple):
    ids: Ids
    offsets: Int32[np.ndarray, "pieces 2"]  # `[start, end)` in characters of the text.


class Tokenizer(abc.ABC):
    """`special_tokens` says whether a "[SEP]" in a text is read as that token, or spelled out."""

    file_name: ClassVar[str]
    special_tokens: SpecialTokens
    framing: Framing | None = None  # None leaves it to the architecture.

    def __init__(
        self, serialized: bytes, pieces: list[str], style: Style, known: Mapping[str, int]
    ) -> None:
        """`known` has the ids of those special tokens that are not to be found by their names."""
        self.serialized, self.pieces, self.style = serialized, pieces, style
        self._ids = {piece: index for index, piece in enumerate(pieces)}
        self.special = SpecialIds(
            **{
                role: known[role] if role in known else self._special(names)
                for role, names in SPECIAL_NAMES.items()
            }
        )
        self._reserved = [index for index in self.special if index != self.special.unknown]

    def __reduce__(self) -> tuple[Any, tuple[bytes, str, SpecialTokens]]:
        return type(self), (self.serialized, self.file_name, self.special_tokens)

    def with_special_tokens(self, mode: SpecialTokens) -> "Tokenizer":
        kind, (serialized, origin, own) = self.__reduce__()
        return self if mode == own else kind(serialized, origin, mode)

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.serialized).hexdigest()

    def encode(self, texts: Sequence[str]) -> list[Ids]:
        """Without [CLS] and [SEP]. The work is done outside the GIL, so threads scale."""
        encoded = self._encode(texts)
        spells = self.special_tokens == "spell"
        if spells and encoded and np.isin(np.concatenate(encoded), self._reserved).any():
            return [self._spell_out_reserved(ids)[0] for ids in encoded]
        return encoded

    def encode_with_offsets(self, texts: Sequence[str]) -> list[Tokenized]:
        """The same ids as `encode`. Offsets leave out the space before a word."""
        results = []
        for text, (ids, offsets) in zip(texts, self._encode_with_offsets(texts), strict=True):
            if self.style == "sentencepiece":
                offsets = [_visible_span(text, start, end) for start, end in offsets]
            elif self.style == "bytelevel":
                offsets = [(end - len(text[start:end].lstrip()), end) for start, end in offsets]
            spelled, origins = self._spell_out_reserved(np.array(ids, np.int32))
            results.append(Tokenized(spelled, np.array(offsets, np.int32).reshape(-1, 2)[origins]))
        return results

    def encode_continuations(self, texts: Sequence[str]) -> list[Ids]:
        """Each text's pieces in mid-sentence, where only a space of its own makes a word start."""
        if self.style != "sentencepiece":  # That alone puts a space before a text.
            return self.encode(texts)
        found: dict[int, Ids] = {}
        for carrier in ",1x":  # One of them does not merge with the text.
            left = [index for index in range(len(texts)) if index not in found]
            encoded = self.encode_with_offsets([carrier + texts[index] for index in left])
            for index, (ids, offsets) in zip(left, encoded, strict=True):
                if not ((offsets[:, 0] == 0) & (offsets[:, 1] > 1)).any():
                    found[index] = ids[offsets[:, 0] > 0]
        return [found[n] if n in found else self.encode([x])[0] for n, x in enumerate(texts)]

    def decode(self, ids: Sequence[int]) -> str:
        return join_pieces([self.pieces[index] for index in ids], self.style).strip()

    def word_starts(self, ids: Integer[np.ndarray, "*shape"]) -> Bool[np.ndarray, "*shape"]:
        return self._word_rules.word_starts(ids)

    @property
    @abc.abstractmethod
    def controls(self) -> list[int]:
        """The ids of the special tokens, a model's or a task's own among them."""

    @abc.abstractmethod
    def with_controls(self, names: Sequence[str]) -> "Tokenizer":
        """A copy with those of these tokens appended that it lacks."""

    @abc.abstractmethod
    def _encode(self, texts: Sequence[str]) -> list[Ids]: ...

    @abc.abstractmethod
    def _encode_with_offsets(self, texts: Sequence[str]) -> Iterator[tuple[list[int], Spans]]: ...

    @functools.cached_property
    def _word_rules(self) -> WordRules | ByteWordRules:
        if self.style == "bytelevel":
            return ByteWordRules(self.pieces, self._reserved)
        return WordRules(self.pieces, self.style, self._reserved, self.special.unknown)

    def _special(self, names: tuple[str, ...]) -> int:
        for name in names:
            if name in self._ids:
                return self._ids[name]
        self.pieces.append(names[0])
        return len(self.pieces) - 1

    def _spell_out_reserved(self, ids: Ids) -> tuple[Ids, Ids]:
        """Some vocabularies hold special tokens as ordinary pieces, which text can then match.

        Returns the new ids, and for each the index of the id that it came from.
        """
        origins = np.arange(len(ids), dtype=np.int32)
        if self.special_tokens == "read" or not (ids[:, None] == self._reserved).any():
            return ids, origins
        spellings = {
            index: [self._ids.get(letter, self.special.unknown) for letter in self.pieces[index]]
            for index in self._reserved
        }
        spelled = [spellings.get(index, [index]) for index in ids.tolist()]
        return np.concatenate(spelled, dtype=np.int32), origins.repeat(list(map(len, spelled)))


def in_original(text: str, spans: Spans) -> Spans:
    """Maps spans of `" ".join(text.split())` back to `text`."""
    positions = [
        position
        for word in re.finditer(r"\S+", text)
        for position in range(word.start(), word.end() + 1)
    ]
    return [(positions[start], positions[end]) for start, end in spans]


def _visible_span(text: str, start: int, end: int) -> tuple[int, int]:
    """A bare space mark, or one byte of a character, gets the character that it leads to."""
    while start < end and text[start].isspace():
        start += 1
    return start, min(max(end, start + 1), len(text))


def check_spaces_open_pieces(tokenizer: Tokenizer, origin: str) -> None:
    for piece in tokenizer.pieces:
        if SPACE_MARK in piece.lstrip(SPACE_MARK):
            raise unusable(origin, f"the piece {piece!r} runs on past the end of a word")


def unusable(origin: str, reason: str) -> UserError:
    return UserError(
        f"Word starts cannot be found with {origin}: {reason}. Use a WordPiece, SentencePiece or "
        "byte-level tokenizer, or leave data.tokenizer unset to train one."
    )
