"""Multi-head attention within blocks. All paths compute the same function."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from spanbert_jax.models.dropout import DropoutKeys, dropout, fork
from spanbert_jax.models.execution import Execution, multiply, similarities
from spanbert_jax.models.kernels import AllHeads, Segments, cudnn_attention, splash_attention

OneHead = Float[Array, "batch length head_size"]
ByToken = Float[Array, "batch length *heads head_size"]

# On a CPU, a longer row's queries take turns, so that their scores stay in the cache.
_QUERIES_AT_A_TIME, _LONGEST_WHOLE_ROW = 256, 1024


class Window(NamedTuple):
    """A token sees only those at most `reach` away, unless the layer `is_global`."""

    reach: int
    is_global: Bool[Array, ""]


def attend(
    query: AllHeads,
    key: AllHeads,
    value: AllHeads,
    segment_ids: Segments,
    dropout_rate: float,
    dropout_keys: DropoutKeys,
    execution: Execution,
    window: Window | None = None,
) -> AllHeads:
    if jax.export.is_symbolic_dim(query.shape[2]):  # An export must take any length.
        reach = window and jnp.where(window.is_global, jnp.iinfo(jnp.int32).max, window.reach)
        return plain_attention(query, key, value, _allowed(segment_ids, reach)[:, None])
    inputs, length = (query * query.shape[-1] ** -0.5, key, value), query.shape[2]
    keys = dropout_keys if dropout_rate else None
    uses_splash, uses_cudnn = (execution.attention.startswith(x) for x in ("splash", "cudnn"))
    if (uses_splash or uses_cudnn) and keys is not None:
        raise ValueError("Fused attention has no dropout. Use an XLA path.")

    def within(reach: Any, is_banded: bool, *inputs: AllHeads) -> AllHeads:
        if uses_splash:
            return splash_attention(inputs[0], inputs[1], inputs[2], segment_ids, reach, execution)
        if uses_cudnn:
            fused = functools.partial(cudnn_attention, execution=execution)
            q, k, v = (x.swapaxes(1, 2) for x in inputs)
            if is_banded:
                return _in_bands(fused, q, k, v, segment_ids, reach).swapaxes(1, 2)
            return fused(q, k, v, _allowed(segment_ids, reach)).swapaxes(1, 2)

        def attend_head(head: Array, query: OneHead, key: OneHead, value: OneHead) -> OneHead:
            weigh = functools.partial(
                _weigh, rate=dropout_rate, keys=fork(keys, head), execution=execution
            )
            if is_banded:
                return _in_bands(weigh, query, key, value, segment_ids, reach)
            is_long = execution.attention == "xla_by_head" and length > _LONGEST_WHOLE_ROW
            if is_long and keys is None:
                return _in_turns(weigh, query, key, value, segment_ids)
            return _at_once(weigh, query, key, value, segment_ids, reach)

        return _for_each_head(attend_head, inputs, execution)

    if window is None or length <= window.reach + 1:
        return within(None, False, *inputs)
    # In so short a row, bands would be no smaller.
    if length <= min(3 * window.reach, _LONGEST_WHOLE_ROW) and not uses_splash:
        return within(jnp.where(window.is_global, length, window.reach), False, *inputs)
    paths = functools.partial(within, None, False), functools.partial(within, window.reach, True)
    return jax.lax.cond(window.is_global, *paths, *inputs)


@jax.jit
def plain_attention(
    query: AllHeads, key: AllHeads, value: AllHeads, allowed: Bool[Array, "batch 1 length length"]
) -> AllHeads:
    """It is jitted to keep its name in a trace, as an export has one operator for it."""
    return jax.nn.softmax(query @ key.mT * query.shape[-1] ** -0.5, where=allowed) @ value


def _for_each_head(
    attend_head: Callable[..., OneHead], inputs: tuple[AllHeads, ...], execution: Execution
) -> AllHeads:
    heads = jnp.arange(inputs[0].shape[1])
    if execution.attention == "xla":
        return jax.vmap(attend_head, (0, 1, 1, 1), 1)(heads, *inputs)
    # One head at a time keeps the weights in a CPU's cache.
    by_head = (heads, *(x.swapaxes(0, 1) for x in inputs))
    return jax.lax.map(lambda each: attend_head(*each), by_head).swapaxes(0, 1)


def _weigh(
    query: Array,
    key: Array,
    value: Array,
    allowed: Array,
    rate: float,
    keys: DropoutKeys,
    execution: Execution,
) -> Array:
    scores = jnp.where(allowed, similarities(query, key, execution), jnp.finfo(jnp.float32).min)
    weights = dropout(jax.nn.softmax(scores), rate, keys)
    return multiply(weights.astype(value.dtype), value, execution)


def _allowed(segment_ids: Segments, reach: Any) -> Bool[Array, "batch length length"]:
    allowed = segment_ids[:, :, None] == segment_ids[:, None, :]
    positions = jnp.arange(segment_ids.shape[1])
    return allowed if reach is None else allowed & (abs(positions[:, None] - positions) <= reach)


# The weights dwarf all other activations, so each of these recomputes them in the backward pass.


def _at_once(
    weigh: Any, query: OneHead, key: OneHead, value: OneHead, segment_ids: Segments, reach: Any
) -> OneHead:
    @jax.checkpoint
    def run(query: Array, key: Array, value: Array) -> Array:
        return weigh(query, key, value, _allowed(segment_ids, reach))

    return run(query, key, value)


def _in_turns(
    weigh: Any, query: OneHead, key: OneHead, value: OneHead, segment_ids: Segments
) -> OneHead:
    @jax.checkpoint
    def run(turn: tuple[Array, Array]) -> Array:
        return weigh(turn[0], key, value, turn[1][:, :, None] == segment_ids[:, None, :])

    turns = tuple(_in_blocks(x, _QUERIES_AT_A_TIME).swapaxes(0, 1) for x in (query, segment_ids))
    return _joined(jax.lax.map(run, turns).swapaxes(0, 1), query.shape[1])


def _in_bands(
    weigh: Any, query: ByToken, key: ByToken, value: ByToken, segment_ids: Segments, reach: int
) -> ByToken:
    """Each block of `reach` queries meets the keys of its own block and the two beside it."""

    def with_neighbours(x: Array) -> Array:
        blocks = _in_blocks(x, reach)
        padded = jnp.pad(
            blocks, [(0, 0), (1, 1), *[(0, 0)] * (blocks.ndim - 2)], constant_values=-1
        )
        return jnp.concatenate([padded[:, :-2], blocks, padded[:, 2:]], axis=2)

    @jax.checkpoint
    def run(query: Array, key: Array, value: Array) -> Array:
        is_near = abs(np.arange(reach)[:, None] + reach - np.arange(3 * reach)) <= reach
        own, others = _in_blocks(segment_ids, reach), with_neighbours(segment_ids)
        allowed = is_near & (own[..., None] == others[..., None, :])
        return weigh(
            _in_blocks(query, reach), with_neighbours(key), with_neighbours(value), allowed
        )

    return _joined(run(query, key, value), query.shape[1])


def _in_blocks(x: Array, size: int) -> Array:
    """Splits the second axis. It is filled up with -1, which is no segment's id."""
    padding = [(0, 0), (0, -x.shape[1] % size), *[(0, 0)] * (x.ndim - 2)]
    return jnp.pad(x, padding, constant_values=-1).reshape(len(x), -1, size, *x.shape[2:])


def _joined(blocks: Array, length: int) -> ByToken:
    return blocks.reshape(len(blocks), -1, *blocks.shape[3:])[:, :length]
