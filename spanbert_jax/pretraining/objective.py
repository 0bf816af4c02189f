"""SpanBERT's pre-training objective: mask spans, then predict each masked piece twice,
from its own position (MLM) and from the boundaries of its span (SBO).

Adapting adds span selection, in the same pass: a query then precedes the masked text.
"""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from spanbert_jax.config.pretraining import MaskingConfig
from spanbert_jax.config.registry import LOSSES
from spanbert_jax.config.schema import Config
from spanbert_jax.masking.masker import MaskedSpans, MaskingVocabulary, mask_spans, max_targets
from spanbert_jax.models.architecture import architecture_of
from spanbert_jax.models.dropout import DropoutKeys, call_with_dropout, fork
from spanbert_jax.models.encoder import Hidden
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.layers import cross_entropy
from spanbert_jax.pretraining.lexicon import Lexicon
from spanbert_jax.pretraining.model import MaskedRows, PretrainingModel
from spanbert_jax.pretraining.selection import ask
from spanbert_jax.tokenizers.base import SpecialIds
from spanbert_jax.tokenizers.template import Template
from spanbert_jax.training.job import Mean, Measures

_NEGATIVES_STREAM = 2  # Splitting a row's key in two takes the streams before it.


class EncodedRows(NamedTuple):
    """What a user's loss is given."""

    vectors: Float[Array, "batch length hidden"]
    spans: MaskedSpans
    segment_ids: Int[Array, "batch length"]
    embeddings: Float[Array, "vocab hidden"]  # Of the input, for a head that is tied to them.


class _OwnLoss(nnx.Module):
    """Holds the embeddings, which are the one input of a user's loss that has no rows."""

    def __init__(self, head: Any, embeddings: Array) -> None:
        self.head, self.embeddings = head, embeddings

    def __call__(self, vectors: Hidden, spans: MaskedSpans, segment_ids: Array) -> Any:
        return self.head(EncodedRows(vectors, spans, segment_ids, self.embeddings))


def pretraining_loss(head: type[nnx.Module]) -> type[nnx.Module]:
    """A decorator that makes a class's name, in snake case, a value of `objective.losses`.

    Args:
      head: A module that is built as `head(model_config, vocab_size, rngs=rngs)`. Called with the
        encoded rows, it returns losses, `[batch, any]`, and booleans that say which of them count.
        Further keyword-only arguments become the keys of a config section with its name.
    """
    LOSSES.add_own(head)
    return head


@dataclasses.dataclass(frozen=True)
class SpanObjective:
    config: Config
    vocabulary: MaskingVocabulary
    # Span selection needs these two.
    lexicon: Lexicon | None = None
    template: Template | None = None

    @classmethod
    def without_data(cls, config: Config, vocab_size: int) -> Self:
        """The same programs as for any corpus with a vocabulary of this size."""
        ids = {"pad_id": 0, "cls_id": 2, "sep_id": 3, "mask_id": 4}
        vocabulary = MaskingVocabulary.from_counts(np.ones(vocab_size), **ids)
        template = Template(SpecialIds(*range(5)))
        return cls(config, vocabulary, Lexicon.without_data(vocab_size), template)

    def with_paper_masking(self) -> Self:
        config = dataclasses.replace(self.config, masking=MaskingConfig())
        return dataclasses.replace(self, config=config)

    @property
    def vocab_size(self) -> int:
        return len(self.vocabulary.cumulative_counts)

    def build_model(self, execution: Execution, rngs: nnx.Rngs) -> PretrainingModel:
        return PretrainingModel(self.config, self.vocab_size, execution, rngs)

    def augment(self, key: PRNGKeyArray, row: dict[str, Array]) -> MaskedRows:
        objective = self.config.objective
        rows = self._asked(key, row) if objective.selection_weight else self._masked(key, row)
        if not objective.negatives:
            return rows
        shape, negatives_key = (objective.negatives,), jax.random.fold_in(key, _NEGATIVES_STREAM)
        return rows._replace(negatives=self.vocabulary.draw(negatives_key, shape))

    def _asked(self, key: PRNGKeyArray, row: dict[str, Array]) -> MaskedRows:
        """The passage is masked, but never the query or the answer."""
        assert self.lexicon and self.template
        question_key, mask_key = jax.random.split(key)
        question = ask(question_key, row["tokens"], row["word_starts"], self.lexicon, self.template)
        tokens, (first, last), vocabulary = question.tokens, question.answer, self.vocabulary
        index = jnp.arange(len(tokens))
        is_spared = (index < question.passage_start) | ((first <= index) & (index <= last))
        maskable = jnp.where(is_spared, vocabulary.pad_id, tokens)
        spans = mask_spans(
            mask_key, maskable, question.word_starts, vocabulary, self.config.masking
        )
        is_second = question.is_asked & (index >= question.passage_start)
        return MaskedRows(
            spans._replace(inputs=jnp.where(is_spared, tokens, spans.inputs)),
            self._segment_ids(tokens),
            token_types=(is_second & self.template.token_types).astype(jnp.int32),
            question=question,
        )

    def _masked(self, key: PRNGKeyArray, row: dict[str, Array]) -> MaskedRows:
        tokens, vocabulary = row["tokens"], self.vocabulary
        spans = mask_spans(
            key,
            tokens,
            row["word_starts"],
            vocabulary,
            self.config.masking,
            row.get("phrase_lengths"),
        )
        rows = MaskedRows(spans, self._segment_ids(tokens))
        if not self.config.objective.nsp:
            return rows
        is_second = jnp.arange(len(tokens)) > jnp.argmax(tokens == vocabulary.sep_id)
        return rows._replace(token_types=is_second.astype(jnp.int32), is_next=row["is_next"])

    def _segment_ids(self, tokens: Int[Array, " length"]) -> Int[Array, " length"]:
        return (tokens != self.vocabulary.pad_id) * jnp.cumsum(tokens == self.vocabulary.cls_id)

    def measure(
        self, model: PretrainingModel, batch: MaskedRows, dropout_keys: DropoutKeys
    ) -> Measures:
        encoded, spans, losses, others = model.encode(batch, dropout_keys), batch.spans, {}, {}
        each = self._piece_losses(model, encoded, batch)
        for index, (head, counted) in enumerate(self.targets_of_heads(spans).items()):
            losses[f"{head}_loss"] = Mean(each[:, index].sum(1, where=counted), counted.sum(1))
        if (question := batch.question) is not None:
            logits, is_asked = model.edge_logits(encoded, batch), question.is_asked
            each = cross_entropy(logits, question.answer).mean(axis=1)
            is_exact = (logits.argmax(axis=-1) == question.answer).all(axis=1)
            losses["selection_loss"] = Mean(each * is_asked, is_asked)
            others["selection_accuracy"] = Mean(100 * (is_exact & is_asked), is_asked)
        for head in ("sbo", "selection"):
            weight = getattr(self.config.objective, f"{head}_weight")
            if f"{head}_loss" in losses and weight != 1:
                total, count = others[f"{head}_loss"] = losses.pop(f"{head}_loss")
                losses[f"weighted_{head}_loss"] = Mean(weight * total, count)
        if batch.is_next is not None:
            logits = model.nsp(model.pooler(encoded, batch.segment_ids)[:, 0])
            labels = jnp.where(batch.is_next, 0, 1)  # BERT's order.
            each_row = jnp.ones(len(logits))
            losses["nsp_loss"] = Mean(cross_entropy(logits, labels), each_row)
            others["nsp_accuracy"] = Mean(100 * (logits.argmax(1) == labels), each_row)
        for number, name in enumerate(self.config.objective.losses):
            embeddings = model.encoder.tokens.embedding[...]
            arrays = encoded.astype(jnp.float32), spans, batch.segment_ids
            own = _OwnLoss(getattr(model, name), embeddings)
            given = call_with_dropout(own, fork(dropout_keys, 2 + number), *arrays)
            each, counted = jnp.broadcast_arrays(*given)
            each, counted = each.reshape(len(each), -1), counted.reshape(len(each), -1) != 0
            losses[f"{name}_loss"] = Mean(each.sum(1, where=counted), counted.sum(1))
        return Measures((batch.segment_ids > 0).sum(axis=1), losses, others)

    def _piece_losses(
        self, model: PretrainingModel, encoded: Hidden, batch: MaskedRows
    ) -> Float[Array, "batch heads targets"]:
        spans, negatives = batch.spans, batch.negatives
        if negatives is None:
            return cross_entropy(model.piece_logits(encoded, spans), spans.labels[:, None])
        expected = negatives.shape[1] * self.vocabulary.probability_of(negatives)
        return model.sampled_losses(encoded, spans, negatives, jnp.log(expected))

    def targets_of_heads(self, spans: MaskedSpans) -> dict[str, Bool[Array, "batch targets"]]:
        """A piece beyond the SBO head's position table has the MLM loss only."""
        if not self.config.objective.sbo:
            return {"mlm": spans.valid}
        in_table = spans.positions - spans.span_starts < self.config.model.sbo_positions
        return {"mlm": spans.valid, "sbo": spans.valid & in_table}

    def row_shapes(self) -> dict[str, jax.ShapeDtypeStruct]:
        shape = (self.config.data.max_length,)
        return {
            "tokens": jax.ShapeDtypeStruct(shape, jnp.int32),
            "word_starts": jax.ShapeDtypeStruct(shape, bool),
            "phrase_lengths": jax.ShapeDtypeStruct(shape, jnp.int32),
            "is_next": jax.ShapeDtypeStruct((), bool),
        }

    def flops_per_row(self) -> int:
        model, length = self.config.model, self.config.data.max_length
        hidden = model.hidden_size
        scored = self.config.objective.negatives or self.vocab_size
        sbo = 3 * hidden + model.sbo_position_size + scored
        heads = hidden * (hidden + scored + sbo * self.config.objective.sbo)
        return architecture_of(model).flops(length) + 6 * heads * max_targets(
            length, self.config.masking
        )
