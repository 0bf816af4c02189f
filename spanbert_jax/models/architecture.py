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
from spanbert_jax.models.heads import MaskedLanguageHead
from spanbert_jax.models.tensor_names import TensorNames
from spanbert_jax.models.weights import Weights
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.base import Framing, Tokenizer
from spanbert_jax.tokenizers.template import Template

# Ours for each of transformers' names. An export has the first that fits.
_ACTIVATIONS = {
    **dict.fromkeys(("gelu", "gelu_python"), "gelu"),
    **dict.fromkeys(("gelu_new", "gelu_pytorch_tanh", "gelu_fast"), "gelu_tanh"),
    **dict.fromkeys(("silu", "swish"), "silu"),
    "relu": "relu",
}


class Architecture(abc.ABC):
    """A head is named as in transformers' classes: MaskedLM, QuestionAnswering, and so on."""

    class_prefix: str  # Of those classes.
    model_types: ClassVar[tuple[str, ...]]  # As a config.json has them.
    encoder_class: ClassVar[type[Any]]  # A `BaseEncoder`, with the arguments of the public one.
    framing: ClassVar[Framing] = Framing(separators=1, token_types=True)
    usual_epsilon: ClassVar[float] = 1e-12
    has_biases: ClassVar[bool] = True
    head_shares_activation: ClassVar[bool] = False  # Otherwise the MLM head's is GELU.
    # The keys of a config.json for `model.activation`, `model.dropout` and `attention_dropout`.
    config_names: ClassVar[tuple[str, str, str]]
    usual_dropout: ClassVar[float] = 0.1
    tensors: ClassVar[TensorNames]  # Of the model without a head.
    head_tensors: ClassVar[dict[str, TensorNames]]  # `output` stands for a task's last layer.
    tied_tensors: ClassVar[dict[str, str]]  # Some files repeat these weights of ours.
    # For files that come without a config.json or a tokenizer, or with more than weights:
    config_files: ClassVar[tuple[str, ...]] = ()
    usual_tokenizers: ClassVar[dict[int, str]] = {}  # By the number of pieces.
    pickled_classes: ClassVar[tuple[str, ...]] = ()

    def __init__(self, config: ModelConfig) -> None:
        self.config, self.model_type = config, self.model_types[0]

    @property
    def epsilon(self) -> float:
        return self.config.norm_epsilon or self.usual_epsilon

    def encoder(self, vocab_size: int, execution: Execution, rngs: nnx.Rngs) -> BaseEncoder:
        return self.encoder_class(self.config, vocab_size, rngs=rngs, execution=execution)

    def mlm_head(self, vocab_size: int, execution: Execution, rngs: nnx.Rngs) -> MaskedLanguageHead:
        return MaskedLanguageHead(
            self.config,
            vocab_size,
            rngs=rngs,
            execution=execution,
            epsilon=self.epsilon,
            use_bias=self.has_biases,
            activation=self.config.activation if self.head_shares_activation else "gelu",
        )

    @abc.abstractmethod
    def pooler(self, head: str, execution: Execution, rngs: nnx.Rngs) -> Any:
        """What lies between the encoder and that head's last layer, or None.

        It takes the vectors and the segment ids. A whole input's result is at its first token.
        """

    @abc.abstractmethod
    def flops(self, length: int) -> int:
        """Of the encoder's forward and backward pass over one row."""

    def local_reach(self) -> int | None:
        """How far a token looks in the layers that attend only nearby, if there are any."""

    def template(self, tokenizer: Tokenizer) -> Template:
        """A published tokenizer knows best how its model was given pairs."""
        separators, token_types = tokenizer.framing or self.framing
        return Template(tokenizer.special, separators, token_types and self.framing.token_types)

    def for_finetuning(self, weights: Weights) -> Weights:
        """Sensible starts for what pre-training has left untrained or absent."""
        return {}

    @classmethod
    @abc.abstractmethod
    def standard_name(cls, tensor: str) -> str:
        """Undoes the other spellings that files have."""

    @classmethod
    def read_tensors(cls, tensors: Weights) -> Weights:
        """Makes a file's tensors fit the tables."""
        return tensors

    def write_tensors(self, tensors: Weights, tokenizer: Tokenizer) -> Weights:
        """The reverse."""
        return tensors

    @classmethod
    @abc.abstractmethod
    def read_config(cls, theirs: dict[str, Any], weights: Weights, origin: str) -> Settings:
        """Our keys for a config.json. Sizes come from the weights, as it may be absent or wrong."""

    @abc.abstractmethod
    def write_config(self, tokenizer: Tokenizer) -> dict[str, Any]:
        """The architecture's part of a config.json."""

    @classmethod
    def read_shared_keys(cls, theirs: dict[str, Any], origin: str) -> Settings:
        activation, dropout, attention_dropout = cls.config_names
        cls.require(theirs, {activation: tuple(_ACTIVATIONS)}, origin)
        return {
            "model.activation": _ACTIVATIONS[theirs.get(activation) or "gelu"],
            "model.dropout": theirs.get(dropout, cls.usual_dropout),
            "model.attention_dropout": theirs.get(attention_dropout, cls.usual_dropout),
        }

    def write_shared_keys(self) -> dict[str, Any]:
        config = self.config
        activation = next(name for name, own in _ACTIVATIONS.items() if own == config.activation)
        values = activation, config.dropout, config.attention_dropout
        return dict(zip(self.config_names, values, strict=True))

    @classmethod
    def require(
        cls, theirs: dict[str, Any], allowed: dict[str, tuple[Any, ...]], origin: str
    ) -> None:
        """Refuses a variant that would compute something else here."""
        for name, values in allowed.items():
            if theirs.get(name) not in (*values, None):
                raise UserError(
                    f"{origin} is not the usual {cls.class_prefix}: its {name} is "
                    f"{theirs[name]!r}, not {values[0]!r}. Use another model."
                )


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
