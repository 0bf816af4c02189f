"""Reads a vector for each word off several layers of an encoder that is not trained.

So training needs the encoder only once for each text, and keeps what it gave in the cache.
"""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, Int8

from spanbert_jax.config.schema import Config
from spanbert_jax.models.architecture import EncoderModel, architecture_of
from spanbert_jax.models.weights import AbstractModel, Params
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.coref.linking.texts import Text
from spanbert_jax.training.frozen import VectorCache
from spanbert_jax.training.hardware import inference_execution
from spanbert_jax.training.mesh import one_device

# A vector is scaled to this mean size and clipped to a byte. That also tames the few huge
# components that RoBERTa and ModernBERT have.
USUAL_SIZE = 24
_LENGTH_STEP = 128


def layers_of(config: Config) -> tuple[int, ...]:
    """Counted from 1. The last layers serve the guessing of words more than their meaning."""
    count = config.model.num_layers
    layers = config.linking.layers or tuple(sorted({-(-count * n // 4) for n in (1, 2, 3)}))
    if not 1 <= min(layers) <= max(layers) <= count:
        raise UserError(f"The encoder has {count} layers. Choose linking.layers from 1 to {count}.")
    return layers


class WordVectors:
    """Runs on one of this host's devices."""

    def __init__(self, config: Config, encoder: Params, cache: storage.Path | None = None) -> None:
        self._layers, self._length = layers_of(config), config.data.max_length
        self._cache = VectorCache(cache, config.model, encoder) if cache else None
        depth = max(self._layers)
        used = encoder | {"layers": jax.tree.map(lambda x: x[:depth], encoder["layers"])}
        self._params = jax.device_put({"encoder": used})
        self._execution = inference_execution(one_device())
        build = architecture_of(config.model), len(encoder["tokens"]["embedding"]), self._execution
        self._model = AbstractModel(functools.partial(EncoderModel, *build))
        self._compiled = jax.jit(self._pooled)

    def __call__(self, text: Text, start: int, stop: int) -> Int8[np.ndarray, "words inputs"]:
        edges = text.segment_edges
        edges = edges[np.searchsorted(edges, start, "right") - 1 : np.searchsorted(edges, stop) + 1]
        parts = [self._of_segment(text, *own) for own in itertools.pairwise(edges)]
        return np.concatenate(parts)[start - edges[0] : stop - edges[0]]

    def _of_segment(self, text: Text, start: int, stop: int) -> Int8[np.ndarray, "words inputs"]:
        starts, special = text.word_starts[start : stop + 1], text.tokenizer.special
        ids = [special.cls, *text.ids[starts[0] : starts[-1]], special.sep]
        length = min(-(-len(ids) // _LENGTH_STEP) * _LENGTH_STEP, self._length)
        row = np.zeros((3, length), np.int32)
        row[0, : len(ids)], row[1, : len(ids)], row[2] = ids, 1, -1
        row[2, 1 : len(ids) - 1] = np.arange(stop - start).repeat(np.diff(starts))

        def compute() -> np.ndarray:
            return np.asarray(self._compiled(self._params, *row))[: stop - start]

        key = repr(self._layers).encode() + row.tobytes()
        return self._cache.get(key, compute) if self._cache else compute()

    def _pooled(
        self, params: Params, tokens: Array, segment_ids: Array, words: Int[Array, " length"]
    ) -> Int8[Array, "length inputs"]:
        encoder: Any = self._model.bind(params).encoder
        with self._execution.precision():
            every = encoder.every_layer(tokens[None], segment_ids[None])[:, 0]
        chosen: Float[Array, "layers length hidden"] = every[np.array(self._layers) - 1]
        sums = jax.ops.segment_sum(chosen.swapaxes(0, 1), words, len(words))
        scaled = USUAL_SIZE * sums / (jnp.abs(sums).mean(axis=-1, keepdims=True) + 1e-9)
        return jnp.clip(jnp.round(scaled), -127, 127).astype(jnp.int8).reshape(len(words), -1)
