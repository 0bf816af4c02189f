"""One interface over SentencePiece and Hugging Face's `tokenizers`."""

import abc
import functools
import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import sentencepiece
import tokenizers
from jaxtyping import Bool, Int32, Integer
from sentencepiece import sentencepiece_model_pb2

from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.words import (
    CONTINUATION_MARK,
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


class SentencePieceTokenizer(Tokenizer):
    file_name = "tokenizer.model"

    def __init__(
        self, serialized: bytes, origin: str, special_tokens: SpecialTokens = "read"
    ) -> None:
        self.special_tokens = special_tokens
        try:
            self._processor = sentencepiece.SentencePieceProcessor()
            self._processor.load_from_serialized_proto(serialized)
            pieces = self._processor.id_to_piece(list(range(self._processor.vocab_size())))
            unknown = self._processor.unk_id()
        except (RuntimeError, ValueError, IndexError) as error:
            raise UserError(f"{origin} is not a SentencePiece model. Copy it again.") from error
        super().__init__(serialized, pieces, "sentencepiece", {"unknown": unknown})
        _check_spaces_open_pieces(self, origin)
        self._special_ids = {self.pieces[x]: x for x in (*self.special, *self.controls)}
        names = "|".join(map(re.escape, sorted(self._special_ids, key=len, reverse=True)))
        self._special_token = re.compile(f"({names})")

    @property
    def controls(self) -> list[int]:
        return list(filter(self._processor.is_control, range(self._processor.vocab_size())))

    def with_controls(self, names: Sequence[str]) -> Tokenizer:
        proto = parse_model(self.serialized)
        for name in [*self.pieces[len(proto.pieces) :], *(n for n in names if n not in self._ids)]:
            proto.pieces.add(piece=name, type="CONTROL")
        return SentencePieceTokenizer(
            proto.SerializeToString(), self.file_name, self.special_tokens
        )

    def _encode(self, texts: Sequence[str]) -> list[Ids]:
        if self.special_tokens == "read" and any(map(self._special_token.search, texts)):
            return [np.array(ids, np.int32) for ids, _ in self._encode_with_offsets(texts)]
        spaced = [" ".join(text.split()) for text in texts]
        return self._processor.encode(spaced, return_type="numpy", num_threads=1)

    def _encode_with_offsets(self, texts: Sequence[str]) -> Iterator[tuple[list[int], Spans]]:
        spaced = [" ".join(text.split()) for text in texts]
        encoded = self._processor.encode(spaced, return_type="offset_mapping")
        for text, result in zip(texts, encoded, strict=True):
            if self.special_tokens == "read" and self._special_token.search(text):
                yield self._around_special_tokens(text)
            else:
                yield result["ids"], _in_original(text, result["offsets"])

    def _around_special_tokens(self, text: str) -> tuple[list[int], Spans]:
        """SentencePiece itself never finds them in a text."""
        ids, spans, start = [], [], 0
        for number, part in enumerate(self._special_token.split(text)):
            if number % 2:
                ids.append(self._special_ids[part])
                spans.append((start, start + len(part)))
            else:
                starts_word = not number or part[:1].isspace()
                processor = self._processor if starts_word else self._without_first_space
                result = processor.encode(" ".join(part.split()), return_type="offset_mapping")
                ids += result["ids"]
                spans += [(start + a, start + b) for a, b in _in_original(part, result["offsets"])]
            start += len(part)
        return ids, spans

    @functools.cached_property
    def _without_first_space(self) -> sentencepiece.SentencePieceProcessor:
        proto = parse_model(self.serialized)
        proto.normalizer_spec.add_dummy_prefix = False
        return sentencepiece.SentencePieceProcessor(model_proto=proto.SerializeToString())


class HuggingFaceTokenizer(Tokenizer):
    file_name = "tokenizer.json"

    def __init__(
        self, serialized: bytes, origin: str, special_tokens: SpecialTokens = "read"
    ) -> None:
        self.special_tokens = special_tokens
        try:
            self._backend = tokenizers.Tokenizer.from_buffer(serialized)
        except Exception as error:  # The library raises the bare base class.
            raise UserError(f"{origin} is not a tokenizer ({error}). Copy it again.") from error
        self._backend.no_padding()
        self._backend.no_truncation()
        self._backend.encode_special_tokens = special_tokens == "spell"
        size = max(self._backend.get_vocab().values(), default=-1) + 1
        pieces = [self._backend.id_to_token(index) or "" for index in range(size)]
        description = json.loads(serialized)
        roles, self.framing = declared_roles(description)
        self._backend.post_processor = None  # It would trim offsets, in a way of its own.
        super().__init__(serialized, pieces, _style_of(description, origin), roles)
        if special_tokens == "read":  # A bare vocabulary does not say which pieces are special.
            lacking = sorted(set(self.special) - self._backend.get_added_tokens_decoder().keys())
            self._backend.add_special_tokens([self.pieces[index] for index in lacking])
        # A published model gets its text as it is. For other runs, any white space is one space.
        self._respaces = self.style == "sentencepiece" and not roles
        if self._respaces:
            _check_spaces_open_pieces(self, origin)

    @property
    def controls(self) -> list[int]:
        added = self._backend.get_added_tokens_decoder()
        return [index for index, token in added.items() if token.special]

    def with_controls(self, names: Sequence[str]) -> Tokenizer:
        backend = tokenizers.Tokenizer.from_buffer(self.serialized)
        backend.add_special_tokens([*self.pieces[backend.get_vocab_size() :], *names])
        return HuggingFaceTokenizer(backend.to_str().encode(), self.file_name, self.special_tokens)

    def lowercased(self) -> Tokenizer:
        backend = tokenizers.Tokenizer.from_buffer(self.serialized)
        steps = [tokenizers.normalizers.Lowercase(), *filter(None, [backend.normalizer])]
        backend.normalizer = tokenizers.normalizers.Sequence(steps)
        return HuggingFaceTokenizer(backend.to_str().encode(), self.file_name, self.special_tokens)

    def _encode(self, texts: Sequence[str]) -> list[Ids]:
        if self._respaces:
            texts = [" ".join(text.split()) for text in texts]
        encodings = self._backend.encode_batch_fast(list(texts), add_special_tokens=False)
        return [np.array(encoding.ids, np.int32) for encoding in encodings]

    def _encode_with_offsets(self, texts: Sequence[str]) -> Iterator[tuple[list[int], Spans]]:
        respaced = self._respaces
        inputs = [" ".join(text.split()) if respaced else text for text in texts]
        encodings = self._backend.encode_batch(inputs, add_special_tokens=False)
        for text, encoding in zip(texts, encodings, strict=True):
            offsets = encoding.offsets
            yield encoding.ids, _in_original(text, offsets) if respaced else offsets


def declare_roles(backend: tokenizers.Tokenizer, special: SpecialIds, framing: Framing) -> None:
    """Writes the special tokens into the template under their roles' names.

    So a tokenizer.json holds all that is needed, whatever a model calls them.
    """
    second = int(framing.token_types)
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        single="cls $A sep",
        pair=f"cls $A {'sep ' * framing.separators}$B:{second} sep:{second}",
        special_tokens=[
            {"id": role, "ids": [index], "tokens": [backend.id_to_token(index)]}
            for role, index in special._asdict().items()
        ],
    )


def declared_roles(description: dict[str, Any]) -> tuple[dict[str, int], Framing | None]:
    template = description.get("post_processor") or {}
    if set(template.get("special_tokens", ())) != set(SPECIAL_NAMES):
        return {}, None
    roles = {role: token["ids"][0] for role, token in template["special_tokens"].items()}
    pair = template["pair"]
    return roles, Framing(len(pair) - 4, bool(pair[-1]["SpecialToken"]["type_id"]))


def parse_model(serialized: bytes) -> Any:
    """A SentencePiece model as its protocol buffer."""
    return sentencepiece_model_pb2.ModelProto.FromString(serialized)  # type: ignore[attr-defined]


def _in_original(text: str, spans: Spans) -> Spans:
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


def _style_of(description: dict, origin: str) -> Style:
    model = description["model"]
    steps = json.dumps([description.get("normalizer"), description.get("pre_tokenizer")])
    if '"ByteLevel"' in steps:
        return "bytelevel"
    if model.get("continuing_subword_prefix") == CONTINUATION_MARK:
        if description.get("pre_tokenizer") is None:
            raise _unusable(origin, "it does not split text at spaces")
        return "wordpiece"
    if json.dumps(SPACE_MARK) in steps:
        return "sentencepiece"
    raise _unusable(origin, f"its pieces carry neither {CONTINUATION_MARK} nor {SPACE_MARK}")


def _check_spaces_open_pieces(tokenizer: Tokenizer, origin: str) -> None:
    for piece in tokenizer.pieces:
        if SPACE_MARK in piece.lstrip(SPACE_MARK):
            raise _unusable(origin, f"the piece {piece!r} runs on past the end of a word")


def _unusable(origin: str, reason: str) -> UserError:
    return UserError(
        f"Word starts cannot be found with {origin}: {reason}. Use a WordPiece, SentencePiece or "
        "byte-level tokenizer, or leave data.tokenizer unset to train one."
    )
