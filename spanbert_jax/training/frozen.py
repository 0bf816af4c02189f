"""Keeps the outputs of an encoder that is not trained, so that it reads each input only once."""

import hashlib
import io

import numpy as np

from spanbert_jax.inference.runner import Arrays, Runner
from spanbert_jax.models.weights import Params, by_name
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.cache import folder_for, read_checked, write_checked


class CachedRunner(Runner):
    """An entry is known by the weights and the input. One that is damaged is computed anew."""

    def __init__(self, runner: Runner, cache: storage.Path, settings: str, weights: Params) -> None:
        """`settings` holds whatever else decides the outputs."""
        self._runner, self._folder = runner, folder_for("word_vectors", cache)
        self._digest = hashlib.sha256(settings.encode())
        for _, array in sorted(by_name(weights).items()):
            self._digest.update(np.ascontiguousarray(array).data)

    def __call__(self, inputs: Arrays) -> np.ndarray:
        digest = self._digest.copy()
        digest.update(b"".join(x.tobytes() for x in inputs.values()))
        path = self._folder / f"{digest.hexdigest()}.npy"
        if kept := read_checked(path):
            return np.load(io.BytesIO(kept), allow_pickle=False)
        np.save(content := io.BytesIO(), vectors := self._runner(inputs))
        write_checked(path, content.getvalue())
        return vectors
