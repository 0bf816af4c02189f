"""BERT's next-sentence prediction (NSP), which is the baseline of section 3.3 of the paper.

A sequence is `[CLS] first [SEP] second [SEP]`, and the pooled output at [CLS] must tell whether the
second text follows the first in the corpus. SpanBERT does better with one long text and no NSP, so
this loss is off unless `objective.nsp` is set. `inputs/sentence_pairs.py` draws the pairs.
"""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Int

from spanbert_jax.config.schema import ModelConfig
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.layers import cross_entropy, dense
from spanbert_jax.pretraining.loss import EncodedBatch, LossValues

_IS_NEXT, _IS_RANDOM = 0, 1  # The classes are in the order of BERT's published weights.


class NextSentenceLoss(nnx.Module):
    """The NSP loss and its head, which is one linear layer."""

    def __init__(self, config: ModelConfig, vocab_size: int, *, rngs: nnx.Rngs) -> None:
        """Build the linear layer of next-sentence prediction. `vocab_size` is not used."""
        layer = dense(config.hidden_size, 2, Execution(), rngs)
        self.kernel, self.bias = layer.kernel, layer.bias

    def __call__(self, batch: EncodedBatch) -> LossValues:
        """Return each sequence's next-sentence prediction loss, and whether it was predicted right.

        The prediction is whether the second text continues the first or is a random one.
        """
        assert batch.inputs.is_next is not None and self.bias is not None
        logits = batch.pooled[:, 0] @ self.kernel[...] + self.bias[...]
        labels = jnp.where(batch.inputs.is_next, _IS_NEXT, _IS_RANDOM)
        return LossValues(
            cross_entropy(logits, labels),
            is_counted=jnp.ones(len(labels), bool),
            is_correct=logits.argmax(axis=-1) == labels,
        )


def pair_token_types(tokens: Int[Array, " length"], sep_id: int) -> Int[Array, " length"]:
    """Return the token types of a pair of texts: 0 up to the first [SEP], and 1 after it."""
    first_separator = jnp.argmax(tokens == sep_id)
    return (jnp.arange(len(tokens)) > first_separator).astype(jnp.int32)
