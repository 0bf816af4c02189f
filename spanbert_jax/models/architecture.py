"""The interface that an encoder architecture implements for the tasks, the hub and the planner."""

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
from spanbert_jax.models.user_part import UserPart
from spanbert_jax.models.weights import Weights
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.base import Framing, Tokenizer
from spanbert_jax.tokenizers.template import Template

# Maps transformers' names of activation functions to ours. An export uses the first that matches.
_ACTIVATIONS = {
    **dict.fromkeys(("gelu", "gelu_python"), "gelu"),
    **dict.fromkeys(("gelu_new", "gelu_pytorch_tanh", "gelu_fast"), "gelu_tanh"),
    **dict.fromkeys(("silu", "swish"), "silu"),
    "relu": "relu",
}


class Architecture(abc.ABC):
    """A family of encoders: how to build one, and how transformers stores it.

    Heads are named as in transformers' classes: "MaskedLM", "QuestionAnswering" and so on.

    Attributes:
        class_prefix: How the names of transformers' classes for this architecture begin.
        model_types: The values of `model_type` in a config.json that mean this architecture.
        encoder_class: A subclass of `BaseEncoder`, with the arguments of `spanbert_jax.Encoder`.
        layer_class: The subclass of `BaseLayer` that the encoder stacks.
        user_part: In an architecture that a user has registered, the module that they wrote.
        framing: How a pair of texts is joined, unless the tokenizer says otherwise.
        default_epsilon: The epsilon of layer normalisation, unless the config sets one.
        default_dropout: The dropout rate of a model whose config.json gives none.
        has_biases: Whether the dense and normalisation layers of the MLM head have biases.
        head_shares_activation: Whether the MLM head uses the encoder's activation, and not GELU.
        config_names: The keys of a config.json that correspond to `model.activation`,
            `model.dropout` and `model.attention_dropout`.
        tensors: transformers' names for the weights of the model without a head.
        head_tensors: The same for each head. The module `output` stands for a task's last layer.
        tied_tensors: The tensors that some files hold although they repeat one of our weights,
            each with the name of that weight.
        config_files: Other names that a model's config.json may have.
        default_tokenizers: The hub name of the tokenizer for a model that comes without one, by
            the size of its vocabulary.
        pickled_classes: The classes whose instances a PyTorch file may hold beside the weights.
    """

    class_prefix: str
    model_types: ClassVar[tuple[str, ...]]
    encoder_class: ClassVar[type[Any]]
    layer_class: ClassVar[Any]
    user_part: ClassVar[UserPart | None] = None
    framing: ClassVar[Framing] = Framing(separators=1, token_types=True)
    default_epsilon: ClassVar[float] = 1e-12
    default_dropout: ClassVar[float] = 0.1
    has_biases: ClassVar[bool] = True
    head_shares_activation: ClassVar[bool] = False
    config_names: ClassVar[tuple[str, str, str]]
    tensors: ClassVar[TensorNames]
    head_tensors: ClassVar[dict[str, TensorNames]]
    tied_tensors: ClassVar[dict[str, str]]
    config_files: ClassVar[tuple[str, ...]] = ()
    default_tokenizers: ClassVar[dict[int, str]] = {}
    pickled_classes: ClassVar[tuple[str, ...]] = ()

    def __init__(self, config: ModelConfig) -> None:
        """Describe an encoder of this architecture by `config`'s sizes, without building it."""
        self.config = config
        self.model_type = self.model_types[0]

    @property
    def epsilon(self) -> float:
        """The epsilon of this model's layer normalisation."""
        return self.config.norm_epsilon or self.default_epsilon

    def encoder(self, vocab_size: int, execution: Execution, rngs: nnx.Rngs) -> BaseEncoder:
        """Build the encoder, with random weights.

        `execution` sets the dtype and the kernels that the layers compute with.
        """
        return self.encoder_class(self.config, vocab_size, rngs=rngs, execution=execution)

    @abc.abstractmethod
    def pooler(self, head: str, execution: Execution, rngs: nnx.Rngs) -> Any:
        """Build the layers between the encoder and a head's last layer, or return None if none.

        `head` is transformers' name for a task head, such as "QuestionAnswering". The module takes
        the token vectors and the segment ids, which tell packed inputs apart. Its result for a
        whole input is at the position of that input's first token.
        """

    @abc.abstractmethod
    def flops(self, length: int) -> int:
        """Count the FLOPs of the encoder's forward and backward pass over one sequence."""

    def local_reach(self) -> int | None:
        """Return how many tokens to either side local attention sees, or None if there is none."""

    def template(self, tokenizer: Tokenizer) -> Template:
        """Return the template that puts special tokens around this model's inputs.

        A published tokenizer's way of joining two texts is preferred to the architecture's, since
        the model was trained with it.
        """
        separators, token_types = tokenizer.framing or self.framing
        return Template(tokenizer.special, separators, token_types and self.framing.token_types)

    def initial_finetuning_weights(self, weights: Weights) -> Weights:
        """Return initial values for weights that fine-tuning needs but pre-training did not train.

        An example is BERT's pooler. `weights` are those of the pre-trained model.
        """
        return {}

    @classmethod
    @abc.abstractmethod
    def standard_name(cls, tensor: str) -> str:
        """Convert a tensor's name in a checkpoint to the name that transformers now uses for it."""

    @classmethod
    def read_tensors(cls, tensors: Weights) -> Weights:
        """Adjust a checkpoint's tensors to the names and shapes that this architecture needs."""
        return tensors

    def write_tensors(self, tensors: Weights, tokenizer: Tokenizer) -> Weights:
        """Adjust the tensors of a model that is being exported to what transformers expects."""
        return tensors

    @classmethod
    @abc.abstractmethod
    def read_config(cls, hf_config: dict[str, Any], weights: Weights, origin: str) -> Settings:
        """Convert a Hugging Face config.json to our settings.

        Sizes are taken from the weights, since the config may be absent or wrong.

        Args:
            hf_config: The content of the config.json.
            weights: The model's weights, under our names.
            origin: The model's name, for messages.
        """

    @abc.abstractmethod
    def write_config(self, tokenizer: Tokenizer) -> dict[str, Any]:
        """Return the entries of an export's config.json that are specific to this architecture."""

    @classmethod
    def read_shared_keys(cls, hf_config: dict[str, Any], origin: str) -> Settings:
        """Convert the activation and dropout rates of a Hugging Face config.json to our settings.

        `origin` is the model's name, for error messages.
        """
        activation, dropout, attention_dropout = cls.config_names
        cls.check_supported(hf_config, {activation: tuple(_ACTIVATIONS)}, origin)
        return {
            "model.activation": _ACTIVATIONS[hf_config.get(activation) or "gelu"],
            "model.dropout": hf_config.get(dropout, cls.default_dropout),
            "model.attention_dropout": hf_config.get(attention_dropout, cls.default_dropout),
        }

    def write_shared_keys(self) -> dict[str, Any]:
        """Return the entries of a config.json for the activation and the dropout rates."""
        config = self.config
        activation = next(name for name, ours in _ACTIVATIONS.items() if ours == config.activation)
        values = activation, config.dropout, config.attention_dropout
        return dict(zip(self.config_names, values, strict=True))

    @classmethod
    def check_supported(
        cls, hf_config: dict[str, Any], supported: dict[str, tuple[Any, ...]], origin: str
    ) -> None:
        """Refuse a config.json that describes a variant which our layers do not compute.

        Args:
            hf_config: The content of the config.json, or of a part of it.
            supported: The values that each key may have, if it is set.
            origin: The model's name, for the message.
        """
        for name, values in supported.items():
            if hf_config.get(name) not in (*values, None):
                raise UserError(
                    f"{origin} is a variant of {cls.class_prefix} that is not supported: its "
                    f"{name} is {hf_config[name]!r}, not {values[0]!r}. Use another model."
                )


class EncoderModel(nnx.Module):
    """A model that consists of an encoder alone, and is called on a batch of packed sequences."""

    def __init__(
        self, architecture: Architecture, vocab_size: int, execution: Execution, rngs: nnx.Rngs
    ) -> None:
        """Build a model that is only an encoder of the given architecture, with random weights."""
        self.encoder = architecture.encoder(vocab_size, execution, rngs)

    def __call__(
        self, batch: dict[str, Any], dropout_keys: DropoutKeys = None
    ) -> Float[Array, "batch length outputs"]:
        """Return a vector for each token of a batch with `tokens`, `segment_ids`, `token_types`."""
        return self.encoder(
            batch["tokens"],
            batch["segment_ids"],
            token_types=batch["token_types"],
            dropout_keys=dropout_keys,
        )


def architecture_of(config: ModelConfig) -> Architecture:
    """Return the architecture that a config's `model` section names, set up with its sizes."""
    return ARCHITECTURES[config.architecture](config)
