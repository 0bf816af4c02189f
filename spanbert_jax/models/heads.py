"""The heads for masked language modelling and for the span boundary objective.

Each head returns one vector for each masked token, which is then scored against the input
embeddings. It also holds the bias that is added to those scores.
"""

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
    """BERT's MLM head, which represents a masked token by the encoder's output at its position."""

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
        """Return a vector for the token at each position, to be scored against the embeddings."""
        return self.norm(ACTIVATIONS[self.activation](self.dense(_gather(encoded, positions))))


class SpanBoundaryHead(nnx.Module):
    """The head of the span boundary objective (SBO), from section 3.2 of the paper.

    It represents a masked token by the encoder's outputs at the two tokens just outside its span,
    and by an embedding of its position within the span.

    Args:
        config: Sets the hidden size, and the number and size of the position embeddings.
        vocab_size: The number of tokens in the vocabulary, which is the size of `bias`.
        rngs: The source of the initial weights.
        execution: How the layers are computed. Training chooses this to suit the platform.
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
        """Return a vector for each masked token, to be scored against the input embeddings.

        Args:
            encoded: The encoder's output.
            positions: The position of each masked token in its sequence. A token that is further
                into its span than the position embeddings reach uses the last of them.
            span_starts: The position of the first token of each masked token's span.
            span_ends: The position just after that span's last token.
        """
        offsets = jnp.clip(positions - span_starts, 0, self.positions.num_embeddings - 1)
        left, right = _gather(encoded, span_starts - 1), _gather(encoded, span_ends)
        h0 = jnp.concatenate([left, right, self.positions(offsets).astype(encoded.dtype)], axis=-1)
        h1 = self.first_norm(gelu(self.first_dense(h0)))
        return self.second_norm(gelu(self.second_dense(h1)))


def _gather(encoded: Hidden, positions: Positions) -> TargetVectors:
    """Return each sequence's vectors at the given positions, which are clipped to its length."""
    return jnp.take_along_axis(encoded, positions[..., None], axis=1, mode="clip")
