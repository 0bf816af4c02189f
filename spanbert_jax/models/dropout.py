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
from jaxtyping import Array, Bool, Float, Int, UInt32

# None switches dropout off.
DropoutKeys = UInt32[Array, "batch 2"] | None
Bits = UInt32[Array, "..."]


def fork(keys: DropoutKeys, index: int | Int[Array, ""]) -> DropoutKeys:
    """Independent keys for the `index`th layer, head or site."""
    if keys is None:
        return None
    counters = 2 * jnp.asarray(index, jnp.uint32) + jnp.arange(2, dtype=jnp.uint32)
    bits = _hash(*_halves(keys, 1), counters)
    return bits ^ (bits >> 15)


def dropout(
    x: Float[Array, "batch *rest"], rate: float, keys: DropoutKeys
) -> Float[Array, "batch *rest"]:
    if keys is None or rate == 0:
        return x

    @jax.checkpoint
    def drop(x: Array, keys: Array) -> Array:
        counters = jax.lax.iota(jnp.uint32, math.prod(x.shape[1:])).reshape(x.shape[1:])
        keep = is_kept(*_halves(keys, counters.ndim), counters, rate)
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


def is_kept(first: Bits, second: Bits, counters: Bits, rate: float) -> Bool[Array, "..."]:
    """Takes the two halves of a key, and the places to decide on."""
    return _hash(first, second, counters) >= np.uint32(rate * 2**32)


def _halves(keys: UInt32[Array, "batch 2"], new_axes: int) -> tuple[Bits, Bits]:
    first, second = keys.T.reshape(2, -1, *[1] * new_axes)
    return first, second


def _hash(first: Bits, second: Bits, counters: Bits) -> Bits:
    """Two xorshift-multiply rounds, each after one half of the key. The high bits are the best."""
    bits = counters + first
    bits = (bits ^ (bits >> 16)) * np.uint32(0x21F0AAAD) ^ second
    return (bits ^ (bits >> 15)) * np.uint32(0x735A2D97)
