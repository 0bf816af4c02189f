"""Attention with dropout for a GPU, which stores its weights for the backward pass.

cuDNN's dropout cannot be given a key, so a run that used it could not resume exactly. Without a
fused kernel, the time goes into reading and writing matrices of scores. The gradient here makes
fewer such passes than the one that autodiff derives, and makes them in the precision of the inputs.
"""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from spanbert_jax.models.dropout import DropoutKeys, dropout
from spanbert_jax.models.gpu.gradients import similarities

Queries = Float[Array, "*batch queries head_size"]
Keys = Float[Array, "*batch keys head_size"]
Mask = Bool[Array, "*batch queries keys"]


@functools.partial(jax.custom_vjp, nondiff_argnums=(4,))
def stored_attention(
    query: Queries, key: Keys, value: Keys, mask: Mask, rate: float, dropout_keys: DropoutKeys
) -> Queries:
    """Compute one head's attention from scaled queries, with dropout at this `rate`."""
    return _forward(query, key, value, mask, rate, dropout_keys)[0]


def _forward(
    query: Queries, key: Keys, value: Keys, mask: Mask, rate: float, dropout_keys: DropoutKeys
) -> tuple[Queries, tuple[Array, ...]]:
    """Return attention's output, and the arrays that its gradient needs."""
    scores = similarities(query, key)
    weights = jax.nn.softmax(jnp.where(mask, scores, jnp.finfo(jnp.float32).min))
    # Without the barrier, XLA would keep the larger scores and compute the weights again.
    weights = jax.lax.optimization_barrier(weights.astype(value.dtype))
    kept_weights = dropout(weights, rate, dropout_keys)
    output = kept_weights @ value
    return output, (query, key, value, weights, kept_weights, output)


def _backward(_: float, stored: tuple[Array, ...], gradient: Queries) -> tuple[Array | None, ...]:
    """Return the gradients of the query, key and value. The mask and dropout keys have none."""
    query, key, value, weights, kept_weights, output = stored
    # The gradient of a softmax subtracts a weighted mean over each row. As in FlashAttention, that
    # mean is computed from the output, which is far smaller than the weights.
    row_means = (gradient.astype(jnp.float32) * output).sum(axis=-1, keepdims=True)
    weights_gradient = (gradient @ value.mT).astype(jnp.float32)
    scores_gradient = (kept_weights * weights_gradient - weights * row_means).astype(query.dtype)
    return scores_gradient @ key, scores_gradient.mT @ query, kept_weights.mT @ gradient, None, None


stored_attention.defvjp(_forward, _backward)
