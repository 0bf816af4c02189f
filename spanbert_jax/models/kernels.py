"""The accelerators' fused attention, which never writes the weights out. Neither has dropout."""

import functools
import math
from collections.abc import Callable
from typing import Any, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from spanbert_jax.models.dropout import DropoutKeys, fork
from spanbert_jax.models.encoder import positions_in_blocks
from spanbert_jax.models.execution import Execution

AllHeads = Float[Array, "batch heads length head_size"]
Segments = Int[Array, "batch length"]

SPLASH_LENGTH_MULTIPLE = 128


def splash_attention(
    query: AllHeads,
    key: AllHeads,
    value: AllHeads,
    segment_ids: Segments,
    reach: int | None,
    execution: Execution,
) -> AllHeads:
    # Pallas takes a second to import, which only a TPU run should pay.
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    _, num_heads, length, _ = query.shape
    shape, is_local = (length, length), reach is not None
    mask = splash.LocalMask(shape, (reach, reach), 0) if is_local else splash.FullMask(shape)
    block = math.gcd(length, 256 if is_local else 512)
    # The fused backward kernel writes a gradient for each pair of blocks, masked or not.
    backward: dict[str, Any] = (
        {"block_q_dq": block, "block_kv_dq": block} if is_local else {"use_fused_bwd_kernel": True}
    )
    kernel = splash.make_splash_mha_single_device(
        splash.MultiHeadMask([mask] * num_heads),
        block_sizes=splash.BlockSizes(
            block_q=block,
            block_kv=block,
            block_q_dkv=block,
            block_kv_dkv=block,
            **backward,
        ),
        interpret=execution.attention == "splash_interpreted",
    )

    @jax.vmap
    def attend_rows(query: Array, key: Array, value: Array, segment_ids: Array) -> Array:
        return kernel(query, key, value, segment_ids=splash.SegmentIds(segment_ids, segment_ids))

    return _on_each_device(attend_rows, execution)(query, key, value, segment_ids)


def cudnn_attention(
    query: Float[Array, "batch *blocks queries heads head_size"],
    key: Float[Array, "batch *blocks keys heads head_size"],
    value: Float[Array, "batch *blocks keys heads head_size"],
    allowed: Bool[Array, "batch *blocks queries keys"],
    execution: Execution,
) -> Float[Array, "batch *blocks queries heads head_size"]:
    """Packing and windows go in as a mask: cuDNN's own window looks only to the left."""
    kind: Literal["cudnn", "xla"] = "cudnn" if execution.attention == "cudnn" else "xla"

    def attend_rows(query: Array, key: Array, value: Array, allowed: Array) -> Array:
        q, k, v = (x.reshape(-1, *x.shape[-3:]) for x in (query, key, value))
        mask = allowed.reshape(-1, 1, *allowed.shape[-2:])
        attended = jax.nn.dot_product_attention(q, k, v, mask=mask, scale=1.0, implementation=kind)
        return attended.reshape(query.shape)

    return _on_each_device(attend_rows, execution)(query, key, value, allowed)


def gpu_attention(
    query: AllHeads,
    key: AllHeads,
    value: AllHeads,
    segment_ids: Segments,
    reach: int | Int[Array, ""],
    dropout_rate: float,
    dropout_keys: DropoutKeys,
    execution: Execution,
) -> AllHeads:
    from spanbert_jax.models import flash_attention as flash

    batch, heads, length, _ = query.shape
    before, after = positions_in_blocks(segment_ids), positions_in_blocks(segment_ids[:, ::-1])
    keys = jnp.zeros((batch, 2), jnp.uint32) if dropout_keys is None else dropout_keys
    mask = flash.Mask(
        starts=jnp.arange(length) - jnp.minimum(before, reach),
        ends=jnp.arange(length) + jnp.minimum(after[:, ::-1], reach) + 1,
        dropout_keys=jax.vmap(fork, (None, 0), 1)(keys, jnp.arange(heads)),
    )
    kernel = functools.partial(
        flash.flash_attention,
        dropout_rate=0.0 if dropout_keys is None else dropout_rate,
        interpret=execution.attention == "flash_interpreted",
        **TUNING,
    )
    inputs = (x.swapaxes(1, 2) for x in (query, key, value))
    return _on_each_device(kernel, execution)(*inputs, mask).swapaxes(1, 2)


TUNING = {}


def _on_each_device(kernel: Callable[..., Array], execution: Execution) -> Callable[..., Array]:
    """XLA cannot partition a custom kernel, so each device is handed its own rows."""
    if (sharding := execution.row_sharding) is None:
        return kernel
    rows = sharding.spec
    return jax.shard_map(kernel, mesh=sharding.mesh, in_specs=rows, out_specs=rows, check_vma=False)
