"""SpanBERT's pre-training objective: mask spans, then predict each masked piece twice,
from its own position (MLM) and from the boundaries of its span (SBO)."""

import dataclasses
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from spanbert_jax.config import Config
from spanbert_jax.masking import MaskedSpans, MaskingVocabulary, mask_spans, max_targets
from spanbert_jax.model.dropout import DropoutKeys
from spanbert_jax.model.encoder import Encoder
from spanbert_jax.model.execution import Execution
from spanbert_jax.model.heads import MaskedLanguageHead, SpanBoundaryHead
from spanbert_jax.model.layers import cross_entropy, dense
from spanbert_jax.model.products import add_biases
from spanbert_jax.model.token_model import encoder_flops
from spanbert_jax.training.task import Mean

PieceLogits = Float[Array, "batch heads targets vocab"]  # MLM, then SBO.


class MaskedRows(NamedTuple):
    spans: MaskedSpans
    segment_ids: Int[Array, "*batch length"]  # Blocks count from 1; padding is 0.
    # Only in the two-segment baseline:
    token_types: Int[Array, "*batch length"] | None = None
    is_next: Bool[Array, "*batch"] | None = None


class Logits(NamedTuple):
    pieces: PieceLogits
    is_next: Float[Array, "batch 2"] | None = None


class PretrainingModel(nnx.Module):
    def __init__(
        self, config: Config, vocab_size: int, execution: Execution, rngs: nnx.Rngs
    ) -> None:
        self.execution, self.objective, sizes = execution, config.objective, config.model
        self.encoder = Encoder(sizes, vocab_size, rngs=rngs, execution=execution)
        self.mlm = MaskedLanguageHead(sizes, vocab_size, rngs=rngs, execution=execution)
        if config.objective.sbo:
            self.sbo = SpanBoundaryHead(sizes, vocab_size, rngs=rngs, execution=execution)
        if config.objective.nsp:
            self.pooler = dense(sizes.hidden_size, sizes.hidden_size, execution, rngs)
            self.nsp = dense(sizes.hidden_size, 2, Execution(), rngs)

    def __call__(self, rows: MaskedRows, dropout_keys: DropoutKeys = None) -> Logits:
        spans = rows.spans
        encoded = self.encoder(
            spans.inputs, rows.segment_ids, token_types=rows.token_types, dropout_keys=dropout_keys
        )
        vectors, biases = [self.mlm(encoded, spans.positions)], [self.mlm.bias[...]]
        if self.objective.sbo:
            vectors.append(self.sbo(encoded, spans.positions, spans.span_starts, spans.span_ends))
            biases.append(self.sbo.bias[...])
        # One product for both heads reads the embeddings, and writes their gradient, only once.
        pieces = self._score(jnp.stack(vectors, axis=1), jnp.stack(biases))
        if not self.objective.nsp:
            return Logits(pieces)
        return Logits(pieces, self.nsp(jnp.tanh(self.pooler(encoded[:, 0]))))

    def _score(
        self,
        vectors: Float[Array, "batch heads targets hidden"],
        biases: Float[Array, "heads vocab"],
    ) -> PieceLogits:
        tied = self.encoder.tokens.embedding[...].astype(vectors.dtype)
        scores = jnp.einsum("bhtd,vd->bhtv", vectors, tied, preferred_element_type=jnp.float32)
        return add_biases(self.execution.shard_rows(scores), biases, self.execution)


@dataclasses.dataclass(frozen=True)
class Pretraining:
    config: Config
    vocabulary: MaskingVocabulary

    @classmethod
    def without_data(cls, config: Config, vocab_size: int) -> Self:
        """The same programs as for any corpus with a vocabulary of this size."""
        ids = {"pad_id": 0, "cls_id": 2, "sep_id": 3, "mask_id": 4}
        return cls(config, MaskingVocabulary.from_counts(np.ones(vocab_size), **ids))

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
    ) -> dict[str, Mean]:
        logits, each_row = model(batch, dropout_keys), jnp.ones(len(batch.segment_ids))
        means = {"tokens": Mean((batch.segment_ids > 0).sum(axis=1), each_row)}
        losses = cross_entropy(logits.pieces, batch.spans.labels[:, None])
        for index, (head, counted) in enumerate(self.targets_of_heads(batch.spans).items()):
            means[f"{head}_loss"] = Mean(losses[:, index].sum(1, where=counted), counted.sum(1))
        if batch.is_next is not None and logits.is_next is not None:
            labels = jnp.where(batch.is_next, 0, 1)  # As BERT numbers them.
            means["nsp_loss"] = Mean(cross_entropy(logits.is_next, labels), each_row)
            means["nsp_accuracy"] = Mean(100 * (logits.is_next.argmax(1) == labels), each_row)
        return means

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
        return encoder_flops(model, length) + 6 * heads * max_targets(length, self.config.masking)
