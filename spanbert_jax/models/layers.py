"""Flax's layers with BERT's settings: float32 weights, computed in the execution's dtype."""

import functools
from collections.abc import Callable
from typing import Any, get_args

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, Float, Int

from spanbert_jax.models.execution import Execution, Precision, cpu_dot_general

_INIT = nnx.initializers.normal(stddev=0.02)
# Flax compares a layer's functions by identity, so each is made only once.
_CPU_PRODUCTS = {x: functools.partial(cpu_dot_general, x) for x in get_args(Precision)}


def dense(
    inputs: int,
    outputs: int,
    execution: Execution,
    rngs: nnx.Rngs,
    kind: type[nnx.Linear] = nnx.Linear,
    **options: Any,
) -> nnx.Linear:
    product: Any = jax.lax.dot_general
    if execution.cpu_products:
        product = _CPU_PRODUCTS[execution.cpu_products]
    options = {"kernel_init": _INIT} | options
    return kind(inputs, outputs, dtype=execution.dtype, dot_general=product, rngs=rngs, **options)


def embedding(rows: int, size: int, rngs: nnx.Rngs) -> nnx.Embed:
    # Looked up in float32, so that the gradients of a frequent row also add up in float32.
    return nnx.Embed(rows, size, embedding_init=_INIT, rngs=rngs)


def layer_norm(
    size: int, execution: Execution, rngs: nnx.Rngs, epsilon: float = 1e-12, use_bias: bool = True
) -> nnx.LayerNorm:
    return LayerNorm(size, epsilon=epsilon, use_bias=use_bias, dtype=execution.dtype, rngs=rngs)


class LayerNorm(nnx.LayerNorm):
    def __call__(self, x: Array, *, mask: Any = None) -> Array:
        scale, bias = (None if own is None else own[...] for own in (self.scale, self.bias))
        return normalize(x.astype(jnp.float32), self.epsilon, scale, bias).astype(self.dtype)


# The next two are jitted to keep their names in a trace. An export has one operator for each.


@jax.jit
def normalize(x: Array, epsilon: Any, scale: Any, bias: Any) -> Array:
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = jnp.square(centred).mean(axis=-1, keepdims=True)
    scaled = centred * (jax.lax.rsqrt(variance + epsilon) * scale)
    return scaled if bias is None else scaled + bias


@jax.checkpoint
@jax.jit
def gelu(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """`jax.nn.gelu` defaults to tanh, and its exact form uses the slower erfc."""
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
    labels = jnp.broadcast_to(labels, logits.shape[:-1])
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels)
