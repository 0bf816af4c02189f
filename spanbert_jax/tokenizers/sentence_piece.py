"""Tokenizers that SentencePiece runs, such as those that we train."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import sentencepiece
from sentencepiece import sentencepiece_model_pb2

from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.base import (
    Ids,
    Spans,
    SpecialTokens,
    Tokenizer,
    check_spaces_open_pieces,
    in_original,
)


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
        check_spaces_open_pieces(self, origin)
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
                yield result["ids"], in_original(text, result["offsets"])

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
                spans += [(start + a, start + b) for a, b in in_original(part, result["offsets"])]
            start += len(part)
        return ids, spans

    @functools.cached_property
    def _without_first_space(self) -> sentencepiece.SentencePieceProcessor:
        proto = parse_model(self.serialized)
        proto.normalizer_spec.add_dummy_prefix = False
        return sentencepiece.SentencePieceProcessor(model_proto=proto.SerializeToString())


def parse_model(serialized: bytes) -> Any:
    """A SentencePiece model as its protocol buffer."""
    return sentencepiece_model_pb2.ModelProto.FromString(serialized)  # type: ignore[attr-defined]
