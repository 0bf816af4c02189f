"""The accelerators' fused attention, which never writes the weights out. Neither has dropout."""

import math
from collections.abc import Callable
from typing import Any, Literal

import jax
from jaxtyping import Array, Bool, Float, Int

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


def _on_each_device(kernel: Callable[..., Array], execution: Execution) -> Callable[..., Array]:
    """XLA cannot partition a custom kernel, so each device is handed its own rows."""
    if (sharding := execution.row_sharding) is None:
        return kernel
    rows = sharding.spec
    return jax.shard_map(kernel, mesh=sharding.mesh, in_specs=rows, out_specs=rows, check_vma=False)
