"""SpanBERT's pre-training objective: mask spans, encode the sequence, and sum the losses.

    L = L_MLM + L_SBO

Each term is a mean over all of its targets in the batch. The config may give the terms weights, and
may add next-sentence prediction, span selection or a user's losses.
"""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Int, PRNGKeyArray

from spanbert_jax.config.pretraining import MaskingConfig
from spanbert_jax.config.schema import Config
from spanbert_jax.masking.masker import MaskingVocabulary, mask_spans, max_targets
from spanbert_jax.models.architecture import architecture_of
from spanbert_jax.models.dropout import DropoutKeys
from spanbert_jax.models.execution import Execution
from spanbert_jax.pretraining import nsp, selection
from spanbert_jax.pretraining.inputs.lexicon import Lexicon
from spanbert_jax.pretraining.inputs.queries import add_query
from spanbert_jax.pretraining.loss import LossValues, MaskedBatch, TokenPredictions
from spanbert_jax.pretraining.model import PretrainingModel
from spanbert_jax.tokenizers.base import SpecialIds
from spanbert_jax.tokenizers.template import Template
from spanbert_jax.training.job import Mean, Measures

_NEGATIVES_STREAM = 2  # Splitting a sequence's key in two uses the streams before it.


@dataclasses.dataclass(frozen=True)
class SpanObjective:
    """What the training loop needs for pre-training. `augment` masks, and `measure` gives the loss.

    Attributes:
      config: The run's config.
      vocabulary: The special token ids, and the token frequencies of the corpus.
      lexicon: The classes of tokens from which span selection writes its queries, if it is on.
      template: How span selection joins a query and its passage.
    """

    config: Config
    vocabulary: MaskingVocabulary
    lexicon: Lexicon | None = None
    template: Template | None = None

    def build_model(self, execution: Execution, rngs: nnx.Rngs) -> PretrainingModel:
        """Build the encoder and the heads of the losses, with random weights."""
        return PretrainingModel(self.config, self.vocab_size, execution, rngs)

    def augment(self, key: PRNGKeyArray, sequence: dict[str, Array]) -> MaskedBatch:
        """Mask random spans of one sequence, and return it as the input of the pre-training model.

        If the config asks for them, this also adds a generated question, the token types and label
        of next-sentence prediction, and the negative tokens of a sampled softmax.
        """
        objective = self.config.objective
        mask = self._mask_with_query if objective.selection_weight else self._mask
        masked = mask(key, sequence)
        if objective.nsp:
            token_types = nsp.pair_token_types(sequence["tokens"], self.vocabulary.sep_id)
            masked = masked._replace(token_types=token_types, is_next=sequence["is_next"])
        if objective.negatives:
            negatives_key = jax.random.fold_in(key, _NEGATIVES_STREAM)
            negatives = self.vocabulary.draw(negatives_key, (objective.negatives,))
            masked = masked._replace(negatives=negatives)
        return masked

    def measure(
        self, model: PretrainingModel, batch: MaskedBatch, dropout_keys: DropoutKeys
    ) -> Measures:
        """Encode a masked batch, and return the sum and count of each loss in each sequence.

        Training minimises the sum of the means in `losses`. The means in `others` are only logged.
        """
        hidden = model.encode(batch, dropout_keys)
        results = model.apply_losses(hidden, batch, dropout_keys)
        results |= self._score_token_predictions(model, results, batch)

        losses, logged = {}, {}
        for name, weight in self.config.objective.loss_weights.items():
            values = LossValues(*results[name])
            mean = _sum_by_sequence(values.losses, values.is_counted)
            if weight == 1:
                losses[f"{name}_loss"] = mean
            else:
                losses[f"weighted_{name}_loss"] = Mean(weight * mean.total, mean.count)
                logged[f"{name}_loss"] = mean
            if values.is_correct is not None:
                percentages = 100 * values.is_correct
                logged[f"{name}_accuracy"] = _sum_by_sequence(percentages, values.is_counted)
        return Measures((batch.segment_ids > 0).sum(axis=1), losses, logged)

    def _mask(self, key: PRNGKeyArray, sequence: dict[str, Array]) -> MaskedBatch:
        """Mask spans anywhere in the text of one sequence."""
        tokens = sequence["tokens"]
        spans = mask_spans(
            key,
            tokens,
            sequence["word_starts"],
            self.vocabulary,
            self.config.masking,
            sequence.get("phrase_lengths"),
        )
        return MaskedBatch(spans, self._segment_ids(tokens))

    def _mask_with_query(self, key: PRNGKeyArray, sequence: dict[str, Array]) -> MaskedBatch:
        """Put a generated question before a sequence's text, and mask random spans of the text.

        The question and the span that answers it are never masked.
        """
        assert self.lexicon and self.template
        query_key, mask_key = jax.random.split(key)
        question = add_query(
            query_key, sequence["tokens"], sequence["word_starts"], self.lexicon, self.template
        )
        # The masker leaves padding alone, so the protected tokens are shown to it as padding.
        is_protected = selection.is_query_or_answer(question)
        maskable = jnp.where(is_protected, self.vocabulary.pad_id, question.tokens)
        spans = self._mask(
            mask_key, {"tokens": maskable, "word_starts": question.word_starts}
        ).spans
        return MaskedBatch(
            spans._replace(inputs=jnp.where(is_protected, question.tokens, spans.inputs)),
            self._segment_ids(question.tokens),
            selection.question_token_types(question, self.template.token_types),
            question=question,
        )

    def _segment_ids(self, tokens: Int[Array, " length"]) -> Int[Array, " length"]:
        """Number the `[CLS] ... [SEP]` blocks of a packed sequence from 1, with 0 for padding."""
        block_numbers = jnp.cumsum(tokens == self.vocabulary.cls_id)
        return jnp.where(tokens == self.vocabulary.pad_id, 0, block_numbers)

    def _score_token_predictions(
        self, model: PretrainingModel, results: dict[str, Any], batch: MaskedBatch
    ) -> dict[str, LossValues]:
        """Compute the cross-entropy at each masked token for the heads that predict those tokens.

        `results` has each loss module's output by name. Only the outputs that are vectors to be
        scored against the vocabulary, such as MLM's, appear in the result.
        """
        predictions = {
            name: result for name, result in results.items() if isinstance(result, TokenPredictions)
        }
        softmax, labels = model.tied_softmax(predictions), batch.spans.labels
        if batch.negatives is None:
            losses = softmax.cross_entropy(labels)
        else:
            losses = softmax.sampled_cross_entropy(labels, batch.negatives, self.vocabulary)
        return {
            name: LossValues(losses[:, head], result.is_counted)
            for head, (name, result) in enumerate(predictions.items())
        }

    @classmethod
    def without_data(cls, config: Config, vocab_size: int) -> Self:
        """Return a pre-training objective with placeholder token statistics in place of a corpus's.

        It has the array shapes of a real one, so a training step can be compiled without data.
        """
        special = SpecialIds(pad=0, unknown=1, cls=2, sep=3, mask=4)
        vocabulary = MaskingVocabulary.from_counts(
            np.ones(vocab_size), pad_id=0, cls_id=2, sep_id=3, mask_id=4
        )
        return cls(config, vocabulary, Lexicon.without_data(vocab_size), Template(special))

    def with_paper_masking(self) -> Self:
        """Return a copy that masks as SpanBERT's paper does, so runs' losses can be compared."""
        config = dataclasses.replace(self.config, masking=MaskingConfig())
        return dataclasses.replace(self, config=config)

    @property
    def vocab_size(self) -> int:
        """The number of tokens in the vocabulary."""
        return len(self.vocabulary.cumulative_counts)

    def sequence_shapes(self) -> dict[str, jax.ShapeDtypeStruct]:
        """Return the shape and dtype of each array of one sequence, before it is masked."""
        shape = (self.config.data.max_length,)
        return {
            "tokens": jax.ShapeDtypeStruct(shape, jnp.int32),
            "word_starts": jax.ShapeDtypeStruct(shape, bool),
            "phrase_lengths": jax.ShapeDtypeStruct(shape, jnp.int32),
            "is_next": jax.ShapeDtypeStruct((), bool),
        }

    def flops_per_sequence(self) -> int:
        """Count the FLOPs of one sequence's forward and backward pass in pre-training.

        This covers the encoder and the heads that predict masked tokens.
        """
        model, objective = self.config.model, self.config.objective
        width, length = model.hidden_size, self.config.data.max_length
        softmax_weights = width * (objective.negatives or self.vocab_size)
        head_weights = width * width + softmax_weights
        if objective.sbo:
            head_weights += width * (3 * width + model.sbo_position_size) + softmax_weights
        # A weight costs two operations in the forward pass, and four in the backward pass.
        head_flops = 6 * head_weights * max_targets(length, self.config.masking)
        return architecture_of(model).flops(length) + head_flops


def _sum_by_sequence(values: Array, is_counted: Array) -> Mean:
    """Return the sum and the number of the values that count, for each sequence of a batch."""
    values, is_counted = jnp.broadcast_arrays(values, is_counted)
    values = values.reshape(len(values), -1)
    is_counted = is_counted.reshape(len(values), -1).astype(bool)
    return Mean(values.sum(axis=1, where=is_counted), is_counted.sum(axis=1))
