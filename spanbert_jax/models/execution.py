"""How the model is computed, as opposed to what it computes. Weights are the same for all.

On a CPU, autodiff sums a product's gradient over the rows of its operands. That halves the speed,
and is worse still for a bias. So the products here transpose the narrower operand first.
"""

import contextlib
import dataclasses
from typing import Literal

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier
from jaxtyping import Array, Float, Shaped

AttentionPath = Literal[
    "xla", "xla_by_head", "splash", "splash_interpreted", "cudnn", "cudnn_emulated"
]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Execution:
    dtype: Literal["float32", "bfloat16"] = "float32"
    attention: AttentionPath = "xla"
    remat: bool = False  # The backward pass redoes each layer,
    remat_cheap_parts: bool = False  # or only what lies between its matrix products.
    scan_layers: bool = True
    cpu_gradients: bool = False  # Only for float32, and only for reverse-mode autodiff.
    vocab_multiple: int = 1  # Products with the vocabulary are padded to a multiple of this.
    row_sharding: jax.sharding.NamedSharding | None = None

    def precision(self) -> contextlib.AbstractContextManager[None]:
        """Left alone, accelerators multiply float32 matrices with fewer bits."""
        return jax.default_matmul_precision("highest" if self.dtype == "float32" else "default")

    def shard_rows(self, x: Shaped[Array, "batch *rest"]) -> Shaped[Array, "batch *rest"]:
        """Pins activations to their rows' devices, so that sharded weights travel instead."""
        if self.row_sharding is None:
            return x
        return jax.lax.with_sharding_constraint(x, self.row_sharding)


Left = Float[Array, "*batch rows inner"]
Right = Float[Array, "*batch inner columns"]
Product = Float[Array, "*batch rows columns"]
Scores = Float[Array, "batch heads targets vocab"]
Biases = Float[Array, "heads vocab"]


def multiply(left: Left, right: Right, execution: Execution) -> Product:
    if execution.cpu_gradients:
        return _multiply(left, right)
    return jnp.einsum("...ri,...ic->...rc", left, right)


def similarities(
    left: Left, right: Float[Array, "*batch columns inner"], execution: Execution
) -> Product:
    """The dot product of each pair of rows, in float32."""
    if execution.cpu_gradients:
        return _multiply(left, right.mT)
    # Written with a transpose, this would cost a TPU a sixth more in a layer's backward pass.
    return jnp.einsum("...ri,...ci->...rc", left, right, preferred_element_type=jnp.float32)


def add_biases(scores: Scores, biases: Biases, execution: Execution) -> Scores:
    return _add_biases(scores, biases) if execution.cpu_gradients else scores + biases[:, None]


def cpu_dot_general(
    x: Float[Array, "*batch inner"], kernel: Float[Array, "inner columns"], *_: object, **__: object
) -> Float[Array, "*batch columns"]:
    """For `nnx.Linear`, whose further arguments only say that this is a plain product."""
    return _multiply(x.reshape(-1, len(kernel)), kernel).reshape(*x.shape[:-1], kernel.shape[1])


@jax.custom_vjp
def _multiply(left: Left, right: Right) -> Product:
    return left @ right


def _multiply_backward(operands: tuple[Left, Right], gradient: Product) -> tuple[Left, Right]:
    def sum_over_rows(narrow: Array, wide: Array) -> Array:
        return optimization_barrier(optimization_barrier(narrow.mT) @ wide)

    left, right = operands
    if left.shape[-1] <= gradient.shape[-1]:
        return gradient @ right.mT, sum_over_rows(left, gradient)
    return gradient @ right.mT, sum_over_rows(gradient, left).mT


@jax.custom_vjp
def _add_biases(scores: Scores, biases: Biases) -> Scores:
    return scores + biases[:, None]


def _add_biases_backward(_: None, gradient: Scores) -> tuple[Scores, Biases]:
    batch, heads, targets, vocab = gradient.shape
    head_of_row = jnp.arange(batch * heads * targets) // targets % heads
    return gradient, jax.nn.one_hot(head_of_row, heads, axis=0) @ gradient.reshape(-1, vocab)


_multiply.defvjp(lambda *operands: (_multiply(*operands), operands), _multiply_backward)
_add_biases.defvjp(lambda *operands: (_add_biases(*operands), None), _add_biases_backward)
