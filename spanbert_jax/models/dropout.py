"""Dropout from a counter hash, with one key per row.

A mask depends only on its row's key and the place in the row, so sharding and accumulation cannot
change it. The hash is two multiplications, cheap enough to redo in the backward pass.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, UInt32

# None switches dropout off.
DropoutKeys = UInt32[Array, "batch 2"] | None


def fork(keys: DropoutKeys, index: int | Int[Array, ""]) -> DropoutKeys:
    """Independent keys for the `index`th layer, head or site."""
    if keys is None:
        return None
    counters = 2 * jnp.asarray(index, jnp.uint32) + jnp.arange(2, dtype=jnp.uint32)
    bits = _hash(keys, counters)
    return bits ^ (bits >> 15)


def dropout(
    x: Float[Array, "batch *rest"], rate: float, keys: DropoutKeys
) -> Float[Array, "batch *rest"]:
    if keys is None or rate == 0:
        return x

    @jax.checkpoint
    def drop(x: Array, keys: Array) -> Array:
        counters = jax.lax.iota(jnp.uint32, math.prod(x.shape[1:])).reshape(x.shape[1:])
        keep = _hash(keys, counters) >= np.uint32(rate * 2**32)
        return jnp.where(keep, x.astype(jnp.float32) * (1 / (1 - rate)), 0).astype(x.dtype)

    return drop(x, keys)


def call_with_dropout(module: Any, keys: DropoutKeys, *arrays: Any, **named: Any) -> Any:
    """Calls a module that may hold `nnx.Dropout` or another user of `nnx.Rngs`.

    Each row then goes through it alone, with random numbers that follow from that row's key.
    """
    structure, random, *weights = nnx.split(module, nnx.RngKey, ...)
    if not random:
        return module(*arrays, **named)
    if keys is None:
        module = nnx.clone(module)
        module.eval()
        return module(*arrays, **named)

    def on_row(key: Array, *row: Any) -> Any:
        streams, tree = jax.tree.flatten(random)
        fresh = jax.random.split(jax.random.wrap_key_data(key, impl="threefry2x32"), len(streams))
        seeded = nnx.merge(structure, jax.tree.unflatten(tree, fresh), *weights, copy=True)
        positional, by_name = jax.tree.map(lambda x: x[None], row)
        return jax.tree.map(lambda x: x[0], seeded(*positional, **by_name))

    return jax.vmap(on_row)(keys, arrays, named)


def _hash(
    keys: UInt32[Array, "batch 2"], counters: UInt32[Array, "*rest"]
) -> UInt32[Array, "batch *rest"]:
    """Two xorshift-multiply rounds, each after one half of the key. The high bits are the best."""
    first, second = keys.T.reshape(2, -1, *[1] * counters.ndim)
    bits = counters + first
    bits = (bits ^ (bits >> 16)) * np.uint32(0x21F0AAAD) ^ second
    return (bits ^ (bits >> 15)) * np.uint32(0x735A2D97)
