"""Prepares a run that freezes layers or reads inner ones: it fills the cache and measures it."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from spanbert_jax.inference.packed import PACKED_INPUTS, PackedForward
from spanbert_jax.inference.runner import Arrays, Runner
from spanbert_jax.models.weights import STANDARDIZER, Params
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import log
from spanbert_jax.tasks.custom import CustomBatches
from spanbert_jax.tasks.layers import LayerPlan
from spanbert_jax.tasks.model import EncoderWithHeads
from spanbert_jax.tasks.task import Task
from spanbert_jax.tokenizers.template import Input
from spanbert_jax.training.encoder_cache import MAX_BYTES_IN_MEMORY, EncoderCache, RunnerOnCache
from spanbert_jax.training.mesh import gather_to_host
from spanbert_jax.training.programs import JaxRunner, Program
from spanbert_jax.training.sharded_step import Trainer

# The standardiser is measured on at most this many inputs, a group at a time.
_MAX_MEASURED_INPUTS = 1024
_INPUTS_PER_GROUP = 128
_MIN_VARIANCE = 1e-6  # This keeps a component that never varies from being scaled without limit.


class FrozenLayers:
    """The cached outputs of a run's frozen layers. If no layer is frozen, nothing is cached.

    Args:
      task: The run's task, with its final config.
      inputs: All the training inputs.
      folder: The folder for a cache that is too large for memory.
    """

    def __init__(self, task: Task[Any], inputs: Sequence[Input], folder: storage.Path) -> None:
        """Set up an empty cache. Nothing is computed until it is needed."""
        self._task, self.inputs = task, inputs
        self._config = task.context.config
        self._cache: EncoderCache | None = None
        self._compiled: dict[Callable[..., Any], JaxRunner] = {}
        plan = LayerPlan.of(self._config)
        if plan and plan.last_frozen is not None and not isinstance(task, CustomBatches):
            self._cache = EncoderCache(len(plan.cached) * self._config.model.hidden_size, folder)

    def prepare(self, trainer: Trainer, params: Params, step: int) -> Params:
        """Fill the cache, and return the parameters that training goes on from at this step."""
        self.encode_training_inputs(trainer, params)
        return params if step else self.with_standardizer(trainer, params, self.inputs)

    def encode_training_inputs(self, trainer: Trainer, params: Params) -> None:
        """Run the frozen layers on all the training inputs, unless that has been done.

        They are always packed in the same way, so a resumed run gets exactly the same vectors.
        """
        if self._cache is None or self._cache.holds_training_data:
            return
        size = self._cache.bytes_for(sum(len(model_input.ids) for model_input in self.inputs))
        place = "in memory" if size <= MAX_BYTES_IN_MEMORY else f"in {self._cache.folder}"
        log.info(
            f"The frozen layers read each example once. Their vectors for data.train take "
            f"{math.ceil(size / 1e6):,} MB, and are kept {place} until the run ends."
        )
        self._forward(self.on_cache(None, trainer, params))(self.inputs)
        self._cache.holds_training_data = True

    def add_vectors(self, batch: Arrays) -> Arrays:
        """Return a batch of training inputs with their cached vectors, if there are any."""
        return self._cache.add_vectors(batch) if self._cache else batch

    def on_cache(self, runner: Runner | None, trainer: Trainer, params: Params) -> Runner:
        """Return a runner that takes the frozen layers' outputs from the cache, and fills it."""
        if self._cache is None:
            assert runner is not None
            return runner
        encoder = self._runner(EncoderWithHeads.frozen_vectors, trainer, params)
        return RunnerOnCache(runner, encoder, self._cache)

    def with_standardizer(
        self, trainer: Trainer, params: Params, inputs: Sequence[Input]
    ) -> Params:
        """Return the parameters with a standardiser that is measured on some training inputs.

        One that came from `init_from` is kept, since the head that came with it depends on it.
        """
        old = params.get(STANDARDIZER)
        if old is None or gather_to_host(old["mean"], trainer.mesh).any():
            return params
        runner = self._runner(EncoderWithHeads.head_vectors, trainer, params)
        forward = self._forward(self.on_cache(runner, trainer, params))
        sample = inputs[:: math.ceil(len(inputs) / _MAX_MEASURED_INPUTS)]
        groups = math.ceil(len(sample) / _INPUTS_PER_GROUP)
        # A text's mean is repeated at each of its tokens, and should count only once.
        tokens = slice(1) if self._task.unit == "text" else slice(None)
        count, sums, squares = 0, np.zeros(old["mean"].shape), np.zeros(old["mean"].shape)
        for group in range(groups):
            for vectors in forward(sample[group::groups]):
                values = vectors[tokens].astype(float)
                count += len(values)
                sums += values.sum(axis=0)
                squares += np.square(values).sum(axis=0)
        mean = sums / count
        measured = {"mean": mean, "scale": (squares / count - mean**2 + _MIN_VARIANCE) ** -0.5}
        on_devices = {
            name: jax.make_array_from_callback(
                values.shape, old[name].sharding, values.astype(np.float32).__getitem__
            )
            for name, values in measured.items()
        }
        return params | {STANDARDIZER: on_devices}

    def _forward(self, runner: Runner) -> PackedForward:
        """Return a function that packs inputs into batches for a runner."""
        return PackedForward(runner, self._config.data.max_length)

    def _runner(self, method: Callable[..., Any], trainer: Trainer, params: Params) -> Runner:
        """Return a method of the run's model, compiled once, in the precision of the training."""
        if method not in self._compiled:
            build = functools.partial(EncoderWithHeads, self._task)
            precision = trainer.execution.cpu_products or trainer.execution.dtype
            program = Program(build, PACKED_INPUTS, method)
            self._compiled[method] = JaxRunner(program, trainer.mesh, precision)
        return self._compiled[method].with_params(params)
