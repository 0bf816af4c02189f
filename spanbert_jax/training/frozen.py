"""Keeps the outputs of an encoder that is not trained, so that it reads each input only once."""

import hashlib
import io
from collections.abc import Callable

import numpy as np

from spanbert_jax.config.schema import ModelConfig
from spanbert_jax.models.weights import Params, by_name
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.cache import folder_for, read_checked, write_checked


class VectorCache:
    """An entry is known by the weights and the input. One that is damaged is computed anew."""

    def __init__(self, cache: storage.Path, config: ModelConfig, encoder: Params) -> None:
        self._folder = folder_for("word_vectors", cache)
        self._digest = hashlib.sha256(repr(config).encode())
        for _, weights in sorted(by_name(encoder).items()):
            self._digest.update(np.ascontiguousarray(weights).data)

    def get(self, key: bytes, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """`key` holds the input, and whatever else decides what `compute` gives."""
        digest = self._digest.copy()
        digest.update(key)
        path = self._folder / f"{digest.hexdigest()}.npy"
        if kept := read_checked(path):
            return np.load(io.BytesIO(kept), allow_pickle=False)
        np.save(content := io.BytesIO(), vectors := compute())
        write_checked(path, content.getvalue())
        return vectors
