"""BERT: post-norm Transformer layers over learned position and token type embeddings.

RoBERTa and DistilBERT are built on the classes in this module.
"""

import functools
import re
from typing import Any, ClassVar, cast

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array

from spanbert_jax.config.keys import Settings
from spanbert_jax.config.schema import ModelConfig
from spanbert_jax.models.architecture import Architecture, architecture_of
from spanbert_jax.models.attention import attend
from spanbert_jax.models.dropout import DropoutKeys, dropout, fork
from spanbert_jax.models.encoder import (
    BaseEncoder,
    BaseLayer,
    Hidden,
    Ids,
    positions_in_segments,
    save_for_backward,
    stack_layers,
)
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.layers import ACTIVATIONS, dense, embedding, layer_norm
from spanbert_jax.models.tensor_names import TensorNames, dense_names, embedding_names, norm_names
from spanbert_jax.models.weights import EMBEDDINGS, Weights
from spanbert_jax.runtime.console import log
from spanbert_jax.tokenizers.base import Tokenizer

_SUPPORTED_VALUES: dict[str, tuple[Any, ...]] = {
    "position_embedding_type": ("absolute",),
    "is_decoder": (False,),
}
_DEFAULT_HEAD_SIZE = 64


class EncoderLayer(BaseLayer):
    """One Transformer layer: self-attention and an MLP, each with a residual and then a norm."""

    def __init__(self, config: ModelConfig, execution: Execution, rngs: nnx.Rngs) -> None:
        """Build one BERT layer, with self-attention and an MLP, and random weights."""
        self.config = config
        self.execution = execution
        hidden, epsilon = config.hidden_size, architecture_of(config).epsilon
        self.query_key_value = dense(hidden, 3 * hidden, execution, rngs)
        self.attention_output = dense(hidden, hidden, execution, rngs)
        self.attention_norm = layer_norm(hidden, execution, rngs, epsilon)
        self.mlp_input = dense(hidden, config.mlp_size, execution, rngs)
        self.mlp_output = dense(config.mlp_size, hidden, execution, rngs)
        self.mlp_norm = layer_norm(hidden, execution, rngs, epsilon)

    def __call__(self, x: Hidden, index: Array, keys: DropoutKeys, segment_ids: Ids) -> Hidden:
        """Apply one BERT layer to the token vectors `x`: self-attention, and then an MLP.

        `index` is the layer's number, and `keys` are the dropout keys, or None for no dropout.
        Tokens attend only to those with the same segment id.
        """
        rate = self.config.dropout
        x = self.execution.shard_batch(x)
        update = self.attention(x, index, keys, segment_ids)
        x = self.attention_norm(save_for_backward(x + dropout(update, rate, fork(keys, 1))))
        update = self.mlp(x, index, keys, segment_ids)
        return self.mlp_norm(save_for_backward(x + dropout(update, rate, fork(keys, 2))))

    def attention(self, x: Hidden, _: Array, keys: DropoutKeys, segment_ids: Ids) -> Hidden:
        """Return the output of self-attention, before dropout, the residual and the norm."""
        config = self.config
        projected = self.query_key_value(x).reshape(*segment_ids.shape, 3, config.num_heads, -1)
        query, key, value = jnp.unstack(save_for_backward(projected.transpose(2, 0, 3, 1, 4)))
        attended = attend(
            query, key, value, segment_ids, config.attention_dropout, fork(keys, 0), self.execution
        )
        return self.attention_output(save_for_backward(attended.swapaxes(1, 2).reshape(x.shape)))

    def mlp(self, x: Hidden, *_: Any) -> Hidden:
        """Return the output of the MLP, before dropout, the residual and the norm."""
        widened = save_for_backward(self.execution.shard_batch(self.mlp_input(x)))
        return self.mlp_output(ACTIVATIONS[self.config.activation](widened))


class Encoder(BaseEncoder):
    """A Transformer encoder, which maps token ids to one vector for each token.

    The weights of all its layers are stacked on a first axis.

    Args:
        config: The architecture and its sizes.
        vocab_size: The number of tokens in the vocabulary, and so of rows in `tokens.embedding`.
        rngs: The source of the initial weights.
        execution: How the layers are computed. Training chooses this to suit the platform.
    """

    def __new__(cls, config: ModelConfig | None = None, *_: Any, **__: Any) -> Any:
        """Create an instance of the encoder class for the architecture that `config` names.

        So `spanbert_jax.Encoder(config, ...)` gives a ModernBERT encoder for a ModernBERT config,
        although this class itself is BERT's.
        """
        encoder_class = architecture_of(config).encoder_class if cls is Encoder and config else cls
        return super().__new__(encoder_class)

    def __init__(
        self,
        config: ModelConfig,
        vocab_size: int,
        *,
        rngs: nnx.Rngs,
        execution: Execution = Execution(),
    ) -> None:
        """Build a BERT encoder's embeddings and Transformer layers, with random weights.

        `execution` sets the dtype and the kernels that the layers compute with.
        """
        super().__init__(config, vocab_size, execution, rngs)
        architecture = cast(Bert, architecture_of(config))
        hidden = config.hidden_size
        self.first_position = architecture.first_position
        self.type_count = architecture.type_count
        self.positions = embedding(
            self.first_position + config.max_positions, hidden, rngs, execution
        )
        if self.type_count:
            self.token_types = embedding(self.type_count, hidden, rngs, execution)
            # The second type starts at zero, so that fine-tuning can tell if it was ever trained.
            self.token_types.embedding[...] = self.token_types.embedding[...].at[1:].set(0)
        self.embedding_norm = layer_norm(hidden, execution, rngs, architecture.epsilon)
        self.layers = stack_layers(
            functools.partial(architecture.layer_class, config, execution), config.num_layers, rngs
        )

    def embed(
        self, tokens: Ids, segment_ids: Ids, token_types: Ids | None, keys: DropoutKeys
    ) -> tuple[Hidden, tuple[Any, ...]]:
        """Return the normalised sum of the token, position and type embeddings, after dropout.

        The second result holds the further arguments of every layer, here only the segment ids.
        """
        positions = self.first_position + positions_in_segments(segment_ids)
        x = self.tokens(tokens) + self.positions(positions)
        if self.type_count > 1 and token_types is not None:
            x += self.token_types(token_types)
        elif self.type_count:
            x += self.token_types.embedding[0]
        return dropout(self.embedding_norm(x), self.config.dropout, keys), (segment_ids,)


class Pooler(nnx.Linear):
    """The dense layer with a tanh that BERT applies before classifying a text."""

    activation = staticmethod(jnp.tanh)

    def __call__(self, x: Hidden, segment_ids: Ids) -> Hidden:  # type: ignore[override]
        """Apply the pooler's dense layer and activation to every token's vector.

        A classifier then reads the result at a text's first token. `segment_ids` is not used.
        """
        return self.activation(super().__call__(x))


def encoder_tensors(prefix: str) -> TensorNames:
    """Return transformers' names for the weights of a BERT whose tensors start with `prefix`."""
    layer = prefix + ".encoder.layer.{}"
    return {
        **embedding_names("encoder.tokens", f"{prefix}.embeddings.word_embeddings"),
        **embedding_names("encoder.positions", f"{prefix}.embeddings.position_embeddings"),
        **embedding_names("encoder.token_types", f"{prefix}.embeddings.token_type_embeddings"),
        **norm_names("encoder.embedding_norm", f"{prefix}.embeddings.LayerNorm"),
        **dense_names(
            "encoder.layers.query_key_value",
            *(f"{layer}.attention.self.{part}" for part in ("query", "key", "value")),
        ),
        **dense_names("encoder.layers.attention_output", f"{layer}.attention.output.dense"),
        **norm_names("encoder.layers.attention_norm", f"{layer}.attention.output.LayerNorm"),
        **dense_names("encoder.layers.mlp_input", f"{layer}.intermediate.dense"),
        **dense_names("encoder.layers.mlp_output", f"{layer}.output.dense"),
        **norm_names("encoder.layers.mlp_norm", f"{layer}.output.LayerNorm"),
        **dense_names("pooler", f"{prefix}.pooler.dense"),
    }


class Bert(Architecture):
    """The BERT architecture.

    Attributes:
        prefix: The first part of transformers' names for the encoder's tensors.
        pooler_class: The layer that comes before a classifier of whole texts.
        type_count: The number of token type embeddings.
        first_position: The row of the position embeddings that a text's first token uses.
    """

    class_prefix = "Bert"
    prefix = "bert"
    encoder_class = Encoder
    layer_class = EncoderLayer
    pooler_class = Pooler
    model_types: ClassVar[tuple[str, ...]] = ("bert",)
    type_count = 2
    first_position = 0
    config_names = "hidden_act", "hidden_dropout_prob", "attention_probs_dropout_prob"
    head_shares_activation: ClassVar[bool] = True
    tensors = encoder_tensors(prefix)
    head_tensors: ClassVar = {
        "MaskedLM": {
            **dense_names("mlm.dense", "cls.predictions.transform.dense"),
            **norm_names("mlm.norm", "cls.predictions.transform.LayerNorm"),
            "mlm.bias": ("cls.predictions.bias",),
        },
        "QuestionAnswering": dense_names("output", "qa_outputs"),
        "SequenceClassification": dense_names("pooler", "bert.pooler.dense")
        | dense_names("output", "classifier"),
        "TokenClassification": dense_names("output", "classifier"),
    }
    tied_tensors: ClassVar = {
        "cls.predictions.decoder.weight": EMBEDDINGS,
        "cls.predictions.decoder.bias": "mlm.bias",
    }
    config_files = ("bert_config.json",)
    default_tokenizers: ClassVar = {28_996: "google-bert/bert-base-cased"}  # SpanBERT uses it.
    pickled_classes = ("fairseq.models.pair_bert.BertConfig",)

    def pooler(self, head: str, execution: Execution, rngs: nnx.Rngs) -> nnx.Linear | None:
        """Build BERT's pooler if `head` is "SequenceClassification", and otherwise return None."""
        if head != "SequenceClassification":
            return None
        return dense(
            self.config.hidden_size, self.config.hidden_size, execution, rngs, self.pooler_class
        )

    def flops(self, length: int) -> int:
        """Count the FLOPs of the encoder's forward and backward pass over one sequence.

        A multiply-add counts as two operations, and the backward pass as two forward passes.
        """
        hidden = self.config.hidden_size
        layer = 4 * hidden**2 + 2 * hidden * self.config.mlp_size + 2 * length * hidden
        return 6 * length * self.config.num_layers * layer

    def initial_finetuning_weights(self, weights: Weights) -> Weights:
        """Return initial values for a missing pooler and for an untrained second token type."""
        initial = {}
        if "pooler.kernel" not in weights:  # The identity passes the [CLS] vector on unchanged.
            initial["pooler.kernel"] = np.eye(self.config.hidden_size, dtype=np.float32)
        types = weights.get("encoder.token_types.embedding")  # A user's encoder may have none.
        if types is not None and len(types) > 1 and not types[1].any():
            log.info("  new: token type 1, which was never trained, as a copy of type 0")
            initial["encoder.token_types.embedding"] = types[[0, 0]]
        return initial

    @classmethod
    def standard_name(cls, tensor: str) -> str:
        """Convert a tensor's name in a BERT checkpoint to the name that transformers now uses.

        This removes fairseq's prefixes, renames gamma and beta to weight and bias, and adds a
        missing model prefix such as "bert.".
        """
        name = re.sub(r"^(module\.)?(decoder\.)?", "", tensor)
        name = re.sub(r"\.gamma$", ".weight", re.sub(r"\.beta$", ".bias", name))
        is_bare = name.startswith(("embeddings.", "encoder.", "transformer.", "pooler."))
        return f"{cls.prefix}.{name}" if is_bare else name

    @classmethod
    def read_tensors(cls, tensors: Weights) -> Weights:
        """Return a checkpoint's tensors with this architecture's number of token type embeddings.

        Further rows of that table are dropped, since no input uses them. A single row is repeated
        if two are needed.
        """
        name = f"{cls.prefix}.embeddings.token_type_embeddings.weight"
        if name not in tensors or not cls.type_count:
            return tensors
        return tensors | {name: tensors[name].take(range(cls.type_count), axis=0, mode="clip")}

    @classmethod
    def read_config(cls, hf_config: dict[str, Any], weights: Weights, origin: str) -> Settings:
        """Convert a Hugging Face config.json to our settings, taking sizes from the weights."""
        cls.check_supported(hf_config, _SUPPORTED_VALUES, origin)
        layers, hidden, mlp = weights["encoder.layers.mlp_input.kernel"].shape
        if not (heads := hf_config.get("num_attention_heads") or hf_config.get("n_heads")):
            log.info(
                f"{origin} does not say how many attention heads it has, so each is assumed to be "
                f"{_DEFAULT_HEAD_SIZE} wide."
            )
        # This is transformers' default, even for RoBERTa.
        epsilon = hf_config.get("layer_norm_eps") or 1e-12
        return {
            "model.num_layers": layers,
            "model.hidden_size": hidden,
            "model.mlp_size": mlp,
            "model.num_heads": heads or hidden // _DEFAULT_HEAD_SIZE,
            "model.max_positions": len(weights["encoder.positions.embedding"]),
            "model.norm_epsilon": None if epsilon == cls.default_epsilon else epsilon,
        }

    def write_config(self, tokenizer: Tokenizer) -> dict[str, Any]:
        """Return the model's sizes under the keys of transformers' `BertConfig`."""
        return {
            "hidden_size": self.config.hidden_size,
            "num_hidden_layers": self.config.num_layers,
            "num_attention_heads": self.config.num_heads,
            "intermediate_size": self.config.mlp_size,
            "max_position_embeddings": self.config.max_positions,
            "type_vocab_size": self.type_count,
            "layer_norm_eps": self.epsilon,
        }
