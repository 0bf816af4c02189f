"""The span boundary objective (SBO), from section 3.2 of the paper.

Let x_1, ..., x_n be the encoder's outputs, and let a masked span run from position s to position e.
SBO predicts each token i of the span without looking inside it. It uses only the outputs at the two
tokens just outside the span, and an embedding p of the token's position within it:

    h_0 = [x_{s-1}; x_{e+1}; p_{i-s+1}]
    h_1 = LayerNorm(GELU(W_1 h_0))
    y_i = LayerNorm(GELU(W_2 h_1))
    L_SBO = -log softmax(E y_i + b)[token i]

E is the matrix of input embeddings, as in MLM, and the two losses are added. The encoder thus
learns to store a span's content at its boundaries, which is where the heads for question answering
and coreference look for it.
"""

import jax.numpy as jnp
from flax import nnx

from spanbert_jax.config.schema import ModelConfig
from spanbert_jax.models.encoder import Hidden
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.gpu.lookup import select_vectors
from spanbert_jax.models.layers import dense, embedding, gelu, layer_norm
from spanbert_jax.pretraining.loss import (
    EncodedBatch,
    Positions,
    TargetVectors,
    TokenPredictions,
)


class SpanBoundaryHead(nnx.Module):
    """Represents a masked token by the two boundaries of its span and its position within it.

    Args:
      config: Sets the hidden size, and the number and size of the position embeddings.
      vocab_size: The number of tokens in the vocabulary, which is the size of `bias`.
      execution: How the layers are computed. Training chooses this to suit the platform.
      rngs: The source of the initial weights.
    """

    def __init__(
        self,
        config: ModelConfig,
        vocab_size: int,
        execution: Execution = Execution(),
        *,
        rngs: nnx.Rngs,
    ) -> None:
        """Build the span boundary head, which predicts a masked token from its span's neighbours.

        It has embeddings of positions within a span, a two-layer MLP and a vocabulary bias.
        """
        width = config.hidden_size
        self.execution = execution
        self.positions = embedding(config.sbo_positions, config.sbo_position_size, rngs, execution)
        self.first_dense = dense(2 * width + config.sbo_position_size, width, execution, rngs)
        self.first_norm = layer_norm(width, execution, rngs)
        self.second_dense = dense(width, width, execution, rngs)
        self.second_norm = layer_norm(width, execution, rngs)
        self.bias = nnx.Param(jnp.zeros(vocab_size))

    def __call__(
        self, encoded: Hidden, positions: Positions, span_starts: Positions, span_ends: Positions
    ) -> TargetVectors:
        """Compute a vector for each masked token from the two tokens just outside its span.

        This is y_i in the paper, which is scored against the input embeddings to predict the token.

        Args:
          encoded: The encoder's output, x.
          positions: The position i of each masked token in its sequence. A token that is further
            into its span than the position embeddings reach uses the last of them.
          span_starts: The position s of the first token of each masked token's span.
          span_ends: The position just after that span's last token, which is e + 1.
        """
        x_before = select_vectors(encoded, span_starts - 1, self.execution)
        x_after = select_vectors(encoded, span_ends, self.execution)
        offsets = jnp.clip(positions - span_starts, 0, self.positions.num_embeddings - 1)
        p = self.positions(offsets).astype(encoded.dtype)

        h0 = jnp.concatenate([x_before, x_after, p], axis=-1)
        h1 = self.first_norm(gelu(self.first_dense(h0)))
        return self.second_norm(gelu(self.second_dense(h1)))


class SpanBoundaryLoss(SpanBoundaryHead):
    """The SBO loss, which applies the head to a batch."""

    def __call__(self, batch: EncodedBatch) -> TokenPredictions:  # type: ignore[override]
        """Return a vector for each masked token, from the two tokens just outside its masked span.

        The vectors are later scored against the input embeddings to predict the tokens.
        """
        spans = batch.spans
        y = super().__call__(batch.hidden, spans.positions, spans.span_starts, spans.span_ends)
        # Spans that merge can outgrow the position embeddings. Their last tokens have only MLM.
        has_embedding = spans.positions - spans.span_starts < self.positions.num_embeddings
        return TokenPredictions(y, is_counted=spans.valid & has_embedding)
