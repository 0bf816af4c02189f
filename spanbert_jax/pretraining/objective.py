"""SpanBERT's pre-training objective: mask spans, encode the sequence, and sum the losses.

    L = L_MLM + L_SBO

Each term is a mean over all of its targets in the batch. The config may give the terms weights, and
may add next-sentence prediction, span selection or a user's losses.
"""

import dataclasses
import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Int, PRNGKeyArray

from spanbert_jax.config.pretraining import MaskingConfig
from spanbert_jax.config.registry import SCHEMES
from spanbert_jax.config.schema import Config
from spanbert_jax.masking.masker import MaskingVocabulary, mask_spans, max_targets
from spanbert_jax.masking.schemes import Progress, Statistics, configured_scheme
from spanbert_jax.models.abstract import AbstractModel
from spanbert_jax.models.architecture import architecture_of
from spanbert_jax.models.dropout import DropoutKeys
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.frozen import frozen_weights_of
from spanbert_jax.pretraining import nsp, selection
from spanbert_jax.pretraining.context import LossContext, ModelReader, reader_for
from spanbert_jax.pretraining.flops import count_product_flops
from spanbert_jax.pretraining.inputs.lexicon import Lexicon
from spanbert_jax.pretraining.inputs.queries import add_query
from spanbert_jax.pretraining.loss import LossValues, MaskedBatch, TokenPredictions, loss_weights
from spanbert_jax.pretraining.model import PretrainingModel, added_loss_names, build_added_losses
from spanbert_jax.pretraining.terms import weigh_terms
from spanbert_jax.tokenizers.base import SpecialIds
from spanbert_jax.tokenizers.template import Template
from spanbert_jax.training.frozen_weights import FrozenWeights
from spanbert_jax.training.job import Measures

# Splitting a sequence's key in two uses the streams before these.
_NEGATIVES_STREAM, _ADDED_LOSSES_STREAM = 2, 3


@dataclasses.dataclass(frozen=True)
class SpanObjective:
    """What the training loop needs for pre-training. `augment` masks, and `measure` gives the loss.

    Attributes:
      config: The run's config.
      vocabulary: The special token ids, and the token frequencies of the corpus.
      lexicon: The classes of tokens from which span selection writes its queries, if it is on.
      template: How span selection joins a query and its passage.
      statistics: What a user's masking scheme has computed from the corpus.
      read_model: Reads a trained model for a loss that loads one.
      frozen: Keeps the weights of the losses' `Frozen` modules. Copies of the objective share it.
      trained_masking: The run's own masking, if this copy validates with another.
    """

    config: Config
    vocabulary: MaskingVocabulary
    lexicon: Lexicon | None = None
    template: Template | None = None
    statistics: Statistics = dataclasses.field(default_factory=dict)
    read_model: ModelReader | None = None
    frozen: FrozenWeights = dataclasses.field(default_factory=FrozenWeights)
    trained_masking: MaskingConfig | None = None

    def build_model(self, execution: Execution, rngs: nnx.Rngs) -> PretrainingModel:
        """Build the encoder and the heads of the losses, with random weights."""
        context = self._loss_context(execution)
        return PretrainingModel(self.config, self.vocab_size, execution, rngs, context)

    def augment(
        self, key: PRNGKeyArray, sequence: dict[str, Array], progress: Progress = 0.0
    ) -> MaskedBatch:
        """Mask random spans of one sequence, and return it as the input of the pre-training model.

        If the config asks for them, this also adds a generated question, the token types and label
        of next-sentence prediction, and the negative tokens of a sampled softmax.
        """
        objective = self.config.objective
        mask = self._mask_with_query if objective.selection_weight else self._mask
        masked = mask(key, sequence, progress)
        if objective.nsp:
            token_types = nsp.pair_token_types(sequence["tokens"], self.vocabulary.sep_id)
            masked = masked._replace(token_types=token_types, is_next=sequence["is_next"])
        if objective.negatives:
            negatives_key = jax.random.fold_in(key, _NEGATIVES_STREAM)
            negatives = self.vocabulary.draw(negatives_key, (objective.negatives,))
            masked = masked._replace(negatives=negatives)
        if objective.losses:
            masked = self._with_fields_for_users(masked, key, sequence, progress)
        return masked

    def measure(
        self, model: PretrainingModel, batch: MaskedBatch, dropout_keys: DropoutKeys
    ) -> Measures:
        """Encode a masked batch, and return the sum and count of each loss in each sequence.

        Training minimises the sum of the means in `losses`. The means in `others` are only logged.
        """
        inputs, handed_on = model.rewrite(batch, dropout_keys)  # The paper's losses change nothing.
        hidden = model.encode(inputs, dropout_keys)
        results = model.apply_losses(hidden, inputs, dropout_keys, handed_on)
        is_comparable = dropout_keys is None and self.config.objective.validation == "paper"
        if inputs is not batch and is_comparable:
            # Validation scores MLM and SBO on the plain masks, as it does for every other run.
            results |= model.apply_losses(model.encode(batch), batch, only=("mlm", "sbo"))
        results |= self._score_token_predictions(model, results, batch)
        token_counts = (batch.segment_ids > 0).sum(axis=1)
        return weigh_terms(results, loss_weights(self.config), token_counts)

    def _mask(
        self, key: PRNGKeyArray, sequence: dict[str, Array], progress: Progress
    ) -> MaskedBatch:
        """Mask spans anywhere in the text of one sequence."""
        tokens = sequence["tokens"]
        spans = mask_spans(
            key,
            tokens,
            sequence["word_starts"],
            self.vocabulary,
            self.config.masking,
            sequence.get("phrase_lengths"),
            progress=progress,
            scheme=configured_scheme(self.config),
            statistics=self.statistics,
        )
        return MaskedBatch(spans, self._segment_ids(tokens))

    def _mask_with_query(
        self, key: PRNGKeyArray, sequence: dict[str, Array], progress: Progress
    ) -> MaskedBatch:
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
            mask_key, {"tokens": maskable, "word_starts": question.word_starts}, progress
        ).spans
        return MaskedBatch(
            spans._replace(inputs=jnp.where(is_protected, question.tokens, spans.inputs)),
            self._segment_ids(question.tokens),
            selection.question_token_types(question, self.template.token_types),
            question=question,
        )

    def _with_fields_for_users(
        self, masked: MaskedBatch, key: PRNGKeyArray, sequence: dict[str, Array], progress: Progress
    ) -> MaskedBatch:
        """Add to a masked sequence the fields that only a user's losses read."""
        vocabulary = self.vocabulary
        tokens = sequence["tokens"] if masked.question is None else masked.question.tokens
        markers = jnp.array([vocabulary.pad_id, vocabulary.cls_id, vocabulary.sep_id])
        return masked._replace(
            progress=jnp.float32(progress),
            tokens=tokens,
            is_text=~jnp.isin(tokens, markers),
            key_data=jax.random.key_data(jax.random.fold_in(key, _ADDED_LOSSES_STREAM)),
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
        if not predictions:
            return {}
        softmax, labels = model.tied_softmax(predictions), batch.spans.labels
        if batch.negatives is None:
            losses = softmax.cross_entropy(labels)
        else:
            losses = softmax.sampled_cross_entropy(labels, batch.negatives, self.vocabulary)
        return {
            name: LossValues(losses[:, head], result.is_counted)
            for head, (name, result) in enumerate(predictions.items())
        }

    def _loss_context(self, execution: Execution) -> LossContext:
        """Return what a loss may ask of the run, which is the same in training and validation."""
        masking = self.trained_masking or self.config.masking
        config = dataclasses.replace(self.config, masking=masking)
        return LossContext(config, self.vocabulary, execution, self.read_model)

    def frozen_weights(self) -> FrozenWeights:
        """Return the weights of the losses' `Frozen` modules, which are built on the first call."""
        if not self.frozen.arrays:
            context = self._loss_context(Execution())
            rngs = nnx.Rngs(jax.random.key(self.config.seed, impl="threefry2x32"))
            losses = build_added_losses(self.config, self.vocab_size, rngs, context)
            self.frozen.arrays = jax.device_get(frozen_weights_of(nnx.Dict(losses)))
        return self.frozen

    @classmethod
    def without_data(
        cls, config: Config, vocab_size: int, read_model: ModelReader | None = None
    ) -> Self:
        """Return a pre-training objective with placeholder token statistics in place of a corpus's.

        It has the array shapes of a real one, so a training step can be compiled without data.
        `read_model` is needed if a loss may load a trained model.
        """
        special = SpecialIds(pad=0, unknown=1, cls=2, sep=3, mask=4)
        vocabulary = MaskingVocabulary.from_counts(
            np.ones(vocab_size), pad_id=0, cls_id=2, sep_id=3, mask_id=4
        )
        lexicon, template = Lexicon.without_data(vocab_size), Template(special)
        reader = reader_for(read_model, config, None) if read_model else None
        return cls(config, vocabulary, lexicon, template, read_model=reader).with_plain_scheme()

    def with_plain_scheme(self) -> Self:
        """Return a copy that masks random spans if the scheme would need a corpus's statistics.

        The masked batches have the same shapes either way.
        """
        entry = SCHEMES.entries.get(self.config.masking.scheme)
        if entry and not hasattr(entry.source, "compute_statistics"):
            return self
        masking = dataclasses.replace(self.config.masking, scheme=MaskingConfig.scheme)
        return dataclasses.replace(self, config=dataclasses.replace(self.config, masking=masking))

    def with_paper_masking(self) -> Self:
        """Return a copy that masks as SpanBERT's paper does, so runs' losses can be compared."""
        config = dataclasses.replace(self.config, masking=MaskingConfig())
        return dataclasses.replace(self, config=config, trained_masking=self.config.masking)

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

        This covers the encoder, the heads that predict masked tokens, and any added losses.
        """
        model, objective = self.config.model, self.config.objective
        width, length = model.hidden_size, self.config.data.max_length
        softmax_weights = width * (objective.negatives or self.vocab_size)
        weights_by_head = {
            "mlm": width * width + softmax_weights,
            "sbo": width * (3 * width + model.sbo_position_size) + softmax_weights,
        }
        head_weights = sum(weights_by_head.get(name, 0) for name in loss_weights(self.config))
        # A weight costs two operations in the forward pass, and four in the backward pass.
        head_flops = 6 * head_weights * max_targets(length, self.config.masking)
        return architecture_of(model).flops(length) + head_flops + self._added_flops()

    def _added_flops(self) -> int:
        """Count the FLOPs of the user's losses and the anchor loss, by tracing their gradient."""
        names = added_loss_names(self.config)
        if not names:
            return 0
        abstract = AbstractModel(functools.partial(self.build_model, Execution()))

        def added_loss(params: Any, hidden: Array, frozen: Any, sequence: Any) -> Any:
            """Return the sum of the added losses for one sequence, given the encoder's output."""
            masked = self.augment(jax.random.key(0, impl="threefry2x32"), sequence)
            model = abstract.bind(params, frozen)
            batch, handed_on = model.rewrite(jax.tree.map(lambda array: array[None], masked))
            results = model.apply_losses(hidden, batch, None, handed_on, only=names)
            results |= self._score_token_predictions(model, results, batch)
            measures = weigh_terms(results, dict.fromkeys(names, 1.0), jnp.zeros(1))
            return sum((mean.total.sum() for mean in measures.losses.values()), 0.0)

        shape = 1, self.config.data.max_length, self.config.model.hidden_size
        return count_product_flops(
            jax.grad(added_loss, argnums=(0, 1)),
            abstract.select_params(abstract.shapes),
            jax.ShapeDtypeStruct(shape, jnp.float32),
            abstract.frozen_shapes,
            self.sequence_shapes(),
        )
