"""The encoder with the heads of pre-training, and the rows that it reads."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float, Int

from spanbert_jax.config.registry import LOSSES
from spanbert_jax.config.schema import Config
from spanbert_jax.masking.masker import MaskedSpans
from spanbert_jax.models.architecture import architecture_of
from spanbert_jax.models.dropout import DropoutKeys
from spanbert_jax.models.encoder import Hidden
from spanbert_jax.models.execution import Execution, add_biases, similarities
from spanbert_jax.models.heads import SpanBoundaryHead
from spanbert_jax.models.layers import dense
from spanbert_jax.pretraining.selection import Question
from spanbert_jax.tasks.qa.head import answer_head

PieceLogits = Float[Array, "batch heads targets vocab"]  # MLM, then SBO.
_NEVER = -1e9  # The score of a piece that only pads the vocabulary.


class MaskedRows(NamedTuple):
    spans: MaskedSpans
    segment_ids: Int[Array, "*batch length"]  # Blocks count from 1; padding is 0.
    token_types: Int[Array, "*batch length"] | None = None
    is_next: Bool[Array, "*batch"] | None = None  # Only in the two-sequence baseline.
    question: Question | None = None  # Only with span selection.
    negatives: Int[Array, "*batch negatives"] | None = None  # They stand for the vocabulary.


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
        if self.objective.selection_weight:
            self.pooler = architecture.pooler("QuestionAnswering", execution, rngs)
            self.qa = answer_head(sizes.hidden_size, rngs)
        for name in self.objective.losses:
            setattr(self, name, LOSSES.configured(name, config)(sizes, vocab_size, rngs=rngs))

    def encode(self, rows: MaskedRows, dropout_keys: DropoutKeys = None) -> Hidden:
        inputs, types = rows.spans.inputs, rows.token_types
        return self.encoder(inputs, rows.segment_ids, token_types=types, dropout_keys=dropout_keys)

    def piece_logits(self, encoded: Hidden, spans: MaskedSpans) -> PieceLogits:
        # One product for both heads reads the embeddings, and writes their gradient, only once.
        return self._score(*self._predictions(encoded, spans))

    def sampled_losses(
        self,
        encoded: Hidden,
        spans: MaskedSpans,
        negatives: Int[Array, "batch negatives"],
        log_counts: Float[Array, "batch negatives"],
    ) -> Float[Array, "batch heads targets"]:
        """Estimates the softmax's sum from a sample, given each draw's expected count in it."""
        vectors, biases = self._predictions(encoded, spans)
        tied, biases = self.encoder.tokens.embedding[...], biases.T
        score = functools.partial(jnp.einsum, preferred_element_type=jnp.float32)
        right = score("bhtd,btd->bht", vectors, tied[spans.labels].astype(vectors.dtype))
        right += biases[spans.labels].swapaxes(1, 2)
        wrong = score("bhtd,bnd->bhtn", vectors, tied[negatives].astype(vectors.dtype))
        wrong += (biases[negatives] - log_counts[..., None]).swapaxes(1, 2)[:, :, None]
        is_right = spans.labels[:, None, :, None] == negatives[:, None, None]
        return jax.nn.softplus(jax.nn.logsumexp(jnp.where(is_right, _NEVER, wrong), -1) - right)

    def edge_logits(self, encoded: Hidden, rows: MaskedRows) -> Float[Array, "batch 2 length"]:
        """The scores of each token as the answer's start, and as its end."""
        scores = self.qa(self.pooler(encoded, rows.segment_ids) if self.pooler else encoded)
        return jnp.where(rows.segment_ids[:, None] > 0, scores.swapaxes(1, 2), _NEVER)

    def __call__(self, rows: MaskedRows) -> PieceLogits:
        return self.piece_logits(self.encode(rows), rows.spans)

    def _predictions(
        self, encoded: Hidden, spans: MaskedSpans
    ) -> tuple[Float[Array, "batch heads targets hidden"], Float[Array, "heads vocab"]]:
        """Each head's vectors, and its biases."""
        vectors, biases = [self.mlm(encoded, spans.positions)], [self.mlm.bias[...]]
        if self.objective.sbo:
            vectors.append(self.sbo(encoded, spans.positions, spans.span_starts, spans.span_ends))
            biases.append(self.sbo.bias[...])
        return jnp.stack(vectors, axis=1), jnp.stack(biases)

    def _score(
        self,
        vectors: Float[Array, "batch heads targets hidden"],
        biases: Float[Array, "heads vocab"],
    ) -> PieceLogits:
        tied = self.encoder.tokens.embedding[...].astype(vectors.dtype)
        if spare := -len(tied) % self.execution.vocab_multiple:
            tied = jnp.pad(tied, [(0, spare), (0, 0)])
            biases = jnp.pad(biases, [(0, 0), (0, spare)], constant_values=_NEVER)
        scores = similarities(vectors.reshape(-1, tied.shape[1]), tied, self.execution)
        scores = scores.reshape(*vectors.shape[:-1], -1)
        return add_biases(self.execution.shard_rows(scores), biases, self.execution)
