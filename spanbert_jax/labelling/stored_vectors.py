"""Keeps a frozen encoder's vectors for a pile on disk, so that later rounds need only the head.

The file's name is a digest of the frozen weights and their settings, and each entry's key is a
digest of an input's tokens. So an entry can never be stale, whichever head is trained on top.
"""

import dataclasses
import functools
import hashlib
import sqlite3
from typing import Any

import numpy as np

from spanbert_jax import __version__
from spanbert_jax.inference.packed import PACKED_INPUTS
from spanbert_jax.inference.runner import Arrays, Runner
from spanbert_jax.models.weights import Pretrained, digest_model, module_of
from spanbert_jax.runtime import cache, storage
from spanbert_jax.runtime.console import warn_once
from spanbert_jax.tasks.custom import MAIN_PROGRAM
from spanbert_jax.tasks.layers import LayerPlan
from spanbert_jax.tasks.loading import load_predictor, runners_of
from spanbert_jax.tasks.model import EncoderWithHeads, programs_of
from spanbert_jax.tasks.predict import Predictor
from spanbert_jax.training.encoder_cache import FROZEN_VECTORS, inputs_in
from spanbert_jax.training.programs import Program

MAX_BYTES = 2**32  # Once a file has this size, further texts are encoded each time.


def predictor_on_stored_vectors(model: Pretrained, may_create: bool = True) -> Predictor[Any]:
    """Return a model's predictor, which stores and reuses the outputs of any frozen layers.

    If `may_create` is false, it does so only if an earlier command has begun to store them.
    """
    predictor, plan = load_predictor(model), LayerPlan.of(model.config)
    if model.graphs or plan is None or not plan.last_frozen:
        return predictor
    path = _path_for(model, plan)
    if not (may_create or path.exists()):
        return predictor
    build = functools.partial(EncoderWithHeads, predictor.task)
    frozen_program = Program(build, PACKED_INPUTS, EncoderWithHeads.frozen_vectors)
    runners = runners_of(model, lambda: programs_of(predictor.task) | {"frozen": frozen_program})
    size = len(plan.cached) * model.config.model.hidden_size

    def runner(name: str) -> Runner:
        """Return the named computation. The main one takes its vectors from the file."""
        if name != MAIN_PROGRAM:
            return runners(name)
        return _RunnerOnFile(runners(name), runners("frozen"), path, size)

    return Predictor(predictor.task, runner)


def _path_for(model: Pretrained, plan: LayerPlan) -> storage.Path:
    """Return the file for the vectors of a model's frozen layers."""
    frozen = model.with_layers(plan.cached[-1])
    weights = {name: x for name, x in frozen.weights.items() if module_of(name) == "encoder"}
    sizes = dataclasses.replace(frozen.config.model, head_layers=())
    description = __version__, digest_model(model.tokenizer, weights), sizes, plan.cached
    folder = storage.as_path(model.config.cache_dir or storage.local_cache())
    folder = cache.folder_for(
        "word_vectors", storage.local_cache() if storage.is_remote(folder) else folder
    )
    return folder / f"{hashlib.sha256(repr(description).encode()).hexdigest()}.sqlite"


class _RunnerOnFile(Runner):
    """Passes each batch to the rest of a model together with the outputs of its frozen layers.

    Args:
      rest: The rest of the model.
      frozen: Computes the vectors that the file lacks.
      path: The SQLite database that holds the vectors.
      size: The size of one token's vector.
    """

    def __init__(self, rest: Runner, frozen: Runner, path: storage.Path, size: int) -> None:
        """Join the two parts of a model, and open or create the file."""
        self._rest, self._frozen, self._path, self._size = rest, frozen, path, size
        self.options, self.devices, self.compiles = rest.options, rest.devices, rest.compiles
        self._database = sqlite3.connect(path)
        self._execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, content BLOB)", ())

    def __call__(self, inputs: Arrays) -> Any:
        """Return the model's outputs for a batch of packed sequences."""
        places = list(inputs_in(inputs))
        stored = [
            self._execute("SELECT content FROM vectors WHERE key = ?", (key,)) for key, _ in places
        ]
        if all(stored):
            vectors = np.zeros((*inputs["tokens"].shape, self._size), np.float32)
            for (_, place), ((content,),) in zip(places, stored, strict=True):
                vectors[place] = np.frombuffer(content, np.float32).reshape(-1, self._size)
        else:
            vectors = self._frozen(inputs)
            if self._path.exists() and self._path.stat().length < MAX_BYTES:
                entries = [(key, vectors[place].tobytes()) for key, place in places]
                self._execute("INSERT OR IGNORE INTO vectors VALUES (?, ?)", *entries)
        return self._rest(inputs | {FROZEN_VECTORS: vectors})

    def _execute(self, statement: str, *all_values: tuple[bytes, ...]) -> list[Any]:
        """Run a statement once for each tuple of values, and return the rows that it gives.

        The file only saves time. So if it is damaged or the disk is full, this just warns.
        """
        try:
            with self._database as database:
                return [row for values in all_values for row in database.execute(statement, values)]
        except sqlite3.Error as error:
            warn_once(f"Cannot use the stored vectors in {self._path} ({error}). Delete that file.")
            return []
