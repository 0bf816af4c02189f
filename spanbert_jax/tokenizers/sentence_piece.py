"""Tokenizers in SentencePiece's format, which is also the format of those that we train."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import sentencepiece
from sentencepiece import sentencepiece_model_pb2

from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.processor import usable_cores
from spanbert_jax.tokenizers.base import (
    Ids,
    Spans,
    SpecialTokens,
    Tokenizer,
    check_no_token_spans_words,
    restore_offsets,
)


class SentencePieceTokenizer(Tokenizer):
    """A tokenizer that is read from a SentencePiece model. Any run of white space is one space.

    Args:
        serialized: The content of the model's file.
        origin: The file's name, for messages.
        special_tokens: Whether special tokens in a text are read as such, or spelled out.
    """

    file_name = "tokenizer.model"

    def __init__(
        self, serialized: bytes, origin: str, special_tokens: SpecialTokens = "read"
    ) -> None:
        """Open a tokenizer from the content of a SentencePiece file, which messages call `origin`.

        `special_tokens` says whether a string such as "[SEP]" in a text becomes that special token
        ("read") or is tokenised as ordinary text ("spell").
        """
        self.special_tokens = special_tokens
        try:
            self._processor = sentencepiece.SentencePieceProcessor()
            self._processor.load_from_serialized_proto(serialized)
            vocabulary = self._processor.id_to_piece(list(range(self._processor.vocab_size())))
            unknown = self._processor.unk_id()
        except (RuntimeError, ValueError, IndexError) as error:
            raise UserError(
                f"{origin} is not a SentencePiece model. Copy or download the file again."
            ) from error
        super().__init__(serialized, vocabulary, "sentencepiece", {"unknown": unknown})
        check_no_token_spans_words(self, origin)
        self._special_ids = {
            self.vocabulary[index]: index for index in (*self.special, *self.all_special_ids)
        }
        names = "|".join(map(re.escape, sorted(self._special_ids, key=len, reverse=True)))
        self._special_pattern = re.compile(f"({names})")

    @property
    def all_special_ids(self) -> list[int]:
        """The ids of all the special tokens, including any that a model or a task has added."""
        return list(filter(self._processor.is_control, range(self._processor.vocab_size())))

    def with_added_special_tokens(self, names: Sequence[str]) -> Tokenizer:
        """Return a copy that also has these special tokens, appending those that are new."""
        proto = parse_model(self.serialized)
        appended = self.vocabulary[len(proto.pieces) :]
        for name in [*appended, *(name for name in names if name not in self._ids)]:
            proto.pieces.add(piece=name, type="CONTROL")
        return SentencePieceTokenizer(
            proto.SerializeToString(), self.file_name, self.special_tokens
        )

    def _encode(self, texts: Sequence[str]) -> list[Ids]:
        """Return each text's token ids. It uses one thread, since its callers run in parallel."""
        if self.special_tokens == "read" and any(map(self._special_pattern.search, texts)):
            return [np.array(ids, np.int32) for ids, _ in self._encode_with_offsets(texts)]
        spaced = [" ".join(text.split()) for text in texts]
        return self._processor.encode(spaced, return_type="numpy", num_threads=1)

    def _encode_with_offsets(self, texts: Sequence[str]) -> Iterator[tuple[list[int], Spans]]:
        """Yield each text's token ids, and their offsets in the original text."""
        spaced = [" ".join(text.split()) for text in texts]
        # By default, it starts a thread for every core of the machine.
        threads = usable_cores() if len(texts) > 1 else 1
        encoded = self._processor.encode(spaced, return_type="offset_mapping", num_threads=threads)
        for text, result in zip(texts, encoded, strict=True):
            if self.special_tokens == "read" and self._special_pattern.search(text):
                yield self._encode_around_special_tokens(text)
            else:
                yield result["ids"], restore_offsets(text, result["offsets"])

    def _encode_around_special_tokens(self, text: str) -> tuple[list[int], Spans]:
        """Return the token ids and character offsets of a text that contains strings like "[SEP]".

        Each becomes its special token. SentencePiece does not recognise them, so the text between
        them is tokenised part by part.
        """
        ids: list[int] = []
        spans: Spans = []
        start = 0
        for number, part in enumerate(self._special_pattern.split(text)):
            if number % 2:  # Ordinary text and special tokens alternate.
                ids.append(self._special_ids[part])
                spans.append((start, start + len(part)))
            else:
                starts_word = not number or part[:1].isspace()
                processor = self._processor if starts_word else self._without_first_space
                result = processor.encode(" ".join(part.split()), return_type="offset_mapping")
                ids += result["ids"]
                spans += [
                    (start + first, start + end)
                    for first, end in restore_offsets(part, result["offsets"])
                ]
            start += len(part)
        return ids, spans

    @functools.cached_property
    def _without_first_space(self) -> sentencepiece.SentencePieceProcessor:
        """A copy of the processor that does not add a space before a text."""
        proto = parse_model(self.serialized)
        proto.normalizer_spec.add_dummy_prefix = False
        return sentencepiece.SentencePieceProcessor(model_proto=proto.SerializeToString())


def parse_model(serialized: bytes) -> Any:
    """Parse the content of a SentencePiece model's file into its protocol buffer."""
    return sentencepiece_model_pb2.ModelProto.FromString(serialized)  # type: ignore[attr-defined]
