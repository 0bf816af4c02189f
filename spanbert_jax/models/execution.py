"""Settings for how a model is computed, and matrix products that are fast on a CPU.

The gradient that autodiff derives for a product contracts both operands over their first axis. On a
CPU that runs at half the speed, and a bias's gradient is slower still. So the products here have
their own gradients, which transpose an operand first. XLA also uses a CPU's bfloat16 instructions
only for a product whose result is in float32. So on a CPU only the operands are rounded to
bfloat16, and everything else stays in float32.
"""

import contextlib
import dataclasses
import functools
from typing import Literal

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier
from jaxtyping import Array, Float, Shaped

from spanbert_jax.models.gpu import gradients

Precision = Literal["float32", "bfloat16"]
AttentionPath = Literal[
    "xla", "xla_by_head", "xla_stored", "splash", "splash_interpreted", "cudnn", "cudnn_emulated"
]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Execution:
    """How a model is computed on a platform. The weights are the same under every execution.

    Attributes:
        dtype: The floating-point type of the activations.
        attention: The implementation of attention.
        remat: Whether the backward pass recomputes each layer, which saves memory.
        remat_cheap_parts: Whether it recomputes only what lies between a layer's matrix products.
        scan_layers: Whether the layers run in a `jax.lax.scan`, and not unrolled.
        cpu_products: If set, matrix products use this module's fast versions for a CPU, with
            operands of this type. These support only reverse-mode autodiff.
        gpu_gradients: Whether layers use the gradients in the `gpu` folder, which are fast on a
            GPU. These too support only reverse-mode autodiff.
        is_deterministic: Whether the program is compiled with deterministic operations for a GPU.
        vocab_multiple: The vocabulary is padded to a multiple of this in matrix products.
        batch_sharding: How the sequences of a batch are divided among the devices.
    """

    dtype: Precision = "float32"
    attention: AttentionPath = "xla"
    remat: bool = False
    remat_cheap_parts: bool = False
    scan_layers: bool = True
    cpu_products: Precision | None = None
    gpu_gradients: bool = False
    is_deterministic: bool = False
    vocab_multiple: int = 1
    batch_sharding: jax.sharding.NamedSharding | None = None

    def precision(self) -> contextlib.AbstractContextManager[None]:
        """Return a context in which float32 matrices are multiplied at their full precision.

        By default, accelerators multiply them with fewer bits.
        """
        return jax.default_matmul_precision("highest" if self.dtype == "float32" else "default")

    def for_small_layers(self) -> "Execution":
        """Return compute settings that keep small layers, such as a task's head, in float32.

        bfloat16 barely speeds them up, and would make their scores less accurate.
        """
        return Execution(cpu_products=self.cpu_products and "float32")

    def shard_batch(self, x: Shaped[Array, "batch *rest"]) -> Shaped[Array, "batch *rest"]:
        """Constrain `x` to be sharded over the devices along its batch axis, if a sharding is set.

        Each sequence's activations then stay on one device, and XLA moves the weights instead.
        """
        if self.batch_sharding is None:
            return x
        return jax.lax.with_sharding_constraint(x, self.batch_sharding)


Left = Float[Array, "*batch rows inner"]
Right = Float[Array, "*batch inner columns"]
Product = Float[Array, "*batch rows columns"]
Scores = Float[Array, "batch heads targets vocab"]
Biases = Float[Array, "heads vocab"]


def multiply(left: Left, right: Right, execution: Execution) -> Product:
    """Return `left @ right`, computed in a form that is fast on a CPU if `execution` says so."""
    if execution.cpu_products:
        return _multiply(execution.cpu_products, False, left, right)
    return jnp.einsum("...ri,...ic->...rc", left, right)


def similarities(
    left: Left, right: Float[Array, "*batch columns inner"], execution: Execution
) -> Product:
    """Return the dot product of each row of `left` with each row of `right`, in float32."""
    if execution.cpu_products:
        return _multiply(execution.cpu_products, True, left, right)
    if execution.gpu_gradients:
        return gradients.similarities(left, right)
    # Written with a transpose, this would cost a TPU a sixth more in a layer's backward pass.
    return jnp.einsum("...ri,...ci->...rc", left, right, preferred_element_type=jnp.float32)


def add_biases(scores: Scores, biases: Biases, execution: Execution) -> Scores:
    """Add each prediction head's bias over the vocabulary to that head's scores."""
    return _add_biases(scores, biases) if execution.cpu_products else scores + biases[:, None]


def cpu_dot_general(
    dtype: Precision,
    x: Float[Array, "*batch inner"],
    kernel: Float[Array, "inner columns"],
    *_: object,
    **__: object,
) -> Float[Array, "*batch columns"]:
    """Multiply `x` by a kernel with the fast CPU product, as the `dot_general` of `nnx.Linear`.

    The further arguments that Flax passes are ignored, as they only describe this plain product.
    """
    product = _multiply(dtype, False, x.reshape(-1, len(kernel)), kernel)
    return product.reshape(*x.shape[:-1], kernel.shape[1])


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def _multiply(dtype: Precision, transposed: bool, left: Left, right: Array) -> Product:
    """Return `left @ right`, or `left @ right.T` if `transposed`, with operands in `dtype`."""
    return _multiply_forward(dtype, transposed, left, right)[0]


def _multiply_forward(
    dtype: Precision, transposed: bool, left: Left, right: Array
) -> tuple[Product, tuple[Left, Array]]:
    """Run the forward pass of a matrix product that has a custom gradient.

    Returns `left @ right`, or `left @ right.T` if `transposed`, and the two operands cast to
    `dtype`, which the backward pass needs.
    """
    rounded = left.astype(dtype), right.astype(dtype)
    return _product(*rounded, transposed), rounded


def _multiply_backward(
    dtype: Precision, transposed: bool, rounded: tuple[Left, Array], gradient: Product
) -> tuple[Left, Array]:
    """Return the gradients of both operands of a matrix product, given that of its result.

    `rounded` holds the operands in `dtype`. `transposed` says that the product was `left @
    right.T`.
    """
    left, right = rounded
    gradient = gradient.astype(dtype)
    if transposed:
        right_gradient = _transposed_product(gradient, left)
    else:
        right_gradient = _transposed_product(left, gradient)
    return _product(gradient, right, not transposed), right_gradient


def _product(left: Left, right: Array, transposed: bool = False) -> Product:
    """Return `left @ right`, or `left @ right.T` if `transposed`, in float32.

    The transpose is part of the product, since XLA would widen the result of a separate one.
    """
    indices = "...ri,...ci->...rc" if transposed else "...ri,...ic->...rc"
    return jnp.einsum(indices, left, right, preferred_element_type=jnp.float32)


def _transposed_product(
    first: Float[Array, "*batch rows a"], second: Float[Array, "*batch rows b"]
) -> Float[Array, "*batch a b"]:
    """Return `first.T @ second`, by way of a transposed copy of one operand."""
    (rows, a), b = first.shape[-2:], second.shape[-1]
    if b < min(a, rows):  # Transposing the other operand, and then the result, is cheaper.
        return _transposed_product(second, first).mT
    # The barrier forces a real copy. Flattening it keeps XLA from seeing the transpose in it.
    copy = optimization_barrier(first.mT.ravel()).reshape(first.mT.shape)
    return optimization_barrier(_product(copy, second))


@jax.custom_vjp
def _add_biases(scores: Scores, biases: Biases) -> Scores:
    """Add the biases to the scores, with a gradient that is fast on a CPU."""
    return scores + biases[:, None]


def _add_biases_backward(_: None, gradient: Scores) -> tuple[Scores, Biases]:
    """Return the gradients of `_add_biases`, summing that of the biases by a matrix product."""
    batch, heads, targets, vocab = gradient.shape
    head_of_row = jnp.arange(batch * heads * targets) // targets % heads
    return gradient, jax.nn.one_hot(head_of_row, heads, axis=0) @ gradient.reshape(-1, vocab)


_multiply.defvjp(_multiply_forward, _multiply_backward)
_add_biases.defvjp(lambda *operands: (_add_biases(*operands), None), _add_biases_backward)
