"""Flax layers with BERT's settings. Weights are float32, and activations follow the execution."""

import functools
from collections.abc import Callable
from typing import Any, get_args

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, Float, Int

from spanbert_jax.models.execution import Execution, Precision, cpu_dot_general
from spanbert_jax.models.gpu import gradients
from spanbert_jax.models.gpu.lookup import SortingEmbed

_INIT = nnx.initializers.normal(stddev=0.02)
# Flax compares a layer's functions by identity, so each function is created only once.
_CPU_PRODUCTS = {dtype: functools.partial(cpu_dot_general, dtype) for dtype in get_args(Precision)}


def dense(
    inputs: int,
    outputs: int,
    execution: Execution,
    rngs: nnx.Rngs,
    kind: type[nnx.Linear] = nnx.Linear,
    **options: Any,
) -> nnx.Linear:
    """Build a dense layer from `inputs` to `outputs` features, initialised as in BERT.

    Args:
        inputs: The size of an input vector.
        outputs: The size of an output vector.
        execution: Sets the layer's dtype, and how it multiplies matrices.
        rngs: The source of the initial weights.
        kind: `nnx.Linear`, or a subclass of it.
        **options: Further arguments of `nnx.Linear`.
    """
    product: Any = jax.lax.dot_general
    if execution.cpu_products:
        product = _CPU_PRODUCTS[execution.cpu_products]
    options = {"kernel_init": _INIT} | options
    return kind(inputs, outputs, dtype=execution.dtype, dot_general=product, rngs=rngs, **options)


def embedding(
    rows: int, size: int, rngs: nnx.Rngs, execution: Execution = Execution()
) -> nnx.Embed:
    """Build a table of `rows` embeddings with `size` features, initialised as in BERT.

    It is always read in float32, so that the gradients of a frequent token add up in float32 too.
    """
    if execution.gpu_gradients:
        return SortingEmbed(rows, size, execution=execution, embedding_init=_INIT, rngs=rngs)
    return nnx.Embed(rows, size, embedding_init=_INIT, rngs=rngs)


def layer_norm(
    size: int, execution: Execution, rngs: nnx.Rngs, epsilon: float = 1e-12, use_bias: bool = True
) -> nnx.LayerNorm:
    """Build a layer normalisation over `size` features, whose output has the execution's dtype."""
    kind = _GpuLayerNorm if execution.gpu_gradients else LayerNorm
    return kind(size, epsilon=epsilon, use_bias=use_bias, dtype=execution.dtype, rngs=rngs)


class LayerNorm(nnx.LayerNorm):
    """Flax's layer normalisation, computed by `normalize` so that an ONNX export can find it."""

    def __call__(self, x: Array, *, mask: Any = None) -> Array:
        """Normalise the last axis in float32, and return the result in the layer's dtype."""
        scale, bias = (None if param is None else param[...] for param in (self.scale, self.bias))
        return normalize(x.astype(jnp.float32), self.epsilon, scale, bias).astype(self.dtype)


class _GpuLayerNorm(LayerNorm):
    """Layer normalisation with a written-out gradient, which is faster on a GPU than autodiff's."""

    def __call__(self, x: Array, *, mask: Any = None) -> Array:
        """Normalise the last axis in float32, and return the result in the layer's dtype."""
        assert self.scale is not None
        scaled = gradients.normalize(self.epsilon, x, self.scale[...])
        return (scaled if self.bias is None else scaled + self.bias[...]).astype(self.dtype)


# The next two functions are jitted to keep their names in a trace, so that an ONNX export can use
# one operator for each.


@jax.jit
def normalize(x: Array, epsilon: Any, scale: Any, bias: Any) -> Array:
    """Apply layer normalisation to the last axis. `bias` may be None."""
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = jnp.square(centred).mean(axis=-1, keepdims=True)
    scaled = centred * (jax.lax.rsqrt(variance + epsilon) * scale)
    return scaled if bias is None else scaled + bias


@jax.checkpoint
@jax.jit
def gelu(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Apply the exact GELU activation, computed in float32.

    `jax.nn.gelu` approximates it by default, and its exact form uses the slower `erfc`.
    """
    wide = x.astype(jnp.float32)
    return (0.5 * wide * (1 + jax.lax.erf(wide * 0.5**0.5))).astype(x.dtype)


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": gelu,
    "gelu_tanh": jax.nn.gelu,
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
}


def cross_entropy(
    logits: Float[Array, "*batch classes"], labels: Int[Array, "*#batch"]
) -> Float[Array, "*batch"]:
    """Return the softmax cross-entropy of each set of logits. The labels are broadcast to them."""
    labels = jnp.broadcast_to(labels, logits.shape[:-1])
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels)
