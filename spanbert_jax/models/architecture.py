"""What an architecture declares, so that every task, the hub and the planner can use it."""

import abc
from typing import Any, ClassVar

from flax import nnx
from jaxtyping import Array, Float

from spanbert_jax.config.keys import Settings
from spanbert_jax.config.registry import ARCHITECTURES
from spanbert_jax.config.schema import ModelConfig
from spanbert_jax.models.dropout import DropoutKeys
from spanbert_jax.models.encoder import BaseEncoder
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.tensor_names import TensorNames
from spanbert_jax.models.weights import Weights
from spanbert_jax.tokenizers.backends import Tokenizer
from spanbert_jax.tokenizers.template import Template


class Architecture(abc.ABC):
    """A head is named as in transformers' classes: MaskedLM, QuestionAnswering, and so on."""

    class_prefix: ClassVar[str]  # Of those classes.
    model_types: ClassVar[tuple[str, ...]]  # As a config.json has them.
    separators: ClassVar[int] = 1  # Between the two texts of a pair.
    tensors: ClassVar[TensorNames]  # Of the model without a head.
    head_tensors: ClassVar[dict[str, TensorNames]]  # `output` stands for a task's last layer.
    tied_tensors: ClassVar[dict[str, str]]  # Some files repeat these weights of ours.
    # For files that come without a config.json or a tokenizer, or with more than weights:
    config_files: ClassVar[tuple[str, ...]] = ()
    usual_tokenizers: ClassVar[dict[int, str]] = {}  # By the number of pieces.
    pickled_classes: ClassVar[tuple[str, ...]] = ()

    def __init__(self, config: ModelConfig) -> None:
        self.config = config

    @abc.abstractmethod
    def encoder(self, vocab_size: int, execution: Execution, rngs: nnx.Rngs) -> BaseEncoder: ...

    @abc.abstractmethod
    def mlm_head(self, vocab_size: int, execution: Execution, rngs: nnx.Rngs) -> Any:
        """Is called as `MaskedLanguageHead` is, and has its `bias`."""

    @abc.abstractmethod
    def pooler(self, head: str, execution: Execution, rngs: nnx.Rngs) -> Any:
        """What lies between the encoder and that head's last layer, or None.

        It takes the vectors and the segment ids. A whole input's result is at its first token.
        """

    @abc.abstractmethod
    def flops(self, length: int) -> int:
        """Of the encoder's forward and backward pass over one row."""

    def template(self, tokenizer: Tokenizer) -> Template:
        return Template(tokenizer.special, self.separators)

    def for_finetuning(self, weights: Weights) -> Weights:
        """Sensible starts for what pre-training has left untrained or absent."""
        return {}

    @classmethod
    def standard_name(cls, tensor: str) -> str:
        """Undoes the other spellings that files have."""
        return tensor

    @classmethod
    @abc.abstractmethod
    def read_config(cls, theirs: dict[str, Any], weights: Weights, origin: str) -> Settings:
        """Our keys for a config.json. Sizes come from the weights, as it may be absent or wrong."""

    @abc.abstractmethod
    def write_config(self) -> dict[str, Any]:
        """The architecture's part of a config.json."""


class EncoderModel(nnx.Module):
    """An encoder as a model over packed rows. Fine-tuning heads extend it."""

    def __init__(
        self, architecture: Architecture, vocab_size: int, execution: Execution, rngs: nnx.Rngs
    ) -> None:
        self.encoder = architecture.encoder(vocab_size, execution, rngs)

    def __call__(
        self, rows: dict[str, Any], dropout_keys: DropoutKeys = None
    ) -> Float[Array, "batch length outputs"]:
        tokens, segment_ids, types = rows["tokens"], rows["segment_ids"], rows["token_types"]
        return self.encoder(tokens, segment_ids, token_types=types, dropout_keys=dropout_keys)


def architecture_of(config: ModelConfig) -> Architecture:
    return ARCHITECTURES[config.architecture](config)
