"""The softmax over the vocabulary, whose weights are the encoder's input embeddings.

MLM and SBO are scored in one matrix product, with an axis for the heads. That reads the embeddings,
and writes their gradient, only once.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from spanbert_jax.masking.masker import MaskingVocabulary
from spanbert_jax.models.execution import Execution, add_biases, similarities
from spanbert_jax.models.layers import cross_entropy
from spanbert_jax.pretraining.loss import IMPOSSIBLE

TokenLogits = Float[Array, "batch heads targets vocab"]
TokenLosses = Float[Array, "batch heads targets"]


class TiedSoftmax(NamedTuple):
    """The distributions over the vocabulary that some heads predict for the masked tokens.

    Attributes:
      vectors: Each head's vector for each masked token.
      biases: Each head's bias.
      embeddings: The input embeddings.
      execution: How the matrix product is computed.
    """

    vectors: Float[Array, "batch heads targets hidden"]
    biases: Float[Array, "heads vocab"]
    embeddings: Float[Array, "vocab hidden"]
    execution: Execution

    def logits(self) -> TokenLogits:
        """Return each head's logits over the vocabulary for each masked token.

        The vocabulary axis may be padded to a size that suits the hardware, with logits that get no
        probability.
        """
        vectors, biases, execution = self.vectors, self.biases, self.execution
        embeddings = self.embeddings.astype(vectors.dtype)
        if padding := -len(embeddings) % execution.vocab_multiple:
            embeddings = jnp.pad(embeddings, [(0, padding), (0, 0)])
            biases = jnp.pad(biases, [(0, 0), (0, padding)], constant_values=IMPOSSIBLE)
        scores = similarities(vectors.reshape(-1, embeddings.shape[1]), embeddings, execution)
        scores = scores.reshape(*vectors.shape[:-1], -1)
        return add_biases(execution.shard_batch(scores), biases, execution)

    def cross_entropy(self, labels: Int[Array, "batch targets"]) -> TokenLosses:
        """Return each head's cross-entropy for each masked token, over the whole vocabulary."""
        logits = self.logits()
        if not self.execution.gpu_gradients:
            return cross_entropy(logits, labels[:, None])
        # The gradient of this sum needs no scatter, which is slow on a GPU.
        is_label = labels[:, None, :, None] == jnp.arange(logits.shape[-1])
        return jax.nn.logsumexp(logits, axis=-1) - logits.sum(axis=-1, where=is_label)

    def sampled_cross_entropy(
        self,
        labels: Int[Array, "batch targets"],
        negatives: Int[Array, "batch negatives"],
        vocabulary: MaskingVocabulary,
    ) -> TokenLosses:
        """Estimate each masked token's cross-entropy from a sample of the vocabulary.

        This is a sampled softmax, corrected by importance sampling.

        Args:
          labels: The ids of the masked tokens.
          negatives: The tokens that were drawn for each sequence.
          vocabulary: The distribution that they were drawn from.
        """
        vectors, embeddings, biases = self.vectors, self.embeddings, self.biases.T
        dot = functools.partial(jnp.einsum, preferred_element_type=jnp.float32)
        label_logits = dot("bhtd,btd->bht", vectors, embeddings[labels].astype(vectors.dtype))
        label_logits += biases[labels].swapaxes(1, 2)

        log_expected_draws = jnp.log(negatives.shape[1] * vocabulary.probability_of(negatives))
        logits = dot("bhtd,bnd->bhtn", vectors, embeddings[negatives].astype(vectors.dtype))
        logits += (biases[negatives] - log_expected_draws[..., None]).swapaxes(1, 2)[:, :, None]
        is_label = labels[:, None, :, None] == negatives[:, None, None]
        log_sum_of_others = jax.nn.logsumexp(jnp.where(is_label, IMPOSSIBLE, logits), axis=-1)
        return jax.nn.softplus(log_sum_of_others - label_logits)
