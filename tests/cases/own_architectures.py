"""A config file with a user's module for each part of an encoder that can be replaced."""

import jax.numpy as jnp
from flax import nnx

import spanbert_jax


@spanbert_jax.architecture
class PlainEncoder(nnx.Module):
    """Flax's own layers, in a Python loop."""

    def __init__(self, config, *, rngs, blocks: int = 1):
        width = config.hidden_size
        self.positions = nnx.Embed(config.max_positions, width, rngs=rngs)
        self.layers = nnx.List(
            nnx.MultiHeadAttention(config.num_heads, width, decode=False, rngs=rngs)
            for _ in range(blocks)
        )
        self.dropout = nnx.Dropout(0.1, rngs=rngs)
        self.norm = nnx.LayerNorm(width, rngs=rngs)

    def __call__(self, x, segment_ids, positions):
        x = self.dropout(x + 0.1 * self.positions(positions))
        mask = segment_ids[:, None, :, None] == segment_ids[:, None, None, :]
        for attention in self.layers:
            x = x + attention(x, mask=mask)
        return self.norm(x)


@spanbert_jax.architecture(base="modernbert", replaces="attention")
class SharedHeads(nnx.Module):
    """Attention whose queries, keys and values are the same."""

    def __init__(self, config, *, rngs, dtype):
        self.heads = config.num_heads
        self.projection = nnx.Linear(config.hidden_size, config.hidden_size, dtype=dtype, rngs=rngs)

    def __call__(self, x, attend, dropout):
        heads = dropout(self.projection(x), 0.1).reshape(*x.shape[:2], self.heads, -1)
        return attend(heads, heads, heads).reshape(x.shape)


@spanbert_jax.architecture(replaces="layer")
class SkipSecond(nnx.Module):
    def __init__(self, config, *, rngs):
        pass

    def __call__(self, x, original, layer_index):
        return jnp.where(layer_index == 1, x, original(x))


@spanbert_jax.architecture(replaces="layer")
class NumberedLayer(nnx.Module):
    def __init__(self, config, *, rngs):
        self.dense = nnx.Linear(config.hidden_size, config.hidden_size, rngs=rngs)
        self.dropout = nnx.Dropout(0.5, rngs=rngs)

    def __call__(self, x, layer_index):
        return self.dropout(self.dense(x)) + layer_index


def get_config(name="tiny"):
    return spanbert_jax.load_config(name)
