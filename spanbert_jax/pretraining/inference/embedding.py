"""Computes one vector for a whole text, or for a span in its context."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from spanbert_jax.data.windows import stitch_windows, windows_over
from spanbert_jax.inference.runner import Forward
from spanbert_jax.models.weights import Pretrained
from spanbert_jax.pretraining.inference.pooling import (
    POOLINGS,
    Vectors,
    normalize,
    read_embedding_settings,
)
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.arguments import refuse_table
from spanbert_jax.tokenizers.hugging_face import HuggingFaceTokenizer
from spanbert_jax.tokenizers.template import Template

_CHARACTERS_PER_CHUNK = 2**18  # Texts are encoded in chunks of about this size, to bound memory.


class Embedder:
    """Pools an encoder's token vectors into a vector for each text or span.

    Args:
      model: The model. If it came from sentence-transformers, its way of pooling is followed.
      template: Puts the special tokens around a text.
      forward: Runs the encoder on a list of inputs.
    """

    def __init__(self, model: Pretrained, template: Template, forward: Forward) -> None:
        """Prepare to compute embeddings of texts and spans, pooled as the model's own files say.

        `template` adds the special tokens, such as [CLS] and [SEP], and `forward` runs the encoder.
        """
        self._template, self._forward = template, forward
        self._settings = read_embedding_settings(model)
        self._hidden_size = model.config.model.hidden_size
        self._tokenizer = model.tokenizer
        if self._settings.lowercases and isinstance(model.tokenizer, HuggingFaceTokenizer):
            self._tokenizer = model.tokenizer.with_lowercasing()

    def embed_texts(self, texts: Sequence[str], pooling: str | None) -> np.ndarray:
        """Return a vector for each text. Without `pooling`, the model's usual pooling is used."""
        settings = self._settings
        poolings = settings.poolings
        if pooling:
            _check_pooling(pooling, ("mean", "max", "cls"))
            poolings = (pooling,)
        first = 0  # The position of the first token that is pooled.
        if settings.prompt and not settings.pools_prompt:
            first = 1 + len(self._tokenizer.encode([settings.prompt])[0])
        pooled = []
        for vectors, _ in self._encode([settings.prompt + text for text in texts]):
            # A prompt's last space may be a token by itself, but only if no text follows it.
            vectors = vectors[min(first, len(vectors) - 1) :]
            pooled.append(np.concatenate([POOLINGS[name](vectors, first) for name in poolings]))
        fits_layers = len(poolings) == len(settings.poolings)
        return self._apply_layers(pooled, len(poolings), fits_layers)

    def embed_spans(
        self, texts: Sequence[str], spans: Any, pooling: str | None
    ) -> list[np.ndarray]:
        """Return, for each text, an array with a vector for each of its character spans."""
        pooling = pooling or "mean"
        _check_pooling(pooling, ("mean", "max", "boundaries"))
        spans_by_text = _parse_spans(texts, spans)
        vectors_per_span = 2 if pooling == "boundaries" else 1
        fits_layers = vectors_per_span == len(self._settings.poolings) == 1
        results = []
        for index, (vectors, offsets) in enumerate(self._encode(texts)):
            token_starts, token_ends = np.ascontiguousarray(offsets.T)
            pooled = []
            for start, end in spans_by_text[index]:
                first = np.searchsorted(token_ends, start, "right")
                stop = np.searchsorted(token_starts, end)
                if first >= stop:
                    raise UserError(
                        f"Text {index}: the span {start, end} is blank, so it has no token to "
                        "embed. Leave it out."
                    )
                pooled.append(POOLINGS[pooling](vectors[1 + first : 1 + stop], 0))
            results.append(self._apply_layers(pooled, vectors_per_span, fits_layers))
        return results

    def _encode(self, texts: Sequence[str]) -> Iterator[tuple[Vectors, np.ndarray]]:
        """Yield each text's vectors from [CLS] to [SEP], and its tokens' character offsets.

        A text that is too long for the model is read in windows, whose vectors are joined.
        """
        capacity = self._template.max_text_tokens(self._settings.max_length)
        chunk_numbers = np.cumsum(list(map(len, texts))) // _CHARACTERS_PER_CHUNK
        numbered = zip(chunk_numbers, texts, strict=True)
        for _, chunk in itertools.groupby(numbered, operator.itemgetter(0)):
            tokenized = self._tokenizer.encode_with_offsets([text for _, text in chunk])
            windows_by_text = [windows_over(len(ids), capacity) for ids, _ in tokenized]
            inputs = [
                self._template.frame(window_ids)
                for (ids, _), windows in zip(tokenized, windows_by_text, strict=True)
                for window_ids in [ids[window.tokens] for window in windows] or [ids]
            ]
            outputs = iter(self._forward(inputs))
            for (_, offsets), windows in zip(tokenized, windows_by_text, strict=True):
                if len(windows) <= 1:
                    yield next(outputs), offsets
                    continue
                encoded = list(itertools.islice(outputs, len(windows)))
                # [CLS] and [SEP] may stand for the whole text, so each is a mean over the windows.
                cls, sep = np.mean([vectors[[0, -1], None] for vectors in encoded], axis=0)
                yield np.concatenate([cls, stitch_windows(windows, encoded), sep]), offsets

    def _apply_layers(self, pooled: list[np.ndarray], parts: int, fits_layers: bool) -> np.ndarray:
        """Stack pooled embeddings, and apply any dense or norm layers that follow the pooling.

        Args:
          pooled: The vectors.
          parts: The width of each, as a multiple of the encoder's hidden size.
          fits_layers: Whether the layers expect that width. If not, only normalisation is applied.
        """
        vectors = np.array(pooled, np.float32).reshape(-1, parts * self._hidden_size)
        for layer in self._settings.layers:
            if fits_layers or layer is normalize:
                vectors = layer(vectors)
        return vectors.astype(np.float32)


def _check_pooling(pooling: str, allowed: tuple[str, ...]) -> None:
    """Refuse a value of the argument `pooling` that is not among those allowed."""
    if pooling not in allowed:
        raise UserError(f"pooling must be one of {', '.join(allowed)} here, not {pooling!r}.")


def _parse_spans(texts: Sequence[str], spans: Any) -> list[list[tuple[int, int]]]:
    """Convert each text's spans to pairs of character offsets, and check that they fit it."""
    refuse_table(spans)
    try:
        parsed = [
            [_character_offsets(span) for span in text_spans]
            for text_spans, _ in zip(spans, texts, strict=True)
        ]
    except (TypeError, ValueError):
        raise UserError(
            "spans must be a list of (start, end) pairs if one string is embedded. For a list of "
            "texts, pass one such list for each text."
        ) from None
    for index, (text, text_spans) in enumerate(zip(texts, parsed, strict=True)):
        for start, end in text_spans:
            if not 0 <= start < end <= len(text):
                raise UserError(
                    f"Text {index} has {len(text):,} characters, so {start, end} is not a span of "
                    "it. Give character offsets with 0 <= start < end <= the text's length."
                )
    return parsed


def _character_offsets(span: Any) -> tuple[int, int]:
    """Return a span's start and end in characters, from a pair, entity, mention or spaCy span."""
    if hasattr(span, "start_char"):  # spaCy's `start` counts words.
        return span.start_char, span.end_char
    start, end = (span.start, span.end) if hasattr(span, "start") else span
    return operator.index(start), operator.index(end)
