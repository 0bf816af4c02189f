"""Multi-head attention within segments. All paths compute the same function."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from spanbert_jax.models.dropout import DropoutKeys, dropout, fork
from spanbert_jax.models.execution import Execution, multiply, similarities

AllHeads = Float[Array, "batch heads length head_size"]
OneHead = Float[Array, "batch length head_size"]
Segments = Int[Array, "batch length"]

SPLASH_LENGTH_MULTIPLE = 128


def attend(
    query: AllHeads,
    key: AllHeads,
    value: AllHeads,
    segment_ids: Segments,
    dropout_rate: float,
    dropout_keys: DropoutKeys,
    execution: Execution,
) -> AllHeads:
    query = query * query.shape[-1] ** -0.5
    if execution.attention in ("splash", "splash_interpreted"):
        if dropout_rate and dropout_keys is not None:
            raise ValueError("Splash attention has no dropout. Use an XLA path.")
        return _splash(query, key, value, segment_ids, execution)

    # The length x length weights dwarf all other activations, so they are recomputed, not kept.
    @jax.checkpoint
    def attend_head(head: Array, query: OneHead, key: OneHead, value: OneHead) -> OneHead:
        scores = similarities(query, key, execution)
        same_segment = segment_ids[:, :, None] == segment_ids[:, None, :]
        weights = jax.nn.softmax(jnp.where(same_segment, scores, jnp.finfo(jnp.float32).min))
        weights = dropout(weights, dropout_rate, fork(dropout_keys, head))
        return multiply(weights.astype(value.dtype), value, execution)

    heads = jnp.arange(query.shape[1])
    if execution.attention == "xla":
        return jax.vmap(attend_head, (0, 1, 1, 1), 1)(heads, query, key, value)
    # One head at a time keeps the weights in a CPU's cache.
    by_head = (heads, *(x.swapaxes(0, 1) for x in (query, key, value)))
    return jax.lax.map(lambda inputs: attend_head(*inputs), by_head).swapaxes(0, 1)


def _splash(
    query: AllHeads, key: AllHeads, value: AllHeads, segment_ids: Segments, execution: Execution
) -> AllHeads:
    # Pallas takes a second to import, which only a TPU run should pay.
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    _, num_heads, length, _ = query.shape
    block = math.gcd(length, 512)
    kernel = splash.make_splash_mha_single_device(
        splash.MultiHeadMask([splash.FullMask((length, length))] * num_heads),
        block_sizes=splash.BlockSizes(
            block_q=block,
            block_kv=block,
            block_q_dkv=block,
            block_kv_dkv=block,
            use_fused_bwd_kernel=True,
        ),
        interpret=execution.attention == "splash_interpreted",
    )

    @jax.vmap
    def attend_rows(query: Array, key: Array, value: Array, segment_ids: Array) -> Array:
        return kernel(query, key, value, segment_ids=splash.SegmentIds(segment_ids, segment_ids))

    if (sharding := execution.row_sharding) is None:
        return attend_rows(query, key, value, segment_ids)
    # XLA cannot partition a custom kernel, so each device is handed its own rows.
    return jax.shard_map(
        attend_rows,
        mesh=sharding.mesh,
        in_specs=sharding.spec,
        out_specs=sharding.spec,
        check_vma=False,
    )(query, key, value, segment_ids)
