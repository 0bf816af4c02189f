"""The interface that SentencePiece and Hugging Face tokenizers both have in this package."""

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
    join_tokens,
)

Ids = Int32[np.ndarray, " tokens"]
SpecialTokens = Literal["read", "spell"]
Spans = list[tuple[int, int]]  # Each is a start and an exclusive end, in characters.

# The usual spellings of each special token. If a vocabulary has none, the first is appended.
SPECIAL_NAMES = {
    "pad": ("[PAD]", "<pad>"),
    "unknown": ("[UNK]", "<unk>"),
    "cls": ("[CLS]", "<cls>", "<s>"),
    "sep": ("[SEP]", "<sep>", "</s>"),
    "mask": ("[MASK]", "<mask>"),
}


class SpecialIds(NamedTuple):
    """The ids of the five special tokens that every tokenizer has."""

    pad: int
    unknown: int
    cls: int
    sep: int
    mask: int


class Framing(NamedTuple):
    """How a pair of texts is joined into one input.

    Attributes:
        separators: The number of separator tokens between the two texts.
        token_types: Whether the second text has token type 1.
    """

    separators: int
    token_types: bool


class Tokenized(NamedTuple):
    """A text's token ids, with each token's start and exclusive end in characters of the text."""

    ids: Ids
    offsets: Int32[np.ndarray, "tokens 2"]


class Tokenizer(abc.ABC):
    """Converts between text and token ids.

    Args:
        serialized: The content of the tokenizer's file.
        vocabulary: The vocabulary: each token's text, in the order of the ids.
        style: How the vocabulary marks where words start.
        known_roles: The ids of those special tokens that need not be looked up by their names.

    Attributes:
        file_name: The name under which `serialized` is saved.
        special: The ids of the special tokens.
        special_tokens: Whether a string such as "[SEP]" in a text is read as that special token,
            or spelled out as ordinary text.
        framing: How the tokenizer joins a pair of texts, or None to leave that to the architecture.
    """

    file_name: ClassVar[str]
    special_tokens: SpecialTokens
    framing: Framing | None = None

    def __init__(
        self, serialized: bytes, vocabulary: list[str], style: Style, known_roles: Mapping[str, int]
    ) -> None:
        """Store a tokenizer's file content and vocabulary, and find the ids of its special tokens.

        `style` says how the vocabulary marks the starts of words. `known_roles` maps some of "pad",
        "unknown", "cls", "sep" and "mask" to ids. The others are looked up by their usual
        spellings, and appended to the vocabulary if they are missing.
        """
        self.serialized = serialized
        self.vocabulary = vocabulary
        self.style = style
        self._ids = {token: index for index, token in enumerate(vocabulary)}
        self.special = SpecialIds(
            **{
                role: known_roles[role] if role in known_roles else self._find_or_append(names)
                for role, names in SPECIAL_NAMES.items()
            }
        )
        self._reserved = [index for index in self.special if index != self.special.unknown]

    def __reduce__(self) -> tuple[Any, tuple[bytes, str, SpecialTokens]]:
        """Pickle the tokenizer as the content of its file, from which it is opened again."""
        return type(self), (self.serialized, self.file_name, self.special_tokens)

    def with_special_tokens(self, mode: SpecialTokens) -> "Tokenizer":
        """Return this tokenizer, or a copy, that treats a string such as "[SEP]" as `mode` says.

        With "read", such a string in a text becomes that special token. With "spell", it is
        tokenised as ordinary text.
        """
        if mode == self.special_tokens:
            return self
        tokenizer_class, (serialized, file_name, _) = self.__reduce__()
        return tokenizer_class(serialized, file_name, mode)

    @property
    def digest(self) -> str:
        """The SHA-256 of the tokenizer's file, which identifies it."""
        return hashlib.sha256(self.serialized).hexdigest()

    def encode(self, texts: Sequence[str]) -> list[Ids]:
        """Return the token ids of each text, without [CLS] and [SEP].

        The work releases the GIL, so several threads can call this in parallel.
        """
        encoded = self._encode(texts)
        spells = self.special_tokens == "spell"
        if spells and encoded and np.isin(np.concatenate(encoded), self._reserved).any():
            return [self._spell_out_reserved(ids)[0] for ids in encoded]
        return encoded

    def encode_with_offsets(self, texts: Sequence[str]) -> list[Tokenized]:
        """Return each text's ids, as `encode` does, and the characters that each token covers.

        A token's offsets leave out the space before it.
        """
        results = []
        for text, (ids, offsets) in zip(texts, self._encode_with_offsets(texts), strict=True):
            if self.style == "sentencepiece":
                offsets = [_visible_span(text, start, end) for start, end in offsets]
            elif self.style == "bytelevel":
                offsets = [(end - len(text[start:end].lstrip()), end) for start, end in offsets]
            spelled, sources = self._spell_out_reserved(np.array(ids, np.int32))
            results.append(Tokenized(spelled, np.array(offsets, np.int32).reshape(-1, 2)[sources]))
        return results

    def encode_continuations(self, texts: Sequence[str]) -> list[Ids]:
        """Return the token ids that each text would have in the middle of a sentence.

        So a text starts a new word only if it begins with a space.
        """
        if self.style != "sentencepiece":  # Only SentencePiece adds a space before every text.
            return self.encode(texts)
        found: dict[int, Ids] = {}
        # Each text is encoded after a one-character prefix, until one does not merge with it.
        for prefix in ",1x":
            pending = [index for index in range(len(texts)) if index not in found]
            encoded = self.encode_with_offsets([prefix + texts[index] for index in pending])
            for index, (ids, offsets) in zip(pending, encoded, strict=True):
                if not ((offsets[:, 0] == 0) & (offsets[:, 1] > 1)).any():
                    found[index] = ids[offsets[:, 0] > 0]
        return [
            found[index] if index in found else self.encode([text])[0]
            for index, text in enumerate(texts)
        ]

    def decode(self, ids: Sequence[int]) -> str:
        """Return the text that the token ids spell, without surrounding spaces."""
        return join_tokens([self.vocabulary[index] for index in ids], self.style).strip()

    def word_starts(self, ids: Integer[np.ndarray, "*shape"]) -> Bool[np.ndarray, "*shape"]:
        """Return whether each token starts a word. The ids are read as one run of text."""
        return self._word_rules.word_starts(ids)

    @property
    @abc.abstractmethod
    def all_special_ids(self) -> list[int]:
        """The ids of all the special tokens, including any that a model or a task has added."""

    @abc.abstractmethod
    def with_added_special_tokens(self, names: Sequence[str]) -> "Tokenizer":
        """Return a copy that also has these special tokens, appending those that are new."""

    @abc.abstractmethod
    def _encode(self, texts: Sequence[str]) -> list[Ids]:
        """Return each text's token ids, as the underlying library gives them."""

    @abc.abstractmethod
    def _encode_with_offsets(self, texts: Sequence[str]) -> Iterator[tuple[list[int], Spans]]:
        """Yield each text's token ids and offsets, as the underlying library gives them."""

    @functools.cached_property
    def _word_rules(self) -> WordRules | ByteWordRules:
        """The object that finds which tokens start words in this vocabulary, built on first use."""
        if self.style == "bytelevel":
            return ByteWordRules(self.vocabulary, self._reserved)
        return WordRules(self.vocabulary, self.style, self._reserved, self.special.unknown)

    def _find_or_append(self, names: tuple[str, ...]) -> int:
        """Return the id of the first of these names in the vocabulary, or append the first name."""
        for name in names:
            if name in self._ids:
                return self._ids[name]
        self.vocabulary.append(names[0])
        return len(self.vocabulary) - 1

    def _spell_out_reserved(self, ids: Ids) -> tuple[Ids, Ids]:
        """Replace the id of each special token, such as [SEP], by the ids of its characters.

        Nothing is replaced unless the tokenizer is set to treat such strings as ordinary text.

        Some vocabularies hold special tokens as ordinary ones, which a text can then match.

        Returns:
            The new ids, and for each of them the index in `ids` that it came from.
        """
        sources = np.arange(len(ids), dtype=np.int32)
        if self.special_tokens == "read" or not (ids[:, None] == self._reserved).any():
            return ids, sources
        spellings = {
            index: [
                self._ids.get(letter, self.special.unknown) for letter in self.vocabulary[index]
            ]
            for index in self._reserved
        }
        spelled = [spellings.get(index, [index]) for index in ids.tolist()]
        return np.concatenate(spelled, dtype=np.int32), sources.repeat(list(map(len, spelled)))


def restore_offsets(text: str, spans: Spans) -> Spans:
    """Convert character spans in `" ".join(text.split())` to spans in `text` itself."""
    positions = [
        position
        for word in re.finditer(r"\S+", text)
        for position in range(word.start(), word.end() + 1)
    ]
    return [(positions[start], positions[end]) for start, end in spans]


def _visible_span(text: str, start: int, end: int) -> tuple[int, int]:
    """Return a token's character offsets in `text` without leading white space, and never empty.

    So a token that is only a space, or only one byte of a character, covers the character that
    follows.
    """
    while start < end and text[start].isspace():
        start += 1
    return start, min(max(end, start + 1), len(text))


def check_no_token_spans_words(tokenizer: Tokenizer, origin: str) -> None:
    """Refuse a tokenizer, named `origin` in the message, that has a token with a space inside."""
    for token in tokenizer.vocabulary:
        if SPACE_MARK in token.lstrip(SPACE_MARK):
            raise unusable_tokenizer_error(origin, f"its token {token!r} spans several words")


def unusable_tokenizer_error(origin: str, reason: str) -> UserError:
    """Return the error for a tokenizer whose tokens do not show where words start."""
    return UserError(
        f"Word starts cannot be found with the tokenizer {origin}: {reason}. Set data.tokenizer "
        "to a WordPiece, SentencePiece or byte-level tokenizer, or leave it unset to train one."
    )
