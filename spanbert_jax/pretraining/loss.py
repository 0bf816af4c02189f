"""What a pre-training loss is given, and what it returns.

A loss is a Flax module that holds its head's weights. It is built as
`Loss(model_config, vocab_size, rngs=rngs)` and called with an `EncodedBatch`. It returns either
`LossValues`, or `TokenPredictions` if it predicts the masked tokens. MLM, SBO, NSP and span
selection are written in this way, and so is a loss that a user registers.
"""

from typing import NamedTuple

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from spanbert_jax.config.registry import LOSSES
from spanbert_jax.masking.masker import MaskedSpans
from spanbert_jax.models.encoder import Hidden
from spanbert_jax.pretraining.inputs.queries import Question

Positions = Int[Array, "batch targets"]
TargetVectors = Float[Array, "batch targets hidden"]

# The logit of a choice that must get no probability. It is finite, so that no gradient is NaN.
IMPOSSIBLE = -1e9


class MaskedBatch(NamedTuple):
    """The input of the pre-training model: one masked sequence, or a batch of them.

    Attributes:
      spans: The masked token ids, and the position, label and span of each target.
      segment_ids: The block of text that each token belongs to, counted from 1. Padding has 0.
      token_types: 1 for the tokens of a second text, if the sequences have one.
      is_next: With NSP, whether the second text follows the first in the corpus.
      question: With span selection, the query and its answer.
      negatives: With a sampled softmax, the tokens that stand in for the whole vocabulary.
    """

    spans: MaskedSpans
    segment_ids: Int[Array, "*batch length"]
    token_types: Int[Array, "*batch length"] | None = None
    is_next: Bool[Array, "*batch"] | None = None
    question: Question | None = None
    negatives: Int[Array, "*batch negatives"] | None = None


class EncodedBatch(NamedTuple):
    """What every loss is called with.

    Attributes:
      embeddings: The input embeddings, for a head that is tied to them.
      inputs: The masked sequences that the encoder read.
      hidden: The encoder's output, in the precision that training computes in.
      pooled: The same after the architecture's pooler, which a model has with NSP or selection.
    """

    embeddings: Float[Array, "vocab hidden"]
    inputs: MaskedBatch
    hidden: Hidden
    pooled: Hidden

    @property
    def vectors(self) -> Hidden:
        """The encoder's output in float32."""
        return self.hidden.astype(jnp.float32)

    @property
    def spans(self) -> MaskedSpans:
        """The ids after masking, and each masked token's position, original id and span."""
        return self.inputs.spans

    @property
    def segment_ids(self) -> Int[Array, "batch length"]:
        """The number, from 1, of the packed text that each token belongs to. Padding has 0."""
        return self.inputs.segment_ids


class LossValues(NamedTuple):
    """The result of a loss. A plain tuple of the first two fields serves as well.

    Attributes:
      losses: Any number of losses for each sequence. Training minimises their mean over the batch.
      is_counted: Which of them enter that mean. This may depend on the input but not on the
        weights, because the losses are counted before the model runs.
      is_correct: Which predictions were right, if an accuracy is to be logged.
    """

    losses: Float[Array, "batch ..."]
    is_counted: Bool[Array, "batch ..."]
    is_correct: Bool[Array, "batch ..."] | None = None


class TokenPredictions(NamedTuple):
    """The result of a loss that predicts the masked tokens, as MLM and SBO do.

    A token's logits are `vector @ embeddings.T + bias`, where `bias` is an attribute of the loss's
    module, and its loss is their cross-entropy. That product is the most costly part of a head, so
    `tied_softmax.py` computes it once for all such losses together.

    Attributes:
      vectors: One vector for each target in `spans`.
      is_counted: Which targets enter the mean loss.
    """

    vectors: TargetVectors
    is_counted: Bool[Array, "batch targets"]


def pretraining_loss(head: type[nnx.Module]) -> type[nnx.Module]:
    """Register a loss, so that its class's name in snake case can be listed in `objective.losses`.

    Use this as a decorator.

    Args:
      head: A module that is built as `head(model_config, vocab_size, rngs=rngs)`. It is called with
        the encoded batch, and returns losses of shape `[batch, any]` and booleans that say which of
        them count. Its other keyword-only arguments become keys of a config section with its name.
    """
    LOSSES.add_decorated(head)
    return head


def vectors_at(hidden: Hidden, positions: Positions) -> TargetVectors:
    """Return each sequence's vectors at the given positions, which are clipped to its length."""
    return jnp.take_along_axis(hidden, positions[..., None], axis=1, mode="clip")
