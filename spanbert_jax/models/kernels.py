"""Fused attention kernels for TPUs and GPUs.

They never write the attention weights to memory, and they do not support dropout.
"""

import math
from collections.abc import Callable
from typing import Any, Literal

import jax
from jaxtyping import Array, Bool, Float, Int

from spanbert_jax.models.execution import Execution
from spanbert_jax.models.gpu.cudnn_determinism import deterministic_scale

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
    """Compute attention from scaled queries with Pallas's splash kernel for TPUs.

    A token attends only within its segment and, unless `reach` is None, at most that far.
    """
    # Pallas takes a second to import, so only a run on a TPU imports it.
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    _, num_heads, length, _ = query.shape
    shape = (length, length)
    is_local = reach is not None
    mask = splash.LocalMask(shape, (reach, reach), 0) if is_local else splash.FullMask(shape)
    block = math.gcd(length, 256 if is_local else 512)
    # The fused backward kernel writes a gradient for every pair of blocks, even a masked one. That
    # would waste most of the work in a local layer.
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
    def attend_sequences(query: Array, key: Array, value: Array, segment_ids: Array) -> Array:
        """Run the TPU's splash attention kernel on each sequence, within each packed text."""
        return kernel(query, key, value, segment_ids=splash.SegmentIds(segment_ids, segment_ids))

    return _on_each_device(attend_sequences, execution)(query, key, value, segment_ids)


def cudnn_attention(
    query: Float[Array, "batch *blocks queries heads head_size"],
    key: Float[Array, "batch *blocks keys heads head_size"],
    value: Float[Array, "batch *blocks keys heads head_size"],
    allowed: Bool[Array, "batch *blocks queries keys"],
    execution: Execution,
) -> Float[Array, "batch *blocks queries heads head_size"]:
    """Compute attention from scaled queries with cuDNN, between the tokens that `allowed` marks.

    Segments and local windows are both passed as this mask, since cuDNN's own window looks only to
    the left.
    """
    backend: Literal["cudnn", "xla"] = "cudnn" if execution.attention == "cudnn" else "xla"
    scale = deterministic_scale() if backend == "cudnn" and execution.is_deterministic else 1.0

    def attend_sequences(query: Array, key: Array, value: Array, allowed: Array) -> Array:
        """Run fused attention on one device's sequences, between the tokens `allowed` marks."""
        q, k, v = (array.reshape(-1, *array.shape[-3:]) for array in (query, key, value))
        mask = allowed.reshape(-1, 1, *allowed.shape[-2:])
        attended = jax.nn.dot_product_attention(
            q, k, v, mask=mask, scale=scale, implementation=backend
        )
        return attended.reshape(query.shape)

    return _on_each_device(attend_sequences, execution)(query, key, value, allowed)


def _on_each_device(kernel: Callable[..., Array], execution: Execution) -> Callable[..., Array]:
    """Wrap a kernel so that each device runs it on its own sequences, as XLA cannot split it."""
    if (sharding := execution.batch_sharding) is None:
        return kernel
    spec = sharding.spec
    return jax.shard_map(kernel, mesh=sharding.mesh, in_specs=spec, out_specs=spec, check_vma=False)
