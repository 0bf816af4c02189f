"""ModernBERT's encoder: pre-norm layers with rotary position embeddings and a gated MLP.

Most of its layers attend only to nearby tokens.
"""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from spanbert_jax.config.architectures import ModernBertConfig
from spanbert_jax.config.schema import ModelConfig
from spanbert_jax.models.architecture import architecture_of
from spanbert_jax.models.attention import Window, attend
from spanbert_jax.models.dropout import DropoutKeys, dropout, fork
from spanbert_jax.models.encoder import (
    BaseEncoder,
    BaseLayer,
    Hidden,
    Ids,
    positions_in_segments,
    save_for_backward,
    stack_layers,
)
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.gpu import gradients
from spanbert_jax.models.kernels import AllHeads
from spanbert_jax.models.layers import ACTIVATIONS, dense, layer_norm
from spanbert_jax.runtime.errors import UserError

Rotations = Float[Array, "2 batch 1 length half"]  # The cosines and sines of the angles.


class ModernLayer(BaseLayer):
    """One ModernBERT layer: self-attention and a gated MLP, each after a norm, with residuals."""

    def __init__(self, config: ModelConfig, execution: Execution, rngs: nnx.Rngs) -> None:
        """Build one ModernBERT layer, with self-attention and a gated MLP, and random weights."""
        self.config = config
        self.execution = execution
        hidden, epsilon = config.hidden_size, architecture_of(config).epsilon

        def matrix(inputs: int, outputs: int, scale: float = 1) -> nnx.Linear:
            """Build a dense layer without bias, with initial deviation `scale / sqrt(inputs)`."""
            init = nnx.initializers.normal(scale * inputs**-0.5)
            return dense(inputs, outputs, execution, rngs, use_bias=False, kernel_init=init)

        # This keeps the sum of all the layers' updates at the scale of the embeddings.
        output_scale = (2 * config.num_layers) ** -0.5
        # The first layer skips this norm, so its row of the stacked scales is never used.
        self.attention_norm = layer_norm(hidden, execution, rngs, epsilon, use_bias=False)
        self.query_key_value = matrix(hidden, 3 * hidden)
        self.attention_output = matrix(hidden, hidden, output_scale)
        self.mlp_norm = layer_norm(hidden, execution, rngs, epsilon, use_bias=False)
        self.mlp_input = matrix(hidden, 2 * config.mlp_size)
        self.mlp_output = matrix(config.mlp_size, hidden, output_scale)

    def __call__(
        self,
        x: Hidden,
        index: Int[Array, ""],
        keys: DropoutKeys,
        segment_ids: Ids,
        rotations: tuple[Rotations, Rotations],
    ) -> Hidden:
        """Apply one ModernBERT layer to the token vectors `x`: attention, and then a gated MLP.

        The layer's `index` decides whether its attention is global or local. `rotations` holds the
        rotary position embeddings for these two cases, and `keys` the dropout keys.
        """
        rate, arguments = self.config.dropout, (index, keys, segment_ids, rotations)
        x = self.execution.shard_batch(x)
        normed = jnp.where(index == 0, x.astype(self.execution.dtype), self.attention_norm(x))
        x = save_for_backward(x + dropout(self.attention(normed, *arguments), rate, fork(keys, 1)))
        return x + dropout(self.mlp(self.mlp_norm(x), *arguments), rate, fork(keys, 2))

    def attention(
        self,
        x: Hidden,
        index: Int[Array, ""],
        keys: DropoutKeys,
        segment_ids: Ids,
        rotations: tuple[Rotations, Rotations],
    ) -> Hidden:
        """Return the output of self-attention for normalised vectors, before dropout."""
        config, options = self.config, options_of(self.config)
        projected = self.query_key_value(x).reshape(*segment_ids.shape, 3, config.num_heads, -1)
        query, key, value = jnp.unstack(projected.transpose(2, 0, 3, 1, 4))
        is_global = index % options.global_every == 0
        query, key = (_rotate(heads, jnp.where(is_global, *rotations)) for heads in (query, key))
        attended = attend(
            save_for_backward(query),
            save_for_backward(key),
            save_for_backward(value),
            segment_ids,
            config.attention_dropout,
            fork(keys, 0),
            self.execution,
            Window(options.window, is_global),
        )
        return self.attention_output(save_for_backward(attended.swapaxes(1, 2).reshape(x.shape)))

    def mlp(self, x: Hidden, *_: Any) -> Hidden:
        """Return the output of the gated MLP for normalised vectors, before dropout."""
        widened = save_for_backward(self.execution.shard_batch(self.mlp_input(x)))
        activation = ACTIVATIONS[self.config.activation]
        if self.execution.gpu_gradients:
            return self.mlp_output(gradients.gate(activation, widened))
        gate, values = jnp.split(widened, 2, axis=-1)
        return self.mlp_output(activation(gate) * values)


class ModernEncoder(BaseEncoder):
    """ModernBERT's encoder, which takes the same arguments as `spanbert_jax.Encoder`."""

    def __init__(
        self,
        config: ModelConfig,
        vocab_size: int,
        *,
        rngs: nnx.Rngs,
        execution: Execution = Execution(),
    ) -> None:
        """Build a ModernBERT encoder's embeddings, layers and final norm, with random weights.

        `execution` sets the dtype and the kernels that the layers compute with.
        """
        super().__init__(config, vocab_size, execution, rngs)
        hidden, epsilon = config.hidden_size, architecture_of(config).epsilon
        if hidden // config.num_heads % 2:
            raise UserError(
                "ModernBERT's rotary positions need attention heads of even size, but "
                f"model.hidden_size / model.num_heads is {hidden // config.num_heads}. Change "
                "model.num_heads."
            )
        self.embedding_norm = layer_norm(hidden, execution, rngs, epsilon, use_bias=False)
        build_layer = functools.partial(architecture_of(config).layer_class, config, execution)
        self.layers = stack_layers(build_layer, config.num_layers, rngs)
        self.final_norm = layer_norm(hidden, execution, rngs, epsilon, use_bias=False)

    def embed(
        self, tokens: Ids, segment_ids: Ids, token_types: Ids | None, keys: DropoutKeys
    ) -> tuple[Hidden, tuple[Any, ...]]:
        """Return the normalised token embeddings after dropout, and the layers' further arguments.

        Those are the segment ids, and the rotary position embeddings for global and for local
        attention layers.
        """
        config, options = self.config, options_of(self.config)
        x = dropout(self.embedding_norm(self.tokens(tokens)), config.dropout, keys)
        positions = positions_in_segments(segment_ids)
        head_size = config.hidden_size // config.num_heads
        thetas = options.global_theta, options.local_theta
        rotations = tuple(_rotations(positions, head_size, theta) for theta in thetas)
        # The residual stream is never normalised, and grows too large for bfloat16's few digits.
        return x.astype(jnp.float32), (segment_ids, rotations)

    def finish(self, x: Hidden) -> Hidden:
        """Normalise the last layer's output."""
        return self.final_norm(x)


def options_of(config: ModelConfig) -> ModernBertConfig:
    """Return the ModernBERT-specific settings of a model's config, or else their defaults."""
    return config.options if isinstance(config.options, ModernBertConfig) else ModernBertConfig()


def _rotations(positions: Ids, head_size: int, theta: float) -> Rotations:
    """Return the cosines and sines of rotary position embeddings with the base `theta`."""
    rates = 1 / np.float32(theta) ** (np.arange(0, head_size, 2, dtype=np.float32) / head_size)
    angles = positions[:, None, :, None] * rates
    return jnp.stack([jnp.cos(angles), jnp.sin(angles)])


def _rotate(x: AllHeads, rotations: Rotations) -> AllHeads:
    """Apply rotary position embeddings, which pair a head's first half with its second half."""
    first, second = jnp.split(x.astype(jnp.float32), 2, axis=-1)
    cos, sin = rotations
    rotated = jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)
    return rotated.astype(x.dtype)
