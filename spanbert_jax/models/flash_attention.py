"""FlashAttention-2 (Dao, 2023) for GPUs, as Pallas kernels, with packing, windows and dropout.

In a packed row, the keys that a token sees are one interval. So the mask is two numbers for each
token, and a kernel visits only the tiles that those intervals touch. Seeing is mutual, so the
same interval also holds the queries that see the token.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import pallas as pl
from jax.experimental.pallas import triton
from jaxtyping import Array, Float, Int, UInt32

from spanbert_jax.models.dropout import is_kept
from spanbert_jax.models.encoder import keep

ByToken = Float[Array, "batch length heads head_size"]
Ref = Any

_HIDDEN = -1e30
_SMALLEST_HEAD = 16  # Triton multiplies no smaller matrices.


class Mask(NamedTuple):
    starts: Int[Array, "batch length"]
    ends: Int[Array, "batch length"]  # Exclusive.
    dropout_keys: UInt32[Array, "batch heads 2"]


class Options(NamedTuple):
    scale: float
    dropout_rate: float
    length: int  # Before padding, since dropout numbers the pairs by it.
    interpret: bool
    tile: int = 64
    inner: int = 64
    warps: int = 4
    stages: int = 2


def flash_attention(
    query: ByToken,
    key: ByToken,
    value: ByToken,
    mask: Mask,
    dropout_rate: float,
    interpret: bool,
    **tuning: int,
) -> ByToken:
    _, length, _, head_size = query.shape
    options = Options(head_size**-0.5, dropout_rate, length, interpret, **tuning)
    spare = -length % max(options.tile, options.inner)
    width = max(pl.next_power_of_2(head_size), _SMALLEST_HEAD)
    padding = [(0, 0), (0, spare), (0, 0), (0, width - head_size)]
    # Each token of the padding sees itself alone.
    own = jnp.broadcast_to(jnp.arange(length, length + spare), (len(query), spare))
    mask = mask._replace(
        starts=jnp.concatenate([mask.starts, own], 1), ends=jnp.concatenate([mask.ends, own + 1], 1)
    )
    inputs = (jnp.pad(x, padding) for x in (query, key, value))
    return _attend(*inputs, mask, options)[:, :length, :, :head_size]


@functools.partial(jax.custom_vjp, nondiff_argnums=(4,))
def _attend(query: Array, key: Array, value: Array, mask: Mask, options: Options) -> Array:
    return _forward(query, key, value, mask, options)[0]


def _forward(
    query: Array, key: Array, value: Array, mask: Mask, options: Options
) -> tuple[Array, Any]:
    shapes = query, _for_each_head(query)
    output, log_sums = map(
        keep, _launch(_output_kernel, mask, options, [query], [key, value], shapes)
    )
    return output, (query, key, value, mask, output, log_sums)


def _backward(options: Options, saved: Any, gradient: Array) -> tuple[Array, Array, Array, None]:
    """Two kernels each own what they write, so no sum depends on the order of the threads."""
    query, key, value, mask, output, log_sums = saved
    own, shapes = [query, gradient, log_sums, output], (query, log_sums)
    of_query, means = _launch(_query_gradient_kernel, mask, options, own, [key, value], shapes)
    others = [query, gradient, log_sums, means]
    of_key, of_value = _launch(
        _key_gradient_kernel, mask, options, [key, value], others, (key, value)
    )
    return of_query, of_key, of_value, None


_attend.defvjp(_forward, _backward)


def _for_each_head(x: Array) -> jax.ShapeDtypeStruct:
    batch, length, heads, _ = x.shape
    return jax.ShapeDtypeStruct((batch, heads, length), jnp.float32)


def _launch(
    kernel: Callable[..., None],
    mask: Mask,
    options: Options,
    tiled: list[Array],
    whole: list[Array],
    outputs: tuple[Any, ...],
) -> list[Array]:
    """Runs the kernel for each tile of each head, with that tile of `tiled` and of `outputs`."""
    (batch, length, heads, width), size = tiled[0].shape, options.tile

    def part(x: Any, is_tiled: bool = True) -> pl.BlockSpec:
        count = size if is_tiled else length
        if x.ndim == 3:
            return pl.BlockSpec((None, None, count), lambda t, h, b: (b, h, t * is_tiled))
        return pl.BlockSpec((None, count, None, width), lambda t, h, b: (b, t * is_tiled, h, 0))

    interval = pl.BlockSpec((None, size), lambda t, h, b: (b, t))
    keys = pl.BlockSpec((None, None, 2), lambda t, h, b: (b, h, 0))
    return pl.pallas_call(
        lambda *refs: kernel(_Tile(*refs[:3], options), *refs[3:]),
        [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in outputs],
        grid=(length // size, heads, batch),
        in_specs=[interval, interval, keys, *map(part, tiled), *(part(x, False) for x in whole)],
        out_specs=list(map(part, outputs)),
        compiler_params=triton.CompilerParams(num_warps=options.warps, num_stages=options.stages),
        interpret=options.interpret,
        name=kernel.__name__.strip("_"),
    )(*mask, *tiled, *whole)


class _Tile:
    """The tokens that one run of a kernel owns. They are the rows of all its matrices."""

    def __init__(self, starts: Ref, ends: Ref, dropout_keys: Ref, options: Options) -> None:
        self.options, self.starts, self.ends = options, starts[...], ends[...]
        self.dropout_keys = dropout_keys[0], dropout_keys[1]
        self.positions = pl.program_id(0) * options.tile + jnp.arange(options.tile)

    def visit(self, add: Callable[[Any, Any], Any], sums: Any) -> Any:
        """Calls `add` with the sums and the slice of each tile that one of the tokens sees."""
        size = self.options.inner
        first, last = (jax.lax.div(x, size) for x in (self.starts.min(), self.ends.max() - 1))
        return jax.lax.fori_loop(first, last + 1, lambda i, x: add(x, pl.ds(i * size, size)), sums)

    def scores(self, own: Array, others: Array, at: Any) -> Array:
        """In base 2, whose exponential is one instruction."""
        columns = (at.start + jnp.arange(at.size))[None]
        is_seen = (columns >= self.starts[:, None]) & (columns < self.ends[:, None])
        scale = self.options.scale * math.log2(math.e)
        return jnp.where(is_seen, _product(own, others.T) * scale, _HIDDEN)

    def dropout(self, x: Array, at: Any, owns_queries: bool = True) -> Array:
        if not (rate := self.options.dropout_rate):
            return x
        pair = self.positions[:, None], (at.start + jnp.arange(at.size))[None]
        queries, keys = pair if owns_queries else pair[::-1]
        counters = (queries * self.options.length + keys).astype(np.uint32)
        return jnp.where(is_kept(*self.dropout_keys, counters, rate), x * (1 / (1 - rate)), 0)


def _output_kernel(
    tile: _Tile, query_ref: Ref, keys: Ref, values: Ref, output: Ref, log_sums: Ref
) -> None:
    query = query_ref[...]

    def add(sums: tuple[Array, ...], at: Any) -> tuple[Array, ...]:
        attended, total, highest = sums
        scores = tile.scores(query, keys[at, :], at)
        new_highest = jnp.maximum(highest, scores.max(axis=1))
        weights, shrink = jnp.exp2(scores - new_highest[:, None]), jnp.exp2(highest - new_highest)
        attended = attended * shrink[:, None] + _product(tile.dropout(weights, at), values[at, :])
        return attended, total * shrink + weights.sum(axis=1), new_highest

    nothing = jnp.zeros(len(query))
    attended, total, highest = tile.visit(add, (jnp.zeros(query.shape), nothing, nothing + _HIDDEN))
    output[...] = (attended / total[:, None]).astype(output.dtype)
    log_sums[...] = highest + jnp.log2(total)


def _query_gradient_kernel(tile: _Tile, *refs: Ref) -> None:
    query, gradient, log_sums, output = (ref[...] for ref in refs[:4])
    keys, values, result, means_ref = refs[4:]
    # The softmax's gradient subtracts the weighted mean of the weights' gradients, which is this.
    means = means_ref[...] = (gradient.astype(jnp.float32) * output).sum(axis=1)

    def add(total: Array, at: Any) -> Array:
        key = keys[at, :]
        weights = jnp.exp2(tile.scores(query, key, at) - log_sums[:, None])
        of_weights = tile.dropout(_product(gradient, values[at, :].T), at)
        return total + _product(weights * (of_weights - means[:, None]), key)

    total = tile.visit(add, jnp.zeros(query.shape))
    result[...] = (total * tile.options.scale).astype(result.dtype)


def _key_gradient_kernel(tile: _Tile, *refs: Ref) -> None:
    key, value = (ref[...] for ref in refs[:2])
    queries, gradients, log_sums, means, key_result, value_result = refs[2:]

    def add(totals: tuple[Array, Array], at: Any) -> tuple[Array, Array]:
        query, gradient = queries[at, :], gradients[at, :]
        weights = jnp.exp2(tile.scores(key, query, at) - log_sums[at][None])
        of_weights = tile.dropout(_product(value, gradient.T), at, owns_queries=False)
        return (
            totals[0] + _product(weights * (of_weights - means[at][None]), query),
            totals[1] + _product(tile.dropout(weights, at, owns_queries=False), gradient),
        )

    of_key, of_value = tile.visit(add, (jnp.zeros(key.shape), jnp.zeros(key.shape)))
    key_result[...] = (of_key * tile.options.scale).astype(key_result.dtype)
    value_result[...] = of_value.astype(value_result.dtype)


def _product(left: Array, right: Array) -> Array:
    return jnp.dot(left.astype(right.dtype), right, preferred_element_type=jnp.float32)
