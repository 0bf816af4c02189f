"""The compiled programs of a run: initialise, augment a batch, update the weights, measure."""

import functools
import operator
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
from spanbert_jax.models.weights import Params
from spanbert_jax.training import mesh as meshes
from spanbert_jax.training.hardware import choose_execution, most_rows_per_pass
from spanbert_jax.training.job import Batch, Mean, Measures, Objective
from spanbert_jax.training.optimizers import build_optimizer, build_schedule, is_frozen

_INIT_STREAM, _AUGMENT_STREAM, _DROPOUT_STREAM, _VALID_STREAM = range(4)


class TrainState(NamedTuple):
    """All that a checkpoint holds."""

    step: Int[Array, ""]
    params: Params
    optimizer: optax.OptState


class StepReport(NamedTuple):
    measures: Measures
    gradient_norm: Float[Array, ""]
    learning_rate: Any


class Trainer:
    """An objective's jitted functions on one mesh. Each compiles once, when it is first called."""

    def __init__(self, objective: Objective, config: Config, mesh: Mesh) -> None:
        self.objective, self.config, self.mesh = objective, config, mesh
        self.execution = choose_execution(config, mesh)
        self._optimizer = build_optimizer(config)
        self._model = AbstractModel(functools.partial(objective.build_model, self.execution))

        rows, everywhere = meshes.row_sharding(mesh), meshes.replicated(mesh)
        self.abstract_state = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(
                x.shape, x.dtype, sharding=meshes.weight_sharding(mesh, x.shape)
            ),
            jax.eval_shape(self._initial_state, 0),
        )
        state = jax.tree.map(lambda x: x.sharding, self.abstract_state)
        self.initial_state = jax.jit(self._initial_state, out_shardings=state)
        self.augment = jax.jit(self._augment, out_shardings=rows)
        self.update = jax.jit(self._update, donate_argnums=0, out_shardings=(state, everywhere))
        self.validate = jax.jit(self._validate, out_shardings=everywhere)

    def _initial_state(self, seed: int) -> TrainState:
        rngs = nnx.Rngs(_stream(seed, _INIT_STREAM))
        params = params_of(self.objective.build_model(self.execution, rngs))
        return TrainState(jnp.zeros((), jnp.int32), params, self._optimizer.init(params))

    def _augment(
        self, seed: int, updates_done: int, batch: Batch
    ) -> tuple[Batch, UInt32[Array, "batch 2"]]:
        """The batch for one step, and its dropout keys."""
        rows = jnp.arange(_count_rows(batch))

        def row_keys(stream: int) -> PRNGKeyArray:
            return _fold_each(jax.random.fold_in(_stream(seed, stream), updates_done), rows)

        augmented = jax.vmap(self.objective.augment)(row_keys(_AUGMENT_STREAM), batch)
        return augmented, jax.random.key_data(row_keys(_DROPOUT_STREAM))

    def _update(
        self, state: TrainState, batch: Batch, dropout_keys: DropoutKeys
    ) -> tuple[TrainState, StepReport]:
        gradients, measures = self.gradients(state.params, batch, dropout_keys)
        updates, optimizer = self._optimizer.update(
            gradients, state.optimizer, state.params, value=measures.loss()
        )
        new_state = TrainState(
            state.step + 1, optax.apply_updates(state.params, updates), optimizer
        )
        rate = build_schedule(self.config, self.config.train.learning_rate)(state.step)
        return new_state, StepReport(measures, optax.tree.norm(gradients), rate)

    def gradients(
        self, params: Params, batch: Batch, dropout_keys: DropoutKeys
    ) -> tuple[Params, Measures]:
        """The gradient of the whole batch's loss, however many microbatches it takes."""
        # Only the counts of this pass are used, so the compiler removes the model from it.
        whole = self._measure(params, batch, None)

        def share_of_loss(params: Params, rows: tuple[Batch, DropoutKeys]) -> tuple[Any, Measures]:
            own = self._measure(params, *rows)
            shares = [Mean(x.total, whole.losses[name].count) for name, x in own.losses.items()]
            return sum(share.value() for share in shares), own

        differentiate = functools.partial(jax.grad(share_of_loss, has_aux=True), params)
        passes = count_microbatches(_count_rows(batch), self.config, self.mesh)
        if passes == 1:
            return differentiate((batch, dropout_keys))

        def take_every_nth_row(x: Array) -> Array:
            # Strided, so that each microbatch is spread over all devices without moving a row.
            return x.reshape(len(x) // passes, passes, *x.shape[1:]).swapaxes(0, 1)

        def accumulate(sums: Any, rows: tuple[Batch, DropoutKeys]) -> tuple[Any, None]:
            return jax.tree.map(operator.add, sums, differentiate(rows)), None

        microbatches = jax.tree.map(take_every_nth_row, (batch, dropout_keys))
        return jax.lax.scan(accumulate, optax.tree.zeros_like((params, whole)), microbatches)[0]

    def input_shapes(self, row: Batch, rows: int) -> tuple[Batch, DropoutKeys]:
        """What `update` takes beside the state, given the shapes of one row of the data."""
        sharding = meshes.row_sharding(self.mesh)
        batch = jax.tree.map(lambda x: jax.ShapeDtypeStruct((rows, *x.shape), x.dtype), row)
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
            jax.eval_shape(self.augment, 0, 0, batch),
        )

    def kept_for_backward(self, row: Batch, rows: int) -> Any:
        """The shapes of what a forward pass over so many rows leaves in memory."""

        def forward(params: Params, *inputs: Any) -> Any:
            return jax.tree.leaves(jax.vjp(lambda x: self._measure(x, *inputs).loss(), params)[1])

        return jax.eval_shape(forward, self.abstract_state.params, *self.input_shapes(row, rows))

    def _validate(
        self,
        params: Params,
        batch: Batch,
        row_ids: Int[Array, " batch"],
        real: Bool[Array, " batch"],
    ) -> Measures:
        return self._measure(params, self.validation_batch(batch, row_ids), None, real)

    def validation_batch(self, batch: Batch, row_ids: Int[Array, " batch"]) -> Batch:
        """Keys come from the row alone, so every step and every seed sees the same masks."""
        keys = _fold_each(_stream(0, _VALID_STREAM), row_ids)
        return jax.vmap(self.objective.augment)(keys, batch)

    def _measure(
        self,
        params: Params,
        batch: Batch,
        dropout_keys: DropoutKeys,
        real: Bool[Array, " batch"] | None = None,
    ) -> Measures:
        # What is frozen gets no gradient, so that its backward pass is not even compiled.
        params = jax.tree.map_with_path(
            lambda path, x: jax.lax.stop_gradient(x) if is_frozen(path, self.config.train) else x,
            params,
        )
        with self.execution.precision():
            measures = self.objective.measure(self._model.bind(params), batch, dropout_keys)
        return jax.tree.map(lambda x: jnp.sum(x, where=real, dtype=jnp.float32), measures)


def count_microbatches(rows: int, config: Config, mesh: Mesh) -> int:
    """The fewest equal passes that put no more rows on a device than it should have."""
    meshes.check_batch_divides(rows, mesh)
    each = rows // mesh.size
    most = min(each, most_rows_per_pass(config, mesh))
    return each // max(size for size in range(1, most + 1) if each % size == 0)


def padded_rows(rows: int, config: Config, mesh: Mesh) -> int:
    """Rounds up to equal passes on every device."""
    passes = -(-rows // (mesh.size * most_rows_per_pass(config, mesh)))
    return -(-rows // (mesh.size * passes)) * mesh.size * passes


def _count_rows(batch: Batch) -> int:
    return len(jax.tree.leaves(batch)[0])


def _stream(seed: int, stream: int) -> PRNGKeyArray:
    return jax.random.fold_in(jax.random.key(seed, impl="threefry2x32"), stream)


def _fold_each(key: PRNGKeyArray, numbers: Int[Array, " batch"]) -> PRNGKeyArray:
    return jax.vmap(jax.random.fold_in, (None, 0))(key, numbers)
