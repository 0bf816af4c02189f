"""Caching the outputs of a frozen encoder on disk, so that it encodes each input only once."""

import hashlib
import io

import numpy as np

from spanbert_jax.inference.runner import Arrays, Runner
from spanbert_jax.models.weights import Params, flatten_params
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.cache import folder_for, read_checked, write_checked


class CachedRunner(Runner):
    """A runner that stores another runner's outputs on disk and reuses them.

    An entry is identified by a digest of the weights and the input. A damaged entry is computed
    again.

    Args:
      runner: Computes the outputs that are not in the cache.
      cache: The root folder of the cache.
      settings: A description of everything besides the weights and inputs that affects the outputs.
      weights: The weights that `runner` uses.
    """

    def __init__(self, runner: Runner, cache: storage.Path, settings: str, weights: Params) -> None:
        """Wrap a frozen encoder's `runner`, so that its outputs are cached on disk in `cache`.

        The cache keys cover the `weights` and `settings`, a text naming all else that affects
        outputs.
        """
        self._runner = runner
        self._folder = folder_for("word_vectors", cache)
        self._model_digest = hashlib.sha256(settings.encode())
        for _, array in sorted(flatten_params(weights).items()):
            self._model_digest.update(np.ascontiguousarray(array).data)

    def __call__(self, inputs: Arrays) -> np.ndarray:
        """Return the encoder's output for these inputs from disk, or compute and store it."""
        digest = self._model_digest.copy()
        digest.update(b"".join(array.tobytes() for array in inputs.values()))
        path = self._folder / f"{digest.hexdigest()}.npy"
        if cached := read_checked(path):
            return np.load(io.BytesIO(cached), allow_pickle=False)
        vectors = self._runner(inputs)
        content = io.BytesIO()
        np.save(content, vectors)
        write_checked(path, content.getvalue())
        return vectors
