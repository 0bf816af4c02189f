"""Classifies a pair from the vectors at its two entities, and between them.

A sentence comes once for each of its pairs, with only the markers moved. A head on [CLS] must first
learn to attend to those new tokens, and until then can do no better than to answer "no relation".
"""

from collections.abc import Mapping

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from spanbert_jax.models.encoder import Hidden, Ids
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.layers import dense, gelu

_SHORTEST_INPUT = 4  # [CLS], two placeholders and [SEP].


class PairHead(nnx.Module):
    def __init__(self, size: int, labels: int, markers: Mapping[str, int], rngs: nnx.Rngs) -> None:
        self.roles = nnx.static(
            tuple(
                tuple(x for name, x in markers.items() if name.lstrip("[/").startswith(role))
                for role in ("SUBJ", "OBJ")
            )
        )
        self.hidden = dense(5 * size, size, Execution(), rngs)
        self.output = dense(size, labels, Execution(), rngs)

    def __call__(
        self, vectors: Hidden, tokens: Ids, segment_ids: Ids
    ) -> Float[Array, "batch length labels"]:
        """Every token gets the logits of its input."""
        index = jnp.arange(length := tokens.shape[1])
        in_input = segment_ids[:, None] == jnp.arange(1 + length // _SHORTEST_INPUT)[:, None]
        regions, firsts, lasts = [], [], []
        for ids in self.roles:
            is_marker = in_input & jnp.isin(tokens, jnp.array(ids))[:, None]
            firsts.append(jnp.where(is_marker, index, length).min(axis=-1, keepdims=True))
            lasts.append(jnp.where(is_marker, index, -1).max(axis=-1, keepdims=True))
            regions += [index == firsts[-1], (firsts[-1] <= index) & (index <= lasts[-1])]
        regions.append((jnp.minimum(*lasts) < index) & (index < jnp.maximum(*firsts)))
        weights = (jnp.stack(regions, axis=2) & in_input[:, :, None]).astype(jnp.float32)
        weights /= jnp.maximum(weights.sum(axis=-1, keepdims=True), 1)
        pooled = jnp.einsum("birl,blh->birh", weights, vectors.astype(jnp.float32))
        logits = self.output(gelu(self.hidden(pooled.reshape(*pooled.shape[:2], -1))))
        return jnp.take_along_axis(logits, segment_ids[..., None], axis=1)
