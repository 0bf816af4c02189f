"""Dropout whose random bits come from hashing a counter, with one key for each sequence.

A mask depends only on its sequence's key and on the position in the sequence, so neither sharding
nor gradient accumulation can change it. The hash costs two multiplications, which is cheap enough
to repeat in the backward pass.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int, UInt32

DropoutKeys = UInt32[Array, "batch 2"] | None  # None switches dropout off.


def fork(keys: DropoutKeys, index: int | Int[Array, ""]) -> DropoutKeys:
    """Derive independent dropout keys for the layer, head or dropout site with this index."""
    if keys is None:
        return None
    counters = 2 * jnp.asarray(index, jnp.uint32) + jnp.arange(2, dtype=jnp.uint32)
    bits = _hash(keys, counters)
    return bits ^ (bits >> 15)


def dropout(
    x: Float[Array, "batch *rest"], rate: float, keys: DropoutKeys
) -> Float[Array, "batch *rest"]:
    """Zero each element with probability `rate` and rescale the rest. Without keys, return `x`."""
    if keys is None or rate == 0:
        return x

    @jax.checkpoint
    def drop(x: Array, keys: Array) -> Array:
        """Apply dropout to `x`, with a mask that is hashed from each sequence's key."""
        counters = jax.lax.iota(jnp.uint32, math.prod(x.shape[1:])).reshape(x.shape[1:])
        keep = _hash(keys, counters) >= np.uint32(rate * 2**32)
        return jnp.where(keep, x.astype(jnp.float32) * (1 / (1 - rate)), 0).astype(x.dtype)

    return drop(x, keys)


def call_with_dropout(module: Any, keys: DropoutKeys, *arrays: Any, **named_arrays: Any) -> Any:
    """Call a module that may contain `nnx.Dropout`, or another layer that uses `nnx.Rngs`.

    If it does, each sequence goes through it separately, with random numbers that follow from that
    sequence's key. Without keys, the module is called in evaluation mode.
    """
    structure, random_state, *weights = nnx.split(module, nnx.RngKey, ...)
    if not random_state:
        return module(*arrays, **named_arrays)
    if keys is None:
        module = nnx.clone(module)
        module.eval()
        return module(*arrays, **named_arrays)

    def call_on_sequence(key: Array, *arguments: Any) -> Any:
        """Call the module on one sequence, with its random number streams seeded from `key`."""
        streams, tree = jax.tree.flatten(random_state)
        seeds = jax.random.split(jax.random.wrap_key_data(key, impl="threefry2x32"), len(streams))
        seeded = nnx.merge(structure, jax.tree.unflatten(tree, seeds), *weights, copy=True)
        positional, by_name = jax.tree.map(lambda array: array[None], arguments)
        return jax.tree.map(lambda array: array[0], seeded(*positional, **by_name))

    return jax.vmap(call_on_sequence)(keys, arrays, named_arrays)


def _hash(
    keys: UInt32[Array, "batch 2"], counters: UInt32[Array, "*rest"]
) -> UInt32[Array, "batch *rest"]:
    """Hash every counter with every key into 32 bits, of which the high ones are the most random.

    There are two xorshift-multiply rounds, and one half of the key is mixed in before each.
    """
    first_half, second_half = keys.T.reshape(2, -1, *[1] * counters.ndim)
    bits = counters + first_half
    bits = (bits ^ (bits >> 16)) * np.uint32(0x21F0AAAD) ^ second_half
    return (bits ^ (bits >> 15)) * np.uint32(0x735A2D97)
