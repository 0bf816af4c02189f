"""Looks up rows by their indices, with gradients that are fast on a GPU.

The gradient of a lookup adds rows into a table, which is called a scatter. A GPU normally does that
in an order that varies. To make it deterministic, XLA sorts every single number by its destination,
which is slow. The code here reaches the same gradients in other ways.
"""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jax.sharding import PartitionSpec
from jaxtyping import Array, Float, Int

from spanbert_jax.models.execution import Execution

Table = Float[Array, "rows size"]


class SortingEmbed(nnx.Embed):
    """An embedding table whose gradient is computed by sorting the ids, without a scatter."""

    def __init__(self, *sizes: int, execution: Execution, **options: Any) -> None:
        """Build the table as `nnx.Embed` does. `execution` says how batches are sharded."""
        super().__init__(*sizes, **options)
        self.execution = execution

    def __call__(self, ids: Int[Array, "*shape"], out_sharding: Any = None) -> Array:
        """Return the embedding of each id."""
        take_rows: Any = _take_rows
        sharding = self.execution.batch_sharding
        if sharding and ids.ndim and len(ids) % sharding.mesh.size == 0:
            # Each device sorts only the ids of its own sequences.
            take_rows = jax.shard_map(
                take_rows,
                mesh=sharding.mesh,
                in_specs=(PartitionSpec(), sharding.spec),
                out_specs=sharding.spec,
                check_vma=False,
            )
        return take_rows(self.embedding[...], ids)


def select_vectors(
    vectors: Float[Array, "batch length size"],
    positions: Int[Array, "batch targets"],
    execution: Execution,
) -> Float[Array, "batch targets size"]:
    """Return each sequence's vectors at the given positions, which are clipped to its length."""
    if not execution.gpu_gradients:
        return jnp.take_along_axis(vectors, positions[..., None], axis=1, mode="clip")
    length = vectors.shape[1]
    return jax.nn.one_hot(positions.clip(0, length - 1), length, dtype=vectors.dtype) @ vectors


@jax.custom_vjp
def _take_rows(table: Table, ids: Int[Array, "*shape"]) -> Float[Array, "*shape size"]:
    """Return the table's row for each id."""
    return jnp.take(table, ids, axis=0)


def _take_rows_backward(inputs: tuple[Table, Array], gradient: Array) -> tuple[Table, None]:
    """Return the table's gradient, in which each row is the sum of the gradients of its uses.

    The gradients are sorted by id, and added up along each run of equal ids. The last sum of a run
    is then the gradient of that id's row.
    """
    table, ids = inputs
    sorted_ids, order = jax.lax.sort_key_val(ids.ravel(), jnp.arange(ids.size))

    def add_within_run(earlier: tuple[Array, Array], later: tuple[Array, Array]) -> Any:
        """Add an earlier partial sum to a later one, if both belong to the same id."""
        (earlier_id, earlier_sum), (later_id, later_sum) = earlier, later
        return later_id, later_sum + jnp.where(earlier_id == later_id, earlier_sum, 0)

    sorted_gradients = gradient.reshape(ids.size, -1)[order]
    _, sums = jax.lax.associative_scan(add_within_run, (sorted_ids[:, None], sorted_gradients))
    rows = jnp.arange(len(table))
    last_uses = jnp.searchsorted(sorted_ids, rows, side="right", method="scan_unrolled") - 1
    return jnp.where((sorted_ids[last_uses] == rows)[:, None], sums[last_uses], 0), None


_take_rows.defvjp(lambda *inputs: (_take_rows(*inputs), inputs), _take_rows_backward)
