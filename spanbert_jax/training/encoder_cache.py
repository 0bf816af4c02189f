"""Caches the outputs of an encoder's frozen layers, so that they read each input only once.

`EncoderCache` serves every task that packs its inputs into sequences. It holds each input's
vectors, whatever the input is packed with, and lasts as long as the run. `CachedRunner` keeps the
outputs of any program between runs, and serves a head that reads whole documents.
"""

import hashlib
import io
import os
import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from spanbert_jax.inference.runner import Arrays, Item, Runner
from spanbert_jax.models.weights import Params, flatten_params
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.cache import folder_for, read_checked, write_checked
from spanbert_jax.runtime.errors import RunError

FROZEN_VECTORS = "frozen_vectors"  # The name under which a batch holds its cached vectors.
MAX_BYTES_IN_MEMORY = 2**30


class EncoderCache:
    """The float32 vectors of inputs, looked up by the inputs' token ids and token types.

    The vectors stay in memory until they exceed `MAX_BYTES_IN_MEMORY`, and then move to a file that
    has no name. So no other run can read them when they are stale, and nothing is left behind.

    Args:
      size: The size of one token's vector.
      folder: Where to put that file. In place of a bucket, the local cache folder is used.

    Attributes:
      holds_training_data: Set by the caller once all the training inputs have been added.
    """

    def __init__(self, size: int, folder: storage.Path) -> None:
        """Create an empty cache."""
        self.folder = storage.local_cache() if storage.is_remote(folder) else folder
        self.holds_training_data = False
        self._size = size
        self._offsets: dict[bytes, int] = {}
        self._lock = threading.Lock()  # Training batches are read in a background thread.
        self._file = tempfile.SpooledTemporaryFile(MAX_BYTES_IN_MEMORY, dir=str(self.folder))  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def bytes_for(self, tokens: int) -> int:
        """Return the space that the vectors of this many tokens take."""
        return tokens * self._size * np.float32().itemsize

    def fill(self, batch: Arrays, encoder: Runner) -> None:
        """Run `encoder` on a batch of packed sequences if it has new inputs, and store those."""
        missing = {key: place for key, place in inputs_in(batch) if key not in self._offsets}
        if not missing:
            return
        vectors = encoder(batch)
        with self._lock, storage.explain_failures("write to", self.folder, RunError):
            os.makedirs(self.folder, exist_ok=True)
            for key, place in missing.items():
                self._offsets[key] = self._file.seek(0, os.SEEK_END)
                self._file.write(vectors[place].tobytes())
            self._file.flush()

    def add_vectors(self, batch: Arrays) -> Arrays:
        """Return a batch with its inputs' vectors as `FROZEN_VECTORS`. Padding gets zeros."""
        vectors = np.zeros((*batch["tokens"].shape, self._size), np.float32)
        with self._lock:
            for key, place in inputs_in(batch):
                self._file.seek(self._offsets[key])
                self._file.readinto(vectors[place].data)
        return batch | {FROZEN_VECTORS: vectors}


class RunnerOnCache(Runner):
    """A runner that passes another runner each batch together with its cached vectors.

    Args:
      runner: The rest of the model. With None, the cache is only filled, and there are no outputs.
      encoder: Computes the vectors that the cache lacks.
      cache: The cache.
    """

    def __init__(self, runner: Runner | None, encoder: Runner, cache: EncoderCache) -> None:
        """Join the two parts of a model."""
        self._runner, self._encoder, self._cache = runner, encoder, cache
        self.options = runner.options if runner else {}
        self.devices, self.compiles = encoder.devices, encoder.compiles

    def __call__(self, inputs: Arrays) -> Any:
        """Return the model's outputs for a batch of packed sequences."""
        self._cache.fill(inputs, self._encoder)
        return self._runner(self._cache.add_vectors(inputs)) if self._runner else {}

    def interruptible(self, items: Iterable[Item]) -> Iterator[Item]:
        """Yield the items, and let a run that is asked to stop do so between two of them."""
        return self._encoder.interruptible(items)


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


def inputs_in(batch: Arrays) -> Iterator[tuple[bytes, tuple[int, slice]]]:
    """Yield a digest of each input in a batch of packed sequences, and its row and positions."""
    for row, segment_ids in enumerate(batch["segment_ids"]):
        numbers, starts, sizes = np.unique(segment_ids, return_index=True, return_counts=True)
        for start, size in zip(starts[numbers > 0], sizes[numbers > 0], strict=True):
            place = row, slice(start, start + size)
            content = batch["tokens"][place].tobytes() + batch["token_types"][place].tobytes()
            yield hashlib.sha256(content).digest(), place
