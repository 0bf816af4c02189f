"""The sharded training step, with gradient accumulation, and a run's other compiled functions.

The batch is split over all devices, and the weights and optimiser state are sharded as `mesh.py`
says. The functions are written for the whole batch, and XLA inserts the communication.
"""

import functools
import math
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt32

from spanbert_jax.config.schema import Config
from spanbert_jax.models.abstract import AbstractModel, params_of
from spanbert_jax.models.dropout import DropoutKeys
from spanbert_jax.models.weights import Params, flatten_params, nest_params
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.training.frozen_weights import FrozenWeights, WithFrozenWeights
from spanbert_jax.training.hardware import choose_execution, jit_for, max_microbatch_size
from spanbert_jax.training.job import Batch, Mean, Measures, Objective
from spanbert_jax.training.mesh import (
    batch_sharding,
    check_batch_divides,
    replicated_sharding,
    weight_sharding,
)
from spanbert_jax.training.optimizers import build_optimizer, build_schedule, is_frozen

# Each use of randomness has its own stream of keys.
_INIT_STREAM, _AUGMENT_STREAM, _DROPOUT_STREAM, _VALID_STREAM = range(4)


class TrainState(NamedTuple):
    """Everything that changes during training, which is what a checkpoint holds."""

    step: Int[Array, ""]
    params: Params
    optimizer: optax.OptState


class StepReport(NamedTuple):
    """The values that one training step returns for logging."""

    measures: Measures
    gradient_norm: Float[Array, ""]
    learning_rate: Any


class Trainer:
    """The jitted functions that train one objective on one mesh of devices.

    Attributes:
      initial_state: Returns a sharded, randomly initialised `TrainState`, given a seed. A dict of
        weights by name may follow, which replace random ones, and whose memory is donated.
      augment: Applies the random part of the input pipeline, such as masking, to a batch.
      update: Does one training step. It donates the memory of the state that it is given.
      validate: Measures the losses on one batch of validation data.
      abstract_state: The shape, dtype and sharding of every array in the `TrainState`.
      frozen_shapes: The same for the weights of the model's `Frozen` modules, by name.
    """

    def __init__(self, objective: Objective, config: Config, mesh: Mesh) -> None:
        """Build the optimiser, and jit the functions that initialise, train and validate a model.

        `objective` supplies the model and its losses, and `mesh` the devices to shard them over.
        """
        self.objective, self.config, self.mesh = objective, config, mesh
        self.execution = choose_execution(config, mesh)
        self._optimizer = build_optimizer(config)
        self._model = AbstractModel(functools.partial(objective.build_model, self.execution))

        self.abstract_state, self.frozen_shapes = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(
                leaf.shape, leaf.dtype, sharding=weight_sharding(mesh, leaf.shape)
            ),
            (jax.eval_shape(self._initial_state, 0), self._model.frozen_shapes),
        )
        state_shardings = jax.tree.map(lambda leaf: leaf.sharding, self.abstract_state)
        self.initial_state = jit_for(
            mesh, self._initial_state, donate_argnums=1, out_shardings=state_shardings
        )
        self.augment = jit_for(mesh, self._augment, out_shardings=batch_sharding(mesh))
        self.update = jit_for(
            mesh,
            self._update,
            donate_argnums=0,
            out_shardings=(state_shardings, replicated_sharding(mesh)),
        )
        self.validate = jit_for(mesh, self._validate, out_shardings=replicated_sharding(mesh))
        if self.frozen_shapes:
            self.update = WithFrozenWeights(self.update, self.frozen_shapes, self.frozen_weights)
            self.validate = WithFrozenWeights(
                self.validate, self.frozen_shapes, self.frozen_weights
            )

    def frozen_weights(self) -> FrozenWeights:
        """Return the weights of the model's `Frozen` modules, which the objective builds once."""
        if not self.frozen_shapes:
            return FrozenWeights()
        if not hasattr(self.objective, "frozen_weights"):
            raise UserError(
                "Only a pre-training loss can hold a spanbert_jax.Frozen module. A task's head is "
                "needed for predicting, so all of its weights must be saved."
            )
        return self.objective.frozen_weights()

    def _initial_state(self, seed: int, given: dict[str, Array] | None = None) -> TrainState:
        """Return the state at step 0, with random values for the weights that are not `given`."""
        rngs = nnx.Rngs(_stream_key(seed, _INIT_STREAM))
        params = params_of(self.objective.build_model(self.execution, rngs))
        if given:  # The compiler removes the random numbers that these replace.
            params = nest_params(flatten_params(params) | given)
        return TrainState(jnp.zeros((), jnp.int32), params, self._optimizer.init(params))

    def _augment(
        self, seed: int, updates_done: int, batch: Batch
    ) -> tuple[Batch, UInt32[Array, "batch 2"]]:
        """Apply random masking or other augmentation to a batch, and return it with dropout keys.

        There is one dropout key for each sequence. `updates_done` is the number of finished steps.

        Every key depends only on the seed, the step and the sequence's index in the whole batch, so
        the results do not depend on the number of devices.
        """
        indices = jnp.arange(_batch_size(batch))

        def sequence_keys(stream: int) -> PRNGKeyArray:
            """Return each sequence's PRNG key at this step, for masking or for dropout."""
            step_key = jax.random.fold_in(_stream_key(seed, stream), updates_done)
            return _key_per_index(step_key, indices)

        progress = jnp.minimum(updates_done / max(self.config.train.steps - 1, 1), 1)
        augment = jax.vmap(self.objective.augment, (0, 0, None))
        augmented = augment(sequence_keys(_AUGMENT_STREAM), batch, progress)
        return augmented, jax.random.key_data(sequence_keys(_DROPOUT_STREAM))

    def _update(
        self,
        state: TrainState,
        batch: Batch,
        dropout_keys: DropoutKeys,
        frozen: Mapping[str, Any] = {},
    ) -> tuple[TrainState, StepReport]:
        """Do one training step on an augmented batch, and return the new state and its metrics."""
        gradients, measures = self.gradients(state.params, batch, dropout_keys, frozen)
        updates, optimizer = self._optimizer.update(
            gradients, state.optimizer, state.params, value=measures.loss()
        )
        new_state = TrainState(
            state.step + 1, optax.apply_updates(state.params, updates), optimizer
        )
        rate = build_schedule(self.config, self.config.train.learning_rate)(state.step)
        # A frozen weight's gradient is zeros, which the compiler could spend minutes adding up.
        trained = [
            gradient
            for path, gradient in jax.tree.leaves_with_path(gradients)
            if not is_frozen(path, self.config.train)
        ]
        return new_state, StepReport(measures, optax.tree.norm(trained), rate)

    def gradients(
        self,
        params: Params,
        batch: Batch,
        dropout_keys: DropoutKeys,
        frozen: Mapping[str, Any] = {},
    ) -> tuple[Params, Measures]:
        """Return the gradient of the whole batch's loss, and the batch's losses and metrics.

        The batch is processed in microbatches if necessary. Each microbatch's loss is divided by
        the number of targets in the whole batch, so the accumulated gradient is exact.
        """
        # Only the counts of this call are used, so the compiler removes the model from it.
        whole_batch = self._measure(params, frozen, batch, None)

        def microbatch_loss(
            params: Params, inputs: tuple[Batch, DropoutKeys]
        ) -> tuple[Any, Measures]:
            """Return a microbatch's contribution to the whole batch's loss, and its metrics."""
            measures = self._measure(params, frozen, *inputs)
            loss = sum(
                Mean(mean.total, whole_batch.losses[name].count).value()
                for name, mean in measures.losses.items()
            )
            return loss, measures

        differentiate = functools.partial(jax.grad(microbatch_loss, has_aux=True), params)
        count = count_microbatches(_batch_size(batch), self.config, self.mesh)
        if count == 1:
            return differentiate((batch, dropout_keys))

        def split_into_microbatches(array: Array) -> Array:
            """Reshape an array from [batch, ...] to [microbatches, microbatch size, ...]."""
            # Taking every nth sequence spreads each microbatch over all devices, and moves no data.
            return array.reshape(len(array) // count, count, *array.shape[1:]).swapaxes(0, 1)

        def accumulate(sums: Any, inputs: tuple[Batch, DropoutKeys]) -> tuple[Any, None]:
            """Add one microbatch's gradients and metrics to the sums, as a step of `lax.scan`."""
            return jax.tree.map(operator.add, sums, differentiate(inputs)), None

        microbatches = jax.tree.map(split_into_microbatches, (batch, dropout_keys))
        zeros = optax.tree.zeros_like((params, whole_batch))
        return jax.lax.scan(accumulate, zeros, microbatches)[0]

    def input_shapes(self, sequence_shapes: Batch, batch_size: int) -> tuple[Batch, DropoutKeys]:
        """Return the shapes and shardings of the batch and the dropout keys that `update` takes.

        Args:
          sequence_shapes: The shapes of the arrays of one sequence, before augmentation.
          batch_size: The number of sequences.
        """
        batch = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct((batch_size, *leaf.shape), leaf.dtype),
            sequence_shapes,
        )
        sharding = batch_sharding(self.mesh)
        return jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
            jax.eval_shape(self._augment, 0, 0, batch),
        )

    def activation_shapes(self, sequence_shapes: Batch, batch_size: int) -> Any:
        """Return the shapes of the arrays that a forward pass keeps for the backward pass.

        `sequence_shapes` describes the arrays of one of the `batch_size` input sequences.
        """

        def residuals(params: Params, *inputs: Any) -> Any:
            """Return the arrays that the loss's forward pass saves for its backward pass."""
            _, backward = jax.vjp(lambda params: self._measure(params, *inputs).loss(), params)
            return jax.tree.leaves(backward)

        inputs = self.input_shapes(sequence_shapes, batch_size)
        return jax.eval_shape(residuals, self.abstract_state.params, self.frozen_shapes, *inputs)

    def _validate(
        self,
        params: Params,
        batch: Batch,
        indices: Int[Array, " batch"],
        is_real: Bool[Array, " batch"],
        frozen: Mapping[str, Any] = {},
    ) -> Measures:
        """Return the summed losses and metrics of a validation batch, without dropout.

        `indices` are the sequences' places in the validation set, which fix their random masks.
        `is_real` is False for the filler sequences that pad the last batch, which are not counted.
        """
        return self._measure(params, frozen, self.validation_batch(batch, indices), None, is_real)

    def validation_batch(self, batch: Batch, indices: Int[Array, " batch"]) -> Batch:
        """Apply masking or other augmentation to a validation batch, alike for all steps and seeds.

        Args:
          batch: The sequences to augment.
          indices: Each sequence's index in the validation set, which alone determines its masks.
        """
        keys = _key_per_index(_stream_key(0, _VALID_STREAM), indices)
        # Whatever depends on training's progress is validated as it will be at the last step.
        return jax.vmap(self.objective.augment, (0, 0, None))(keys, batch, 1.0)

    def _measure(
        self,
        params: Params,
        frozen: Mapping[str, Any],
        batch: Batch,
        dropout_keys: DropoutKeys,
        is_real: Bool[Array, " batch"] | None = None,
    ) -> Measures:
        """Run the model on a batch, and sum the losses and metrics of its sequences.

        The batch is already masked or otherwise augmented. With `dropout_keys` None there is no
        dropout. Sequences for which `is_real` is False only pad the batch, and are left out.
        """

        def stop_gradient_if_frozen(path: Any, weight: Array) -> Array:
            """Return the weight, with its gradient stopped if the config freezes it."""
            # The backward pass through frozen weights is then not even compiled.
            return jax.lax.stop_gradient(weight) if is_frozen(path, self.config.train) else weight

        params = jax.tree.map_with_path(stop_gradient_if_frozen, params)
        with self.execution.precision():
            measures = self.objective.measure(self._model.bind(params, frozen), batch, dropout_keys)
        return jax.tree.map(lambda leaf: jnp.sum(leaf, where=is_real, dtype=jnp.float32), measures)


def count_microbatches(batch_size: int, config: Config, mesh: Mesh) -> int:
    """Return the smallest number of equal microbatches that respects the size limit per device."""
    check_batch_divides(batch_size, mesh)
    per_device = batch_size // mesh.size
    limit = min(per_device, max_microbatch_size(config, mesh))
    largest_divisor = max(size for size in range(1, limit + 1) if per_device % size == 0)
    return per_device // largest_divisor


def round_up_batch_size(batch_size: int, config: Config, mesh: Mesh) -> int:
    """Round a batch size up so that it divides into equal microbatches on every device."""
    microbatches = math.ceil(batch_size / (mesh.size * max_microbatch_size(config, mesh)))
    multiple = mesh.size * microbatches
    return math.ceil(batch_size / multiple) * multiple


def _batch_size(batch: Batch) -> int:
    """Return the number of sequences in a batch."""
    return len(jax.tree.leaves(batch)[0])


def _stream_key(seed: int, stream: int) -> PRNGKeyArray:
    """Return the root PRNG key for one use of randomness, such as dropout, under this seed."""
    return jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), stream)


def _key_per_index(key: PRNGKeyArray, indices: Int[Array, " batch"]) -> PRNGKeyArray:
    """Derive an independent PRNG key from `key` for each index."""
    return jax.vmap(jax.random.fold_in, (None, 0))(key, indices)
