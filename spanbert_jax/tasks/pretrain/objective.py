"""SpanBERT's pre-training objective: mask spans, then predict each masked piece twice,
from its own position (MLM) and from the boundaries of its span (SBO)."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from spanbert_jax.config.registry import LOSSES
from spanbert_jax.config.schema import Config
from spanbert_jax.masking import MaskingConfig
from spanbert_jax.masking.masker import MaskedSpans, MaskingVocabulary, mask_spans, max_targets
from spanbert_jax.models.architecture import architecture_of
from spanbert_jax.models.dropout import DropoutKeys, call_with_dropout, fork
from spanbert_jax.models.encoder import Hidden
from spanbert_jax.models.execution import Execution, add_biases
from spanbert_jax.models.heads import SpanBoundaryHead
from spanbert_jax.models.layers import cross_entropy, dense
from spanbert_jax.training.job import Mean, Measures

PieceLogits = Float[Array, "batch heads targets vocab"]  # MLM, then SBO.
_NEVER = -1e9  # The score of a piece that only pads the vocabulary.


class MaskedRows(NamedTuple):
    spans: MaskedSpans
    segment_ids: Int[Array, "*batch length"]  # Blocks count from 1; padding is 0.
    # Only in the two-sequence baseline:
    token_types: Int[Array, "*batch length"] | None = None
    is_next: Bool[Array, "*batch"] | None = None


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


class PretrainingModel(nnx.Module):
    def __init__(
        self, config: Config, vocab_size: int, execution: Execution, rngs: nnx.Rngs
    ) -> None:
        self.execution, self.objective, sizes = execution, config.objective, config.model
        architecture = architecture_of(sizes)
        self.encoder = architecture.encoder(vocab_size, execution, rngs)
        self.mlm = architecture.mlm_head(vocab_size, execution, rngs)
        if self.objective.sbo:
            self.sbo = SpanBoundaryHead(sizes, vocab_size, rngs=rngs, execution=execution)
        if self.objective.nsp:
            self.pooler = architecture.pooler("SequenceClassification", execution, rngs)
            self.nsp = dense(sizes.hidden_size, 2, Execution(), rngs)
        for name in self.objective.losses:
            setattr(self, name, LOSSES.configured(name, config)(sizes, vocab_size, rngs=rngs))

    def encode(self, rows: MaskedRows, dropout_keys: DropoutKeys = None) -> Hidden:
        inputs, types = rows.spans.inputs, rows.token_types
        return self.encoder(inputs, rows.segment_ids, token_types=types, dropout_keys=dropout_keys)

    def piece_logits(self, encoded: Hidden, spans: MaskedSpans) -> PieceLogits:
        vectors, biases = [self.mlm(encoded, spans.positions)], [self.mlm.bias[...]]
        if self.objective.sbo:
            vectors.append(self.sbo(encoded, spans.positions, spans.span_starts, spans.span_ends))
            biases.append(self.sbo.bias[...])
        # One product for both heads reads the embeddings, and writes their gradient, only once.
        return self._score(jnp.stack(vectors, axis=1), jnp.stack(biases))

    def __call__(self, rows: MaskedRows) -> PieceLogits:
        return self.piece_logits(self.encode(rows), rows.spans)

    def _score(
        self,
        vectors: Float[Array, "batch heads targets hidden"],
        biases: Float[Array, "heads vocab"],
    ) -> PieceLogits:
        tied = self.encoder.tokens.embedding[...].astype(vectors.dtype)
        if spare := -len(tied) % self.execution.vocab_multiple:
            tied = jnp.pad(tied, [(0, spare), (0, 0)])
            biases = jnp.pad(biases, [(0, 0), (0, spare)], constant_values=_NEVER)
        scores = jnp.einsum("bhtd,vd->bhtv", vectors, tied, preferred_element_type=jnp.float32)
        return add_biases(self.execution.shard_rows(scores), biases, self.execution)


@dataclasses.dataclass(frozen=True)
class SpanObjective:
    config: Config
    vocabulary: MaskingVocabulary

    @classmethod
    def without_data(cls, config: Config, vocab_size: int) -> Self:
        """The same programs as for any corpus with a vocabulary of this size."""
        ids = {"pad_id": 0, "cls_id": 2, "sep_id": 3, "mask_id": 4}
        return cls(config, MaskingVocabulary.from_counts(np.ones(vocab_size), **ids))

    def with_paper_masking(self) -> Self:
        sections = {**self.config.sections, "masking": MaskingConfig()}
        return dataclasses.replace(self, config=dataclasses.replace(self.config, sections=sections))

    @property
    def vocab_size(self) -> int:
        return len(self.vocabulary.cumulative_counts)

    def build_model(self, execution: Execution, rngs: nnx.Rngs) -> PretrainingModel:
        return PretrainingModel(self.config, self.vocab_size, execution, rngs)

    def augment(self, key: PRNGKeyArray, row: dict[str, Array]) -> MaskedRows:
        tokens, vocabulary = row["tokens"], self.vocabulary
        spans = mask_spans(
            key,
            tokens,
            row["word_starts"],
            vocabulary,
            self.config.masking,
            row.get("phrase_lengths"),
        )
        is_real = tokens != vocabulary.pad_id
        rows = MaskedRows(spans, is_real * jnp.cumsum(tokens == vocabulary.cls_id))
        if not self.config.objective.nsp:
            return rows
        is_second = jnp.arange(len(tokens)) > jnp.argmax(tokens == vocabulary.sep_id)
        return rows._replace(token_types=is_second.astype(jnp.int32), is_next=row["is_next"])

    def measure(
        self, model: PretrainingModel, batch: MaskedRows, dropout_keys: DropoutKeys
    ) -> Measures:
        encoded, spans, losses, others = model.encode(batch, dropout_keys), batch.spans, {}, {}
        each = cross_entropy(model.piece_logits(encoded, spans), spans.labels[:, None])
        for index, (head, counted) in enumerate(self.targets_of_heads(spans).items()):
            losses[f"{head}_loss"] = Mean(each[:, index].sum(1, where=counted), counted.sum(1))
        if "sbo_loss" in losses and (weight := self.config.objective.sbo_weight) != 1:
            total, count = others["sbo_loss"] = losses.pop("sbo_loss")
            losses["weighted_sbo_loss"] = Mean(weight * total, count)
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
        sbo = 3 * hidden + model.sbo_position_size + self.vocab_size
        heads = hidden * (hidden + self.vocab_size + sbo * self.config.objective.sbo)
        return architecture_of(model).flops(length) + 6 * heads * max_targets(
            length, self.config.masking
        )
