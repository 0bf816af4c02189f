"""Span selection, which teaches question answering from unlabelled text. It is not in the paper.

SBO reads the two ends of a span and predicts its words. Span selection goes the other way: it reads
a query made of the words around a span, and points at the span's two ends. A sequence is
`[CLS] query [SEP] passage [SEP]`, and `inputs/queries.py` writes the queries.

The head is that of question answering, so fine-tuning can start from it.
"""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Int

from spanbert_jax.config.schema import ModelConfig
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.layers import cross_entropy, dense
from spanbert_jax.pretraining.inputs.queries import Question
from spanbert_jax.pretraining.loss import IMPOSSIBLE, EncodedBatch, LossValues


class SpanSelectionLoss(nnx.Module):
    """The span selection loss and its head, which scores each token as a start and as an end."""

    def __init__(self, config: ModelConfig, vocab_size: int, *, rngs: nnx.Rngs) -> None:
        """Build the linear layer that scores each token as the start and as the end of an answer.

        `vocab_size` is not used.
        """
        layer = dense(config.hidden_size, 2, Execution(), rngs)
        self.kernel, self.bias = layer.kernel, layer.bias

    def __call__(self, batch: EncodedBatch) -> LossValues:
        """Return each sequence's loss at finding the answer span of its generated question.

        It is the mean cross-entropy of the answer's start and end. A sequence without a question is
        not counted.
        """
        question = batch.inputs.question
        assert question is not None and self.bias is not None
        scores = batch.pooled @ self.kernel[...] + self.bias[...]
        logits = jnp.where(batch.segment_ids[:, None] > 0, scores.swapaxes(1, 2), IMPOSSIBLE)
        return LossValues(
            cross_entropy(logits, question.answer).mean(axis=1),
            is_counted=question.is_asked,
            is_correct=(logits.argmax(axis=-1) == question.answer).all(axis=1),
        )


def is_query_or_answer(question: Question) -> Bool[Array, " length"]:
    """Return which tokens are in a generated question or its answer, and must not be masked."""
    index = jnp.arange(len(question.tokens))
    first, last = question.answer
    return (index < question.passage_start) | ((first <= index) & (index <= last))


def question_token_types(question: Question, has_types: bool) -> Int[Array, " length"]:
    """Return the token types of a sequence `[CLS] question [SEP] passage [SEP]`: 1 for the passage.

    All are 0 if the sequence has no question, or if the model uses no token types (`has_types` is
    False).
    """
    is_passage = jnp.arange(len(question.tokens)) >= question.passage_start
    return (is_passage & question.is_asked & has_types).astype(jnp.int32)
