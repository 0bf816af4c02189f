"""What a loss may ask of its run while it is built: a new encoder, or a trained model."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
from flax import nnx
from jaxtyping import Array, Float

from spanbert_jax.config.schema import Config, ModelConfig
from spanbert_jax.masking.masker import MaskingVocabulary
from spanbert_jax.models.abstract import AbstractModel
from spanbert_jax.models.architecture import architecture_of
from spanbert_jax.models.encoder import BaseEncoder, Hidden
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.weights import Pretrained, module_of
from spanbert_jax.pretraining.loss import TargetVectors
from spanbert_jax.pretraining.mlm import MaskedLanguageLoss
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.base import Tokenizer

ModelReader = Callable[[str], Pretrained]


class LoadedModel(nnx.Module):
    """A trained encoder, with its MLM head if it has one. It is called as an encoder is.

    Attributes:
      config: The model's sizes, such as `hidden_size`.
      encoder: Its encoder.
    """

    def __init__(self, source: Pretrained, execution: Execution, rngs: nnx.Rngs) -> None:
        """Build modules of the same shapes as those of `source`."""
        self.name, self.config = source.name, source.config.model
        vocab_size = len(source.tokenizer.vocabulary)
        self.encoder = architecture_of(self.config).encoder(vocab_size, execution, rngs)
        if source.has_module("mlm"):
            self.mlm = MaskedLanguageLoss(self.config, vocab_size, execution, rngs=rngs)

    def __call__(self, *arguments: Any, **named_arguments: Any) -> Hidden:
        """Return the encoder's vector for each token."""
        return self.encoder(*arguments, **named_arguments)

    def mlm_logits(self, vectors: TargetVectors) -> Float[Array, "batch targets vocab"]:
        """Return the MLM head's logits over the vocabulary for some of the encoder's vectors."""
        if not hasattr(self, "mlm"):
            raise UserError(
                f"{self.name} has no MLM head, so it cannot predict tokens. Use a model that was "
                "saved with its pre-training heads."
            )
        return self.mlm.logits(vectors, self.encoder.tokens.embedding[...])


def reader_for(read_model: ModelReader, config: Config, tokenizer: Tokenizer | None) -> ModelReader:
    """Return a function that reads each model once, and checks that it shares the run's tokens."""

    @functools.cache
    def read(name: str) -> Pretrained:
        """Read the model with this path or hub name."""
        with jax.core.eval_context():  # A loss is built while JAX traces, but reading must run now.
            model = read_model(name)
        model.check_has_weights("a pre-training loss")
        if tokenizer and list(model.tokenizer.vocabulary) != list(tokenizer.vocabulary):
            raise UserError(
                f"A loss loads {name}, whose vocabulary is not this run's, so it would misread the "
                f"token ids. Set --config.data.tokenizer={name}, or load another model."
            )
        if not config.objective.selection_weight:
            return model
        # Span selection uses the second token type, which the model may never have trained.
        encoder = {key: x for key, x in model.weights.items() if module_of(key) == "encoder"}
        initial = architecture_of(model.config.model).initial_finetuning_weights(encoder)
        return dataclasses.replace(model, weights=model.weights | initial)

    return read


@dataclasses.dataclass(frozen=True)
class LossContext:
    """What a loss gets if its constructor has an argument named `context`.

    Attributes:
      config: The whole config of the run, which is read-only.
      vocabulary: The ids of the special tokens, such as `mask_id`, and the tokens' frequencies.
      execution: The precision and the kernels that the run computes with.
      read_model: Reads a trained model. It is None where no model can be needed.
    """

    config: Config
    vocabulary: MaskingVocabulary
    execution: Execution
    read_model: ModelReader | None = None

    def new_encoder(self, rngs: nnx.Rngs, **sizes: Any) -> BaseEncoder:
        """Build a second encoder of the run's architecture, with random weights.

        Args:
          rngs: The source of the initial weights.
          **sizes: The keys of the `model` section in which it differs, such as `num_layers=2`.
        """
        config: ModelConfig = dataclasses.replace(self.config.model, **sizes)
        vocab_size = len(self.vocabulary.cumulative_counts)
        return architecture_of(config).encoder(vocab_size, self.execution, rngs)

    def load(self, name: str) -> LoadedModel:
        """Load a trained model that has the same vocabulary as the run.

        Args:
          name: A work directory, an exported folder or a name on the Hugging Face hub.
        """
        assert self.read_model, "This objective was made without a way to read models."
        source = self.read_model(name)
        if (positions := source.config.model.max_positions) < self.config.data.max_length:
            raise UserError(
                f"A loss loads {name}, which reads at most {positions} tokens. Lower "
                f"data.max_length from {self.config.data.max_length}, or load another model."
            )
        model = AbstractModel(functools.partial(LoadedModel, source, self.execution))
        return model.bind(model.select_params(source.weights))
