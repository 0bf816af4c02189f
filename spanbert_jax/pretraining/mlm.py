"""Masked language modelling (MLM), as in BERT.

The masked token at position i is predicted from x_i, the encoder's output at that position:

    y_i = LayerNorm(GELU(W x_i))
    L_MLM = -log softmax(E y_i + b)[token i]

E is the matrix of input embeddings.
"""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from spanbert_jax.config.schema import ModelConfig
from spanbert_jax.models.architecture import architecture_of
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.gpu.lookup import select_vectors
from spanbert_jax.models.layers import ACTIVATIONS, dense, layer_norm
from spanbert_jax.pretraining.loss import EncodedBatch, TargetVectors, TokenPredictions
from spanbert_jax.pretraining.tied_softmax import TiedSoftmax


class MaskedLanguageLoss(nnx.Module):
    """The MLM loss and its head, whose details follow the encoder's architecture."""

    def __init__(
        self,
        config: ModelConfig,
        vocab_size: int,
        execution: Execution = Execution(),
        *,
        rngs: nnx.Rngs,
    ) -> None:
        """Build the masked language modelling head: a dense layer, a norm and a vocabulary bias."""
        architecture = architecture_of(config)
        width, use_bias = config.hidden_size, architecture.has_biases
        self.activation = config.activation if architecture.head_shares_activation else "gelu"
        self.execution = execution
        self.dense = dense(width, width, execution, rngs, use_bias=use_bias)
        self.norm = layer_norm(width, execution, rngs, architecture.epsilon, use_bias)
        self.bias = nnx.Param(jnp.zeros(vocab_size))

    def transform(self, x: TargetVectors) -> TargetVectors:
        """Turn the encoder's outputs into vectors that are scored against the input embeddings."""
        return self.norm(ACTIVATIONS[self.activation](self.dense(x)))

    def logits(
        self, x: TargetVectors, embeddings: Float[Array, "vocab hidden"]
    ) -> Float[Array, "batch targets vocab"]:
        """Return this head's logits, for a loss such as distillation that needs all of them."""
        vectors, biases = self.transform(x)[:, None], self.bias[...][None]
        logits = TiedSoftmax(vectors, biases, embeddings, self.execution).logits()
        return logits[:, 0, :, : len(embeddings)]

    def __call__(self, batch: EncodedBatch) -> TokenPredictions:
        """Return a vector for each masked token, from the encoder's output at its position.

        The vectors are later scored against the input embeddings to predict the tokens.
        """
        y = self.transform(select_vectors(batch.hidden, batch.spans.positions, self.execution))
        return TokenPredictions(y, is_counted=batch.spans.valid)
