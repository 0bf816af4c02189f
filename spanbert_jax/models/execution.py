"""How the model is computed, as opposed to what it computes. Weights are the same for all.

On a CPU, autodiff sums a product's gradient over the rows of its operands. That halves the speed,
and is worse still for a bias. So the products here transpose an operand first. XLA also
uses a CPU's bfloat16 instructions only for a product whose result is in float32. So there only the
operands are rounded, and all else stays in float32.
"""

import contextlib
import dataclasses
import functools
from typing import Literal

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier
from jaxtyping import Array, Float, Shaped

Precision = Literal["float32", "bfloat16"]
AttentionPath = Literal[
    "xla", "xla_by_head", "splash", "splash_interpreted", "cudnn", "cudnn_emulated"
]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Execution:
    dtype: Precision = "float32"
    attention: AttentionPath = "xla"
    remat: bool = False  # The backward pass redoes each layer,
    remat_cheap_parts: bool = False  # or only what lies between its matrix products.
    scan_layers: bool = True
    # The operands' type in the products below. They allow only reverse-mode autodiff.
    cpu_products: Precision | None = None
    vocab_multiple: int = 1  # Products with the vocabulary are padded to a multiple of this.
    row_sharding: jax.sharding.NamedSharding | None = None

    def precision(self) -> contextlib.AbstractContextManager[None]:
        """Left alone, accelerators multiply float32 matrices with fewer bits."""
        return jax.default_matmul_precision("highest" if self.dtype == "float32" else "default")

    def for_small_layers(self) -> "Execution":
        """They gain little from bfloat16, and their scores would suffer."""
        return Execution(cpu_products=self.cpu_products and "float32")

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
    if execution.cpu_products:
        return _multiply(execution.cpu_products, False, left, right)
    return jnp.einsum("...ri,...ic->...rc", left, right)


def similarities(
    left: Left, right: Float[Array, "*batch columns inner"], execution: Execution
) -> Product:
    """The dot product of each pair of rows, in float32."""
    if execution.cpu_products:
        return _multiply(execution.cpu_products, True, left, right)
    # Written with a transpose, this would cost a TPU a sixth more in a layer's backward pass.
    return jnp.einsum("...ri,...ci->...rc", left, right, preferred_element_type=jnp.float32)


def add_biases(scores: Scores, biases: Biases, execution: Execution) -> Scores:
    return _add_biases(scores, biases) if execution.cpu_products else scores + biases[:, None]


def cpu_dot_general(
    operands: Precision,
    x: Float[Array, "*batch inner"],
    kernel: Float[Array, "inner columns"],
    *_: object,
    **__: object,
) -> Float[Array, "*batch columns"]:
    """For `nnx.Linear`, whose further arguments only say that this is a plain product."""
    product = _multiply(operands, False, x.reshape(-1, len(kernel)), kernel)
    return product.reshape(*x.shape[:-1], kernel.shape[1])


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _multiply(operands: Precision, transposed: bool, left: Left, right: Array) -> Product:
    return _multiply_forward(operands, transposed, left, right)[0]


def _multiply_forward(
    operands: Precision, transposed: bool, left: Left, right: Array
) -> tuple[Product, tuple[Left, Array]]:
    rounded = left.astype(operands), right.astype(operands)
    return _product(*rounded, transposed), rounded


def _multiply_backward(
    operands: Precision, transposed: bool, rounded: tuple[Left, Array], gradient: Product
) -> tuple[Left, Array]:
    (left, right), gradient = rounded, gradient.astype(operands)
    of_right = _sum_over_rows(gradient, left) if transposed else _sum_over_rows(left, gradient)
    return _product(gradient, right, not transposed), of_right


def _product(left: Left, right: Array, transposed: bool = False) -> Product:
    """XLA would widen an operand that came from a transpose, so the product itself says so."""
    indices = "...ri,...ci->...rc" if transposed else "...ri,...ic->...rc"
    return jnp.einsum(indices, left, right, preferred_element_type=jnp.float32)


def _sum_over_rows(
    first: Float[Array, "*batch rows a"], second: Float[Array, "*batch rows b"]
) -> Float[Array, "*batch a b"]:
    (rows, a), b = first.shape[-2:], second.shape[-1]
    if b < min(a, rows):  # Transposing the other operand, and then the result, is cheaper.
        return _sum_over_rows(second, first).mT
    # The barrier makes a real copy, and a flat one keeps no trace of the transpose.
    copy = optimization_barrier(first.mT.ravel()).reshape(first.mT.shape)
    return optimization_barrier(_product(copy, second))


@jax.custom_vjp
def _add_biases(scores: Scores, biases: Biases) -> Scores:
    return scores + biases[:, None]


def _add_biases_backward(_: None, gradient: Scores) -> tuple[Scores, Biases]:
    batch, heads, targets, vocab = gradient.shape
    head_of_row = jnp.arange(batch * heads * targets) // targets % heads
    return gradient, jax.nn.one_hot(head_of_row, heads, axis=0) @ gradient.reshape(-1, vocab)


_multiply.defvjp(_multiply_forward, _multiply_backward)
_add_biases.defvjp(lambda *operands: (_add_biases(*operands), None), _add_biases_backward)
