"""The anchor loss, which keeps an adapted encoder close to the model that it started from.

Let x_i be the encoder's output at token i, and a_i the output of the frozen starting model:

    L_anchor = |x_i - a_i|^2 / |a_i|^2

The division makes a weight mean the same for models whose vectors differ in length. Masked tokens
are left out, because the other losses must be free to change their vectors. This loss is not in the
paper, and is off unless `objective.anchor_weight` is set.
"""

import jax.numpy as jnp
from flax import nnx

from spanbert_jax.config.schema import ModelConfig
from spanbert_jax.models.frozen import Frozen
from spanbert_jax.pretraining.context import LossContext
from spanbert_jax.pretraining.loss import EncodedBatch, LossValues


class AnchorLoss(nnx.Module):
    """The anchor loss, which holds the starting model's encoder and has no weights to train."""

    def __init__(
        self, config: ModelConfig, vocab_size: int, *, rngs: nnx.Rngs, context: LossContext
    ) -> None:
        """Load the encoder of `init_from`."""
        self.start = Frozen(context.load(str(context.config.init_from)).encoder)

    def __call__(self, batch: EncodedBatch) -> LossValues:
        """Return how far each unmasked token's vector has moved from the starting model's."""
        anchors = self.start(
            batch.spans.inputs, batch.segment_ids, token_types=batch.token_types
        ).astype(jnp.float32)
        distances = jnp.square(batch.vectors - anchors).sum(axis=-1)
        lengths = jnp.maximum(jnp.square(anchors).sum(axis=-1), jnp.finfo(jnp.float32).eps)
        return LossValues(distances / lengths, (batch.segment_ids > 0) & ~batch.is_masked)
