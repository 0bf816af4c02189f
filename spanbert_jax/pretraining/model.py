"""The model that is pre-trained: an encoder, and one module for each loss."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from spanbert_jax.config.registry import LOSSES
from spanbert_jax.config.schema import Config
from spanbert_jax.masking.masker import MaskedSpans
from spanbert_jax.models.architecture import architecture_of
from spanbert_jax.models.dropout import DropoutKeys, call_with_dropout, fork
from spanbert_jax.models.encoder import Hidden
from spanbert_jax.models.execution import Execution
from spanbert_jax.pretraining.loss import EncodedBatch, MaskedBatch, TokenPredictions
from spanbert_jax.pretraining.mlm import MaskedLanguageLoss
from spanbert_jax.pretraining.nsp import NextSentenceLoss
from spanbert_jax.pretraining.sbo import SpanBoundaryLoss
from spanbert_jax.pretraining.selection import SpanSelectionLoss
from spanbert_jax.pretraining.tied_softmax import TiedSoftmax, TokenLogits

_FIRST_LOSS_DROPOUT_STREAM = 2  # The encoder uses the streams before it.


class PretrainingModel(nnx.Module):
    """An encoder with the losses that the config's `objective` section switches on.

    An attribute's name is also the prefix of its weights in a checkpoint.
    """

    def __init__(
        self, config: Config, vocab_size: int, execution: Execution, rngs: nnx.Rngs
    ) -> None:
        """Build the encoder and the head of each pre-training loss that the config switches on."""
        self.execution, self.objective = execution, config.objective
        architecture = architecture_of(config.model)
        self.encoder = architecture.encoder(vocab_size, execution, rngs)
        self.mlm = MaskedLanguageLoss(config.model, vocab_size, execution, rngs=rngs)
        if self.objective.sbo:
            self.sbo = SpanBoundaryLoss(config.model, vocab_size, execution, rngs=rngs)
        if self.objective.nsp:
            self.pooler = architecture.pooler("SequenceClassification", execution, rngs)
            self.nsp = NextSentenceLoss(config.model, vocab_size, rngs=rngs)
        if self.objective.selection_weight:
            # Question answering finds its head under these two names.
            self.pooler = architecture.pooler("QuestionAnswering", execution, rngs)
            self.qa = SpanSelectionLoss(config.model, vocab_size, rngs=rngs)
        for name in self.objective.losses:
            user_loss = LOSSES.configured(name, config)
            setattr(self, name, user_loss(config.model, vocab_size, rngs=rngs))

    def loss_module(self, name: str) -> Any:
        """Return the Flax module that computes the named pre-training loss, such as "mlm"."""
        is_span_selection = name == "selection" and self.objective.selection_weight
        return self.qa if is_span_selection else getattr(self, name)

    def encode(self, batch: MaskedBatch, dropout_keys: DropoutKeys = None) -> Hidden:
        """Run the encoder on masked sequences, and return a vector for each token."""
        return self.encoder(
            batch.spans.inputs,
            batch.segment_ids,
            token_types=batch.token_types,
            dropout_keys=dropout_keys,
        )

    def apply_losses(
        self, hidden: Hidden, batch: MaskedBatch, dropout_keys: DropoutKeys = None
    ) -> dict[str, Any]:
        """Call every loss on the encoder's output, and return their results by name."""
        pooler = getattr(self, "pooler", None)
        pooled = pooler(hidden, batch.segment_ids) if pooler else hidden
        results = {}
        for stream, name in enumerate(self.objective.loss_weights, _FIRST_LOSS_DROPOUT_STREAM):
            loss = _LossWithEmbeddings(self.loss_module(name), self.encoder.tokens.embedding[...])
            keys = fork(dropout_keys, stream)
            results[name] = call_with_dropout(loss, keys, batch, hidden, pooled)
        return results

    def tied_softmax(self, predictions: Mapping[str, TokenPredictions]) -> TiedSoftmax:
        """Combine several heads' vectors for the masked tokens in one softmax over the vocabulary.

        Its weights are the input embeddings. It has an axis for the heads, in the order of
        `predictions`.
        """
        return TiedSoftmax(
            vectors=jnp.stack([result.vectors for result in predictions.values()], axis=1),
            biases=jnp.stack([self.loss_module(name).bias[...] for name in predictions]),
            embeddings=self.encoder.tokens.embedding[...],
            execution=self.execution,
        )

    def token_logits(self, hidden: Hidden, spans: MaskedSpans) -> TokenLogits:
        """Return the logits over the vocabulary for each masked token, given the encoder's output.

        Their second axis has the masked language modelling head, and then the span boundary head if
        the model has one.
        """
        inputs = MaskedBatch(spans, segment_ids=jnp.ones_like(spans.inputs))
        batch = EncodedBatch(self.encoder.tokens.embedding[...], inputs, hidden, hidden)
        names = ("mlm", "sbo") if self.objective.sbo else ("mlm",)
        return self.tied_softmax({name: self.loss_module(name)(batch) for name in names}).logits()

    def __call__(self, batch: MaskedBatch) -> TokenLogits:
        """Encode masked sequences without dropout, and return the logits for each masked token.

        Their second axis has the masked language modelling head, and then the span boundary head if
        the model has one.
        """
        return self.token_logits(self.encode(batch), batch.spans)


class _LossWithEmbeddings(nnx.Module):
    """Binds a loss to the embeddings, its one input that has no batch axis.

    `call_with_dropout` can then apply the loss to each sequence separately.
    """

    def __init__(self, loss: Any, embeddings: Array) -> None:
        """Bind a pre-training loss to the token embeddings, its one input without a batch axis."""
        self.loss, self.embeddings = loss, embeddings

    def __call__(self, inputs: MaskedBatch, hidden: Hidden, pooled: Hidden) -> Any:
        """Call the wrapped pre-training loss on masked inputs and the encoder's outputs for them.

        `pooled` is `hidden` after the model's pooler. The loss also gets the token embeddings.
        """
        return self.loss(EncodedBatch(self.embeddings, inputs, hidden, pooled))
