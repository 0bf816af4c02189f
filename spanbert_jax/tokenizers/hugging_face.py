"""Tokenizers in the format of Hugging Face's `tokenizers`, which published models have."""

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
    check_no_token_spans_words,
    restore_offsets,
    unusable_tokenizer_error,
)
from spanbert_jax.tokenizers.words import (
    CONTINUATION_MARK,
    SPACE_MARK,
    Style,
)


class HuggingFaceTokenizer(Tokenizer):
    """A tokenizer that is read from a tokenizer.json.

    Args:
        serialized: The content of the file.
        origin: The file's name, for messages.
        special_tokens: Whether special tokens in a text are read as such, or spelled out.
    """

    file_name = "tokenizer.json"

    def __init__(
        self, serialized: bytes, origin: str, special_tokens: SpecialTokens = "read"
    ) -> None:
        """Open a tokenizer from the content of a tokenizer.json, which messages call `origin`.

        `special_tokens` says whether a string such as "[SEP]" in a text becomes that special token
        ("read") or is tokenised as ordinary text ("spell").
        """
        self.special_tokens = special_tokens
        try:
            self._backend = tokenizers.Tokenizer.from_buffer(serialized)
        except Exception as error:  # The library raises plain `Exception`.
            raise UserError(
                f"{origin} is not a tokenizer ({error}). Copy or download the file again."
            ) from error
        self._backend.no_padding()
        self._backend.no_truncation()
        self._backend.encode_special_tokens = special_tokens == "spell"
        size = max(self._backend.get_vocab().values(), default=-1) + 1
        vocabulary = [self._backend.id_to_token(index) or "" for index in range(size)]
        description = json.loads(serialized)
        roles, self.framing = _read_roles(description)
        self._backend.post_processor = None  # It would trim the offsets differently from us.
        super().__init__(serialized, vocabulary, _detect_style(description, origin), roles)
        if special_tokens == "read":  # A plain vocabulary does not mark its special tokens.
            unmarked = sorted(set(self.special) - self._backend.get_added_tokens_decoder().keys())
            self._backend.add_special_tokens([self.vocabulary[index] for index in unmarked])
        # A published model gets its text unchanged. Other models were trained on text in which
        # every run of white space was one space.
        self._collapses_spaces = self.style == "sentencepiece" and not roles
        if self._collapses_spaces:
            check_no_token_spans_words(self, origin)

    @property
    def all_special_ids(self) -> list[int]:
        """The ids of all the special tokens, including any that a model or a task has added."""
        added = self._backend.get_added_tokens_decoder()
        return [index for index, token in added.items() if token.special]

    def with_added_special_tokens(self, names: Sequence[str]) -> Tokenizer:
        """Return a copy that also has these special tokens, appending those that are new."""
        backend = tokenizers.Tokenizer.from_buffer(self.serialized)
        backend.add_special_tokens([*self.vocabulary[backend.get_vocab_size() :], *names])
        return HuggingFaceTokenizer(backend.to_str().encode(), self.file_name, self.special_tokens)

    def with_lowercasing(self) -> Tokenizer:
        """Return a copy that converts text to lower case before it tokenises it."""
        backend = tokenizers.Tokenizer.from_buffer(self.serialized)
        steps = [tokenizers.normalizers.Lowercase(), *filter(None, [backend.normalizer])]
        backend.normalizer = tokenizers.normalizers.Sequence(steps)
        return HuggingFaceTokenizer(backend.to_str().encode(), self.file_name, self.special_tokens)

    def _encode(self, texts: Sequence[str]) -> list[Ids]:
        """Return each text's token ids, as the `tokenizers` library gives them."""
        if self._collapses_spaces:
            texts = [" ".join(text.split()) for text in texts]
        encodings = self._backend.encode_batch_fast(list(texts), add_special_tokens=False)
        return [np.array(encoding.ids, np.int32) for encoding in encodings]

    def _encode_with_offsets(self, texts: Sequence[str]) -> Iterator[tuple[list[int], Spans]]:
        """Yield each text's token ids, and their offsets in the original text."""
        collapses = self._collapses_spaces
        inputs = [" ".join(text.split()) if collapses else text for text in texts]
        encodings = self._backend.encode_batch(inputs, add_special_tokens=False)
        for text, encoding in zip(texts, encodings, strict=True):
            offsets = encoding.offsets
            yield encoding.ids, restore_offsets(text, offsets) if collapses else offsets


def declare_roles(backend: tokenizers.Tokenizer, special: SpecialIds, framing: Framing) -> None:
    """Record in a tokenizer's post-processor which ids are its pad, unknown, cls, sep and mask.

    Its tokenizer.json then identifies these tokens, however the model spells them. `framing` gives
    the number of separators between a pair of texts, and whether the second text has token type 1.
    `backend` is changed in place.
    """
    second_type = int(framing.token_types)
    backend.post_processor = tokenizers.processors.TemplateProcessing(
        single="cls $A sep",
        pair=f"cls $A {'sep ' * framing.separators}$B:{second_type} sep:{second_type}",
        special_tokens=[
            {"id": role, "ids": [index], "tokens": [backend.id_to_token(index)]}
            for role, index in special._asdict().items()
        ],
    )


def _read_roles(description: dict[str, Any]) -> tuple[dict[str, int], Framing | None]:
    """Read the special token ids, and the layout of a text pair, from a parsed tokenizer.json.

    The ids are keyed by "pad", "unknown", "cls", "sep" and "mask". The layout is the number of
    separators between two texts, and whether the second has token type 1. Only files that this
    package wrote have this record. For any other, the result is `({}, None)`.
    """
    template = description.get("post_processor") or {}
    if set(template.get("special_tokens", ())) != set(SPECIAL_NAMES):
        return {}, None
    roles = {role: token["ids"][0] for role, token in template["special_tokens"].items()}
    pair = template["pair"]
    return roles, Framing(len(pair) - 4, bool(pair[-1]["SpecialToken"]["type_id"]))


def _detect_style(description: dict[str, Any], origin: str) -> Style:
    """Return whether a parsed tokenizer.json is "bytelevel", "wordpiece" or "sentencepiece".

    This says how its tokens mark the starts of words. Any other kind raises a `UserError`, which
    calls the file `origin`.
    """
    model = description["model"]
    steps = json.dumps([description.get("normalizer"), description.get("pre_tokenizer")])
    if '"ByteLevel"' in steps:
        return "bytelevel"
    if model.get("continuing_subword_prefix") == CONTINUATION_MARK:
        if description.get("pre_tokenizer") is None:
            raise unusable_tokenizer_error(origin, "it does not split text at spaces")
        return "wordpiece"
    if json.dumps(SPACE_MARK) in steps:
        return "sentencepiece"
    raise unusable_tokenizer_error(
        origin, f"its tokens are marked with neither {CONTINUATION_MARK} nor {SPACE_MARK}"
    )
