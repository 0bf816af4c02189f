"""Tokenizers that Hugging Face's `tokenizers` runs, as published models have."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tokenizers

from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.base import (
    SPECIAL_NAMES,
    Framing,
    Ids,
    Spans,
    SpecialIds,
    SpecialTokens,
    Tokenizer,
    check_spaces_open_pieces,
    in_original,
    unusable,
)
from spanbert_jax.tokenizers.words import (
    CONTINUATION_MARK,
    SPACE_MARK,
    Style,
)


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
            check_spaces_open_pieces(self, origin)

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
            yield encoding.ids, in_original(text, offsets) if respaced else offsets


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


def _style_of(description: dict, origin: str) -> Style:
    model = description["model"]
    steps = json.dumps([description.get("normalizer"), description.get("pre_tokenizer")])
    if '"ByteLevel"' in steps:
        return "bytelevel"
    if model.get("continuing_subword_prefix") == CONTINUATION_MARK:
        if description.get("pre_tokenizer") is None:
            raise unusable(origin, "it does not split text at spaces")
        return "wordpiece"
    if json.dumps(SPACE_MARK) in steps:
        return "sentencepiece"
    raise unusable(origin, f"its pieces carry neither {CONTINUATION_MARK} nor {SPACE_MARK}")
