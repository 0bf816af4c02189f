"""Vectors for whole texts, and for spans in their context."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from spanbert_jax.data.windows import stitched, windows_over
from spanbert_jax.document import Edges
from spanbert_jax.inference.runner import Forward
from spanbert_jax.models.weights import Pretrained
from spanbert_jax.pretraining.pooling import POOLINGS, Vectors, normalized, recipe_of
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.arguments import refuse_table
from spanbert_jax.tokenizers.hugging_face import HuggingFaceTokenizer
from spanbert_jax.tokenizers.template import Template

_CHARACTERS_AT_A_TIME = 2**18


class Embedder:
    def __init__(self, model: Pretrained, template: Template, forward: Forward) -> None:
        self._tokenizer, self._forward, self._recipe = model.tokenizer, forward, recipe_of(model)
        if self._recipe.lowercases and isinstance(model.tokenizer, HuggingFaceTokenizer):
            self._tokenizer = model.tokenizer.lowercased()
        self._template = template
        self._hidden = model.config.model.hidden_size

    def of_texts(self, texts: Sequence[str], pooling: str | None) -> np.ndarray:
        recipe, pooled = self._recipe, []
        poolings = [_checked(pooling, ("mean", "max", "cls"))] if pooling else recipe.poolings
        first = 0
        if recipe.prompt and not recipe.pools_prompt:
            first = 1 + len(self._tokenizer.encode([recipe.prompt])[0])
        for vectors, _ in self._encoded([recipe.prompt + text for text in texts]):
            # A prompt's last space may have a piece of its own only when nothing follows.
            own = vectors[min(first, len(vectors) - 1) :]
            pooled.append(np.concatenate([POOLINGS[name](own, first) for name in poolings]))
        return self._finished(pooled, len(poolings), fits=len(poolings) == len(recipe.poolings))

    def of_spans(self, texts: Sequence[str], spans: Any, pooling: str | None) -> list[np.ndarray]:
        pooling, results = _checked(pooling or "mean", ("mean", "max", "boundaries")), []
        checked, parts = _checked_spans(texts, spans), 2 if pooling == "boundaries" else 1
        fits = parts == len(self._recipe.poolings) == 1
        for number, (vectors, offsets) in enumerate(self._encoded(texts)):
            pooled, (starts, ends) = [], np.ascontiguousarray(offsets.T)
            for start, end in checked[number]:
                first, stop = np.searchsorted(ends, start, "right"), np.searchsorted(starts, end)
                if first >= stop:
                    raise UserError(f"Text {number}: the span {start, end} is blank. Leave it out.")
                pooled.append(POOLINGS[pooling](vectors[1 + first : 1 + stop], 0))
            results.append(self._finished(pooled, parts, fits))
        return results

    def _encoded(self, texts: Sequence[str]) -> Iterator[tuple[Vectors, np.ndarray]]:
        """Each text's vectors, from [CLS] to [SEP] as if it had fitted, and its pieces' offsets."""
        room, sizes = self._template.room(self._recipe.length), np.cumsum(list(map(len, texts)))
        pairs = zip(sizes // _CHARACTERS_AT_A_TIME, texts, strict=True)
        for _, part in itertools.groupby(pairs, operator.itemgetter(0)):
            tokenized = self._tokenizer.encode_with_offsets([text for _, text in part])
            windows = [windows_over(len(ids), room) for ids, _ in tokenized]
            inputs = [
                self._template.frame(pieces)
                for (ids, _), own in zip(tokenized, windows, strict=True)
                for pieces in [ids[window.pieces] for window in own] or [ids]
            ]
            outputs = iter(self._forward(inputs))
            for (_, offsets), own in zip(tokenized, windows, strict=True):
                found = list(itertools.islice(outputs, max(len(own), 1)))
                if len(found) == 1:
                    yield found[0], offsets
                    continue
                # Either end may stand for the whole text, so it is the mean over the windows.
                opening, closing = np.mean([x[[0, -1], None] for x in found], axis=0)
                yield np.concatenate([opening, stitched(own, found), closing]), offsets

    def _finished(self, pooled: list[np.ndarray], parts: int, fits: bool) -> np.ndarray:
        """Vectors that do not `fit` the model's further layers are only normalised."""
        vectors = np.array(pooled, np.float32).reshape(-1, parts * self._hidden)
        for layer in self._recipe.layers:
            if fits or layer is normalized:
                vectors = layer(vectors)
        return vectors.astype(np.float32)


def _checked(pooling: str, allowed: tuple[str, ...]) -> str:
    if pooling not in allowed:
        raise UserError(f"pooling must be one of {', '.join(allowed)} here, not {pooling!r}.")
    return pooling


def _checked_spans(texts: Sequence[str], spans: Any) -> list[list[Edges]]:
    def edges(span: Any) -> Edges:
        if hasattr(span, "start_char"):  # spaCy's `start` counts words.
            return span.start_char, span.end_char
        start, end = (span.start, span.end) if hasattr(span, "start") else span
        return operator.index(start), operator.index(end)

    refuse_table(spans)
    try:
        checked = [list(map(edges, own)) for own, _ in zip(spans, texts, strict=True)]
    except (TypeError, ValueError):
        raise UserError(
            "spans must be a list of (start, end) for a string, and one such list for each text of "
            "a list."
        ) from None
    for number, (text, own) in enumerate(zip(texts, checked, strict=True)):
        if odd := next((span for span in own if not 0 <= span[0] < span[1] <= len(text)), None):
            raise UserError(f"Text {number} has {len(text):,} characters, and no span {odd}.")
    return checked
