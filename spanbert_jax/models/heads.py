"""The two pre-training heads. Each gives one vector per target, to be scored against the
input embeddings, and owns the bias that is added to those scores."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from spanbert_jax.config.schema import ModelConfig
from spanbert_jax.models.encoder import Hidden
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.layers import ACTIVATIONS, dense, embedding, gelu, layer_norm

Positions = Int[Array, "batch targets"]
TargetVectors = Float[Array, "batch targets hidden"]


class MaskedLanguageHead(nnx.Module):
    """Represents a masked piece by the encoder's output at its own position."""

    def __init__(
        self,
        config: ModelConfig,
        vocab_size: int,
        *,
        rngs: nnx.Rngs,
        execution: Execution,
        epsilon: float,
        use_bias: bool,
        activation: str,
    ) -> None:
        self.activation = activation
        self.dense = dense(
            config.hidden_size, config.hidden_size, execution, rngs, use_bias=use_bias
        )
        self.norm = layer_norm(config.hidden_size, execution, rngs, epsilon, use_bias)
        self.bias = nnx.Param(jnp.zeros(vocab_size))

    def __call__(self, encoded: Hidden, positions: Positions) -> TargetVectors:
        return self.norm(ACTIVATIONS[self.activation](self.dense(_gather(encoded, positions))))


class SpanBoundaryHead(nnx.Module):
    """Represents a masked piece by the two tokens around its span and its place in the span.

    Args:
      config: Gives the width, and the size of the table of places.
      vocab_size: The size of `bias`.
      rngs: For the initial weights.
      execution: How it is computed, which the training loop chooses by platform.
    """

    def __init__(
        self,
        config: ModelConfig,
        vocab_size: int,
        *,
        rngs: nnx.Rngs,
        execution: Execution = Execution(),
    ) -> None:
        hidden = config.hidden_size
        self.positions = embedding(config.sbo_positions, config.sbo_position_size, rngs)
        self.first_dense = dense(2 * hidden + config.sbo_position_size, hidden, execution, rngs)
        self.first_norm = layer_norm(hidden, execution, rngs)
        self.second_dense = dense(hidden, hidden, execution, rngs)
        self.second_norm = layer_norm(hidden, execution, rngs)
        self.bias = nnx.Param(jnp.zeros(vocab_size))

    def __call__(
        self, encoded: Hidden, positions: Positions, span_starts: Positions, span_ends: Positions
    ) -> TargetVectors:
        """Gives a vector for each target, to be scored against the input embeddings.

        Args:
          encoded: The encoder's output.
          positions: Of the targets. One beyond the table of places reads its last row.
          span_starts: Where each target's span starts.
          span_ends: Where it ends, exclusive.
        """
        offsets = jnp.clip(positions - span_starts, 0, self.positions.num_embeddings - 1)
        left, right = _gather(encoded, span_starts - 1), _gather(encoded, span_ends)
        h0 = jnp.concatenate([left, right, self.positions(offsets).astype(encoded.dtype)], axis=-1)
        h1 = self.first_norm(gelu(self.first_dense(h0)))
        return self.second_norm(gelu(self.second_dense(h1)))


def _gather(encoded: Hidden, positions: Positions) -> TargetVectors:
    return jnp.take_along_axis(encoded, positions[..., None], axis=1, mode="clip")
