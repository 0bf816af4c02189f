"""The model that is pre-trained: an encoder, and one module for each loss."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax.numpy as jnp
from flax import nnx

from spanbert_jax.config.registry import LOSSES
from spanbert_jax.config.schema import Config
from spanbert_jax.masking.masker import MaskedSpans
from spanbert_jax.models.architecture import architecture_of
from spanbert_jax.models.dropout import DropoutKeys, call_with_dropout, fork
from spanbert_jax.models.encoder import Hidden
from spanbert_jax.models.execution import Execution
from spanbert_jax.pretraining.anchor import AnchorLoss
from spanbert_jax.pretraining.context import LossContext
from spanbert_jax.pretraining.loss import EncodedBatch, MaskedBatch, TokenPredictions, loss_weights
from spanbert_jax.pretraining.mlm import MaskedLanguageLoss
from spanbert_jax.pretraining.nsp import NextSentenceLoss
from spanbert_jax.pretraining.sbo import SpanBoundaryLoss
from spanbert_jax.pretraining.selection import SpanSelectionLoss
from spanbert_jax.pretraining.tied_softmax import TiedSoftmax, TokenLogits
from spanbert_jax.runtime.errors import UserError

_FIRST_LOSS_DROPOUT_STREAM = 2  # The encoder uses the streams before it.
_REWRITE_DROPOUT_STREAM = 2**20  # No loss has this stream.


class PretrainingModel(nnx.Module):
    """An encoder with the losses that the config's `objective` section switches on.

    An attribute's name is also the prefix of its weights in a checkpoint.
    """

    def __init__(
        self,
        config: Config,
        vocab_size: int,
        execution: Execution,
        rngs: nnx.Rngs,
        context: LossContext | None = None,
    ) -> None:
        """Build the encoder and the head of each pre-training loss that the config switches on.

        `context` is needed only if the config adds losses to those of the paper.
        """
        self.execution, self.objective = execution, config.objective
        self.loss_names = tuple(loss_weights(config))
        architecture = architecture_of(config.model)
        self.encoder = architecture.encoder(vocab_size, execution, rngs)
        if "mlm" in self.loss_names:
            self.mlm = MaskedLanguageLoss(config.model, vocab_size, execution, rngs=rngs)
        if "sbo" in self.loss_names:
            self.sbo = SpanBoundaryLoss(config.model, vocab_size, execution, rngs=rngs)
        if self.objective.nsp:
            self.pooler = architecture.pooler("SequenceClassification", execution, rngs)
            self.nsp = NextSentenceLoss(config.model, vocab_size, rngs=rngs)
        if self.objective.selection_weight:
            # Question answering finds its head under these two names.
            self.pooler = architecture.pooler("QuestionAnswering", execution, rngs)
            self.qa = SpanSelectionLoss(config.model, vocab_size, rngs=rngs)
        for name, loss in build_added_losses(config, vocab_size, rngs, context).items():
            setattr(self, name, loss)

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

    def rewrite(
        self, batch: MaskedBatch, dropout_keys: DropoutKeys = None
    ) -> tuple[MaskedBatch, dict[str, Any]]:
        """Let each loss that has a method `rewrite` change the tokens that the encoder will read.

        Returns:
          The new batch, and whatever those losses hand on to their own `__call__`, by their names.
        """
        handed_on = {}
        for stream, name in enumerate(self.loss_names, _FIRST_LOSS_DROPOUT_STREAM):
            if not hasattr(self.loss_module(name), "rewrite"):
                continue
            keys = fork(fork(dropout_keys, _REWRITE_DROPOUT_STREAM), stream)
            tokens = self._call_loss(name, "rewrite", keys, batch, None, None)
            if isinstance(tokens, tuple):
                tokens, handed_on[name] = tokens
            inputs = batch.spans.inputs
            if jnp.shape(tokens) != inputs.shape or not jnp.issubdtype(tokens.dtype, jnp.integer):
                raise UserError(
                    f"{name}.rewrite must return token ids of shape [batch, length], which is "
                    f"{inputs.shape}. If you have one id for each masked token, return "
                    "batch.replace_targets(ids)."
                )
            batch = batch._replace(spans=batch.spans._replace(inputs=tokens))
        return batch, handed_on

    def apply_losses(
        self,
        hidden: Hidden,
        batch: MaskedBatch,
        dropout_keys: DropoutKeys = None,
        handed_on: Mapping[str, Any] = {},
        only: Iterable[str] | None = None,
    ) -> dict[str, Any]:
        """Call every loss on the encoder's output, and return their results by name.

        `handed_on` comes from `rewrite`. If `only` names some losses, the others are skipped.
        """
        pooler = getattr(self, "pooler", None)
        pooled = pooler(hidden, batch.segment_ids) if pooler else hidden
        results = {}
        for stream, name in enumerate(self.loss_names, _FIRST_LOSS_DROPOUT_STREAM):
            if only is None or name in only:
                keys = fork(dropout_keys, stream)
                extra = [handed_on[name]] if name in handed_on else []
                results[name] = self._call_loss(
                    name, "__call__", keys, batch, hidden, pooled, *extra
                )
        return results

    def _call_loss(self, name: str, method: str, keys: DropoutKeys, *arrays: Any) -> Any:
        """Call a method of a loss with an `EncodedBatch`, and give its layers their dropout."""

        def call(
            loss: Any, keys: DropoutKeys, inputs: Any, hidden: Any, pooled: Any, *extra: Any
        ) -> Any:
            """Call the method on the whole batch, or on one sequence if the loss has dropout."""
            batch = EncodedBatch(self, inputs, hidden, pooled, keys, f"{name}.{method}")
            return getattr(loss, method)(batch, *extra)

        return call_with_dropout(_BoundLoss(self.loss_module(name), call), keys, keys, *arrays)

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
        batch = EncodedBatch(self, inputs, hidden, hidden)
        names = [name for name in ("mlm", "sbo") if name in self.loss_names]
        return self.tied_softmax({name: self.loss_module(name)(batch) for name in names}).logits()

    def __call__(self, batch: MaskedBatch) -> TokenLogits:
        """Encode masked sequences without dropout, and return the logits for each masked token.

        Their second axis has the masked language modelling head, and then the span boundary head if
        the model has one.
        """
        return self.token_logits(self.encode(batch), batch.spans)


def added_loss_names(config: Config) -> list[str]:
    """Return the names of the user's losses that are switched on, and "anchor" if that is."""
    added = {*config.objective.losses, "anchor"}
    return [name for name in loss_weights(config) if name in added]


def build_added_losses(
    config: Config, vocab_size: int, rngs: nnx.Rngs, context: LossContext | None
) -> dict[str, nnx.Module]:
    """Build the modules of the losses that `added_loss_names` returns, by name."""
    modules = {}
    for name in added_loss_names(config):
        is_users = name in config.objective.losses
        build: Any = LOSSES.configured(name, config) if is_users else AnchorLoss
        loss_class = LOSSES[name] if is_users else AnchorLoss
        argument = inspect.signature(loss_class.__init__).parameters.get("context")
        extra = {"context": context} if argument and argument.default is argument.empty else {}
        modules[name] = build(config.model, vocab_size, rngs=rngs, **extra)
    return modules


class _BoundLoss(nnx.Module):
    """Binds a loss to a function that calls it, and that holds whatever has no batch axis.

    `call_with_dropout` can then apply the loss to each sequence separately.
    """

    def __init__(self, loss: Any, call: Callable[..., Any]) -> None:
        """Keep the loss's module, and the function that takes it as its first argument."""
        self.loss, self.call = loss, call

    def __call__(self, *arrays: Any) -> Any:
        """Call the loss on arrays whose first axis runs over the sequences."""
        return self.call(self.loss, *arrays)
