"""Vectors for whole texts, and for spans in their context."""

import itertools
import json
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from spanbert_jax.data.windows import stitched, windows_over
from spanbert_jax.models.architecture import architecture_of
from spanbert_jax.models.weights import Pretrained
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.training.inference import Forward

Vectors = Float[np.ndarray, "tokens hidden"]
Span = tuple[int, int]

POOLINGS: dict[str, Callable[[Vectors], np.ndarray]] = {
    "mean": lambda x: x.mean(axis=0, dtype=np.float64),
    "max": lambda x: x.max(axis=0),
    "cls": lambda x: x[0],
    "boundaries": lambda x: np.concatenate([x[0], x[-1]]),
}
_THEIR_POOLINGS = {"mean_tokens": "mean", "max_tokens": "max", "cls_token": "cls"}
_CHARACTERS_AT_A_TIME = 2**18


class Recipe(NamedTuple):
    """How a model makes a text's vector. A sentence-transformers folder says so."""

    length: int
    poolings: tuple[str, ...] = ("mean",)
    normalizes: bool = False


def recipe_of(model: Pretrained) -> Recipe:
    files = {name: json.loads(text) for name, text in model.origin.get("files", {}).items()}
    length = files.get("sentence_bert_config.json", {}).get("max_seq_length")
    recipe = Recipe(min(length or model.config.data.max_length, model.config.data.max_length))
    for module in files.get("modules.json", []):
        if module["type"].endswith("Normalize"):
            recipe = recipe._replace(normalizes=True)
        elif module["type"].endswith("Pooling"):
            own = files.get(f"{module.get('path')}/config.json", {})
            # Newer versions name the mode, and older ones have a switch for each.
            switches = [x.partition("mode_")[2] for x in own if own[x] and "mode_" in x]
            modes = np.atleast_1d(own.get("pooling_mode") or switches or "mean").tolist()
            recipe = recipe._replace(poolings=tuple(_THEIR_POOLINGS.get(x, x) for x in modes))
    return recipe


class Embedder:
    def __init__(self, model: Pretrained, forward: Forward) -> None:
        self._tokenizer, self._forward, self._recipe = model.tokenizer, forward, recipe_of(model)
        self._template = architecture_of(model.config.model).template(model.tokenizer)
        self._hidden = model.config.model.hidden_size

    def of_texts(self, texts: Sequence[str], pooling: str | None) -> np.ndarray:
        pooling = _checked(pooling or " and ".join(self._recipe.poolings), "boundaries")
        pooled = [POOLINGS[pooling](vectors).copy() for vectors, _ in self._encoded(texts)]
        return self._finished(pooled, pooling)

    def of_spans(self, texts: Sequence[str], spans: Any, pooling: str | None) -> list[np.ndarray]:
        pooling, results = _checked(pooling or "mean", "cls"), []
        checked = _checked_spans(texts, spans)
        for number, (vectors, offsets) in enumerate(self._encoded(texts)):
            pooled, (starts, ends) = [], np.ascontiguousarray(offsets.T)
            for start, end in checked[number]:
                first, stop = np.searchsorted(ends, start, "right"), np.searchsorted(starts, end)
                if first >= stop:
                    raise UserError(f"Text {number}: the span {start, end} is blank. Leave it out.")
                pooled.append(POOLINGS[pooling](vectors[1 + first : 1 + stop]))
            results.append(self._finished(pooled, pooling))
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
                first, *others = found = list(itertools.islice(outputs, max(len(own), 1)))
                if others:
                    first = np.concatenate([first[:1], stitched(own, found), others[-1][-1:]])
                yield first, offsets

    def _finished(self, pooled: list[np.ndarray], pooling: str) -> np.ndarray:
        width = self._hidden * (1 + (pooling == "boundaries"))
        vectors = np.array(pooled, np.float32).reshape(-1, width)
        if self._recipe.normalizes:
            vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors


def _checked(pooling: str, unfit: str) -> str:
    if pooling not in (allowed := [name for name in POOLINGS if name != unfit]):
        raise UserError(f"Set pooling to one of {', '.join(allowed)}, not {pooling!r}.")
    return pooling


def _checked_spans(texts: Sequence[str], spans: Any) -> list[list[Span]]:
    def edges(span: Any) -> Span:
        if hasattr(span, "start_char"):  # spaCy's `start` counts words.
            return span.start_char, span.end_char
        start, end = (span.start, span.end) if hasattr(span, "start") else span
        return operator.index(start), operator.index(end)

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
