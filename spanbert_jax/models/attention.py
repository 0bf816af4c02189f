"""Multi-head attention within each segment of a packed sequence.

There are several implementations, for different devices and lengths. All compute the same function.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from spanbert_jax.models.dropout import DropoutKeys, dropout, fork
from spanbert_jax.models.execution import Execution, multiply, similarities
from spanbert_jax.models.gpu.stored_attention import stored_attention
from spanbert_jax.models.kernels import AllHeads, Segments, cudnn_attention, splash_attention

OneHead = Float[Array, "batch length head_size"]
ByToken = Float[Array, "batch length *heads head_size"]
# Takes the queries, keys, values and a boolean mask, and returns the attention's output.
Kernel = Callable[..., Array]

# On a CPU, the queries of a longer sequence are split into chunks, so that their scores stay in
# the processor's cache.
_MAX_UNCHUNKED_LENGTH = 1024
_QUERIES_PER_CHUNK = 256
# On an H100, local attention was no faster with larger blocks than these.
_CUDNN_QUERIES_PER_BLOCK = 128


class Window(NamedTuple):
    """Limits a token's attention to those at most `reach` away, unless the layer `is_global`."""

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
    """Compute scaled dot-product attention, in which a token sees only its own segment.

    Args:
        query: The queries of all heads, not yet scaled.
        key: The keys.
        value: The values.
        segment_ids: Tokens attend to each other only if they have the same id.
        dropout_rate: The dropout rate of the attention weights.
        dropout_keys: Each sequence's random key, or None for no dropout.
        execution: Chooses the implementation.
        window: The limit of local attention, if the architecture has it.

    Returns:
        The weighted sum of the values, for each head and token.
    """
    length = query.shape[2]
    if jax.export.is_symbolic_dim(length):  # An ONNX export must accept any length.
        reach = window and jnp.where(window.is_global, jnp.iinfo(jnp.int32).max, window.reach)
        return plain_attention(query, key, value, _attention_mask(segment_ids, reach)[:, None])
    inputs = query * query.shape[-1] ** -0.5, key, value
    if not dropout_rate:
        dropout_keys = None
    uses_splash = execution.attention.startswith("splash")
    uses_cudnn = execution.attention.startswith("cudnn")
    if (uses_splash or uses_cudnn) and dropout_keys is not None:
        raise ValueError(
            f"The fused attention kernel {execution.attention!r} has no dropout. Set "
            "model.attention_dropout=0, or use Execution(attention='xla')."
        )

    def attend_within(reach: Any, is_banded: bool, *inputs: AllHeads) -> AllHeads:
        """Compute attention from scaled queries, keys and values with the configured kernel.

        A token sees at most `reach` tokens to either side, or its whole text if that is None. With
        `is_banded`, only blocks of scores near the diagonal are computed.
        """
        if uses_splash:
            return splash_attention(inputs[0], inputs[1], inputs[2], segment_ids, reach, execution)
        if uses_cudnn:
            fused = functools.partial(cudnn_attention, execution=execution)
            q, k, v = (array.swapaxes(1, 2) for array in inputs)
            if is_banded:
                block = max(reach, _CUDNN_QUERIES_PER_BLOCK)
                return _attend_in_bands(fused, reach, block, q, k, v, segment_ids).swapaxes(1, 2)
            return fused(q, k, v, _attention_mask(segment_ids, reach)).swapaxes(1, 2)

        def attend_head(head: Array, query: OneHead, key: OneHead, value: OneHead) -> OneHead:
            """Compute the attention of one head, whose index `head` selects its dropout mask."""
            keys = fork(dropout_keys, head)
            if execution.attention == "xla_stored":
                mask = _attention_mask(segment_ids, reach)
                return stored_attention(query, key, value, mask, dropout_rate, keys)
            kernel = functools.partial(
                _xla_kernel, dropout_rate=dropout_rate, dropout_keys=keys, execution=execution
            )
            if is_banded:
                in_bands = functools.partial(_attend_in_bands, kernel, reach, reach)
                return jax.checkpoint(in_bands)(query, key, value, segment_ids)
            is_long = execution.attention == "xla_by_head" and length > _MAX_UNCHUNKED_LENGTH
            if is_long and dropout_keys is None:
                return _attend_in_chunks(kernel, query, key, value, segment_ids)
            return _attend_at_once(kernel, query, key, value, segment_ids, reach)

        return _map_over_heads(attend_head, inputs, execution)

    if window is None or length <= window.reach + 1:
        return attend_within(None, False, *inputs)
    # In a sequence this short, bands would be no smaller than the whole matrix of scores.
    is_short = length <= min(3 * window.reach, _MAX_UNCHUNKED_LENGTH) and not uses_splash
    if is_short or execution.attention == "xla_stored":
        return attend_within(jnp.where(window.is_global, length, window.reach), False, *inputs)
    attend_globally = functools.partial(attend_within, None, False)
    attend_locally = functools.partial(attend_within, window.reach, True)
    return jax.lax.cond(window.is_global, attend_globally, attend_locally, *inputs)


@jax.jit
def plain_attention(
    query: AllHeads, key: AllHeads, value: AllHeads, mask: Bool[Array, "batch 1 length length"]
) -> AllHeads:
    """Compute attention by its textbook formula, between the pairs of tokens that `mask` allows.

    It is jitted to keep its name in a trace, so that an ONNX export can use one operator for it.
    """
    return jax.nn.softmax(query @ key.mT * query.shape[-1] ** -0.5, where=mask) @ value


def _map_over_heads(
    attend_head: Callable[..., OneHead], inputs: tuple[AllHeads, ...], execution: Execution
) -> AllHeads:
    """Call `attend_head(index, query, key, value)` for each head, and stack the results."""
    heads = jnp.arange(inputs[0].shape[1])
    if execution.attention != "xla_by_head":
        return jax.vmap(attend_head, (0, 1, 1, 1), 1)(heads, *inputs)
    # Taking one head at a time keeps the attention weights in a CPU's cache.
    by_head = (heads, *(array.swapaxes(0, 1) for array in inputs))
    return jax.lax.map(lambda arguments: attend_head(*arguments), by_head).swapaxes(0, 1)


def _xla_kernel(
    query: Array,
    key: Array,
    value: Array,
    mask: Array,
    dropout_rate: float,
    dropout_keys: DropoutKeys,
    execution: Execution,
) -> Array:
    """Compute one head's attention from scaled queries, with ordinary JAX operations."""
    scores = jnp.where(mask, similarities(query, key, execution), jnp.finfo(jnp.float32).min)
    weights = dropout(jax.nn.softmax(scores), dropout_rate, dropout_keys)
    return multiply(weights.astype(value.dtype), value, execution)


def _attention_mask(segment_ids: Segments, reach: Any) -> Bool[Array, "batch length length"]:
    """Return which pairs of tokens may attend to each other: those with the same segment id.

    Unless `reach` is None, they must also be at most that many positions apart.
    """
    mask = segment_ids[:, :, None] == segment_ids[:, None, :]
    positions = jnp.arange(segment_ids.shape[1])
    return mask if reach is None else mask & (abs(positions[:, None] - positions) <= reach)


# The attention weights are far larger than all other activations. So they are recomputed in the
# backward pass instead of being stored. A fused kernel does that by itself. The one exception is
# `stored_attention`, which spends memory to save time on a GPU.


def _attend_at_once(
    kernel: Kernel, query: OneHead, key: OneHead, value: OneHead, segment_ids: Segments, reach: Any
) -> OneHead:
    """Compute one head's attention with the whole matrix of scores in memory.

    `kernel` computes attention from queries, keys, values and a mask. Tokens attend to each other
    only if they have the same segment id and, unless `reach` is None, are at most that far apart.
    """

    @jax.checkpoint
    def run(query: Array, key: Array, value: Array) -> Array:
        """Build the mask and compute attention. Both are recomputed in the backward pass."""
        return kernel(query, key, value, _attention_mask(segment_ids, reach))

    return run(query, key, value)


def _attend_in_chunks(
    kernel: Kernel, query: OneHead, key: OneHead, value: OneHead, segment_ids: Segments
) -> OneHead:
    """Compute one head's global attention for one chunk of queries at a time."""

    @jax.checkpoint
    def run(chunk: tuple[Array, Array]) -> Array:
        """Compute attention over all keys for one chunk of queries and their segment ids."""
        queries, query_segments = chunk
        return kernel(queries, key, value, query_segments[:, :, None] == segment_ids[:, None, :])

    chunks = tuple(
        _split_blocks(array, _QUERIES_PER_CHUNK).swapaxes(0, 1) for array in (query, segment_ids)
    )
    return _join_blocks(jax.lax.map(run, chunks).swapaxes(0, 1), query.shape[1])


def _attend_in_bands(
    kernel: Kernel,
    reach: int,
    block: int,
    query: ByToken,
    key: ByToken,
    value: ByToken,
    segment_ids: Segments,
) -> ByToken:
    """Compute local attention in memory that grows linearly with the length.

    Each `block` of queries is scored against the keys of that block, and the `reach` keys on either
    side of it. A block must be at least as long as `reach`.
    """

    def with_margins(array: Array) -> Array:
        """Split the token axis into blocks, and extend each by `reach` tokens at both ends."""
        blocks = _split_blocks(array, block)
        padded = jnp.pad(
            blocks, [(0, 0), (1, 1), *[(0, 0)] * (blocks.ndim - 2)], constant_values=-1
        )
        return jnp.concatenate([padded[:, :-2, -reach:], blocks, padded[:, 2:, :reach]], axis=2)

    is_near = abs(np.arange(block)[:, None] + reach - np.arange(block + 2 * reach)) <= reach
    query_segments, key_segments = _split_blocks(segment_ids, block), with_margins(segment_ids)
    mask = is_near & (query_segments[..., None] == key_segments[..., None, :])
    attended = kernel(_split_blocks(query, block), with_margins(key), with_margins(value), mask)
    return _join_blocks(attended, query.shape[1])


def _split_blocks(array: Array, size: int) -> Array:
    """Split the second axis into blocks of `size`, padding it with -1, which no segment id is."""
    padding = [(0, 0), (0, -array.shape[1] % size), *[(0, 0)] * (array.ndim - 2)]
    padded = jnp.pad(array, padding, constant_values=-1)
    return padded.reshape(len(array), -1, size, *array.shape[2:])


def _join_blocks(blocks: Array, length: int) -> ByToken:
    """Merge `[batch, blocks, size, ...]` into `[batch, length, ...]`, dropping the padding."""
    return blocks.reshape(len(blocks), -1, *blocks.shape[3:])[:, :length]
