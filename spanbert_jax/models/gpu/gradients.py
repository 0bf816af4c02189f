"""Gradients of common layers, written out so that a GPU reads and writes less memory.

Each function computes the same as the plain one that it stands in for. Autodiff would store more
arrays for the backward pass, and more of them in float32.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Vectors = Float[Array, "*batch size"]
Activation = Callable[[Array], Array]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def normalize(epsilon: float, x: Vectors, scale: Float[Array, " size"]) -> Vectors:
    """Apply layer normalisation without a bias to the last axis. The result is in float32."""
    return _normalize_forward(epsilon, x, scale)[0]


def _normalize_forward(epsilon: float, x: Vectors, scale: Array) -> tuple[Vectors, Any]:
    """Return the normalised vectors, and the inputs and statistics that the gradient needs."""
    wide = x.astype(jnp.float32)
    mean = wide.mean(axis=-1, keepdims=True)
    inverse_deviation = jax.lax.rsqrt(jnp.square(wide - mean).mean(-1, keepdims=True) + epsilon)
    return (wide - mean) * inverse_deviation * scale, (x, mean, inverse_deviation, scale)


def _normalize_backward(_: float, stored: Any, gradient: Vectors) -> tuple[Vectors, Array]:
    """Return the gradients of the vectors and of the scale."""
    # Without the barrier, XLA would store the forward pass's results instead of computing them.
    x, mean, inverse_deviation, scale = jax.lax.optimization_barrier(stored)
    normalized, scaled = (x.astype(jnp.float32) - mean) * inverse_deviation, gradient * scale
    along_x = normalized * (scaled * normalized).mean(axis=-1, keepdims=True)
    x_gradient = inverse_deviation * (scaled - scaled.mean(axis=-1, keepdims=True) - along_x)
    return x_gradient.astype(x.dtype), (gradient * normalized).sum(tuple(range(x.ndim - 1)))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def gate(activation: Activation, x: Vectors) -> Float[Array, "*batch half"]:
    """Apply a gated MLP's gate: the activation of a vector's first half, times its second half."""
    gates, values = jnp.split(x.astype(jnp.float32), 2, axis=-1)
    return (activation(gates) * values).astype(x.dtype)


def _gate_backward(activation: Activation, x: Vectors, gradient: Array) -> tuple[Vectors]:
    """Return the gradient of `gate`'s input, with both halves computed in one pass over memory."""
    halves = x.reshape(*x.shape[:-1], 2, -1).astype(jnp.float32)
    gates, values = jnp.split(halves, 2, axis=-2)
    activated, slope_times_values = jax.jvp(activation, (gates,), (values,))
    derivatives = jnp.where(jnp.arange(2)[:, None] == 0, slope_times_values, activated)
    return ((derivatives * gradient[..., None, :]).astype(x.dtype).reshape(x.shape),)


@jax.custom_vjp
def similarities(
    left: Float[Array, "*batch rows inner"], right: Float[Array, "*batch columns inner"]
) -> Float[Array, "*batch rows columns"]:
    """Return the dot product of each row of `left` with each row of `right`, in float32."""
    return jnp.einsum("...ri,...ci->...rc", left, right, preferred_element_type=jnp.float32)


def _similarities_backward(operands: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    """Return the gradients of both operands, from products in their own precision.

    A TPU rounds the float32 gradient by itself, but a GPU would widen the operands instead.
    """
    left, right = operands
    rounded = gradient.astype(jnp.result_type(left, right))
    return (rounded @ right).astype(left.dtype), (rounded.mT @ left).astype(right.dtype)


normalize.defvjp(_normalize_forward, _normalize_backward)
gate.defvjp(lambda activation, x: (gate(activation, x), x), _gate_backward)
similarities.defvjp(lambda *operands: (similarities(*operands), operands), _similarities_backward)
