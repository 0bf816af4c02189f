"""BERT: post-norm layers over learned positions and token types. Its relatives build on this."""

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
    Hidden,
    Ids,
    keep,
    positions_in_blocks,
    stacked,
)
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.layers import ACTIVATIONS, dense, embedding, layer_norm
from spanbert_jax.models.tensor_names import TensorNames, linear, norm, table
from spanbert_jax.models.weights import EMBEDDINGS, Weights
from spanbert_jax.runtime.console import log
from spanbert_jax.tokenizers.base import Tokenizer

_REQUIRED: dict[str, tuple[Any, ...]] = {
    "position_embedding_type": ("absolute",),
    "is_decoder": (False,),
}
_USUAL_HEAD_SIZE = 64


class EncoderLayer(nnx.Module):
    def __init__(self, config: ModelConfig, execution: Execution, rngs: nnx.Rngs) -> None:
        self.config, self.execution = config, execution
        hidden, epsilon = config.hidden_size, architecture_of(config).epsilon
        self.query_key_value = dense(hidden, 3 * hidden, execution, rngs)
        self.attention_output = dense(hidden, hidden, execution, rngs)
        self.attention_norm = layer_norm(hidden, execution, rngs, epsilon)
        self.mlp_input = dense(hidden, config.mlp_size, execution, rngs)
        self.mlp_output = dense(config.mlp_size, hidden, execution, rngs)
        self.mlp_norm = layer_norm(hidden, execution, rngs, epsilon)

    def __call__(self, x: Hidden, _: Array, keys: DropoutKeys, segment_ids: Ids) -> Hidden:
        config = self.config
        x = self.execution.shard_rows(x)
        projected = self.query_key_value(x).reshape(*segment_ids.shape, 3, config.num_heads, -1)
        query, key, value = jnp.unstack(keep(projected.transpose(2, 0, 3, 1, 4)))
        attended = attend(
            query, key, value, segment_ids, config.attention_dropout, fork(keys, 0), self.execution
        )
        update = self.attention_output(keep(attended.swapaxes(1, 2).reshape(x.shape)))
        x = self.attention_norm(keep(x + dropout(update, config.dropout, fork(keys, 1))))
        widened = keep(self.execution.shard_rows(self.mlp_input(x)))
        update = self.mlp_output(ACTIVATIONS[config.activation](widened))
        return self.mlp_norm(keep(x + dropout(update, config.dropout, fork(keys, 2))))


class Encoder(BaseEncoder):
    """Token ids in, one vector per token out. The layers' weights are stacked on a first axis.

    Args:
      config: The architecture and its sizes.
      vocab_size: The rows of `tokens.embedding`.
      rngs: For the initial weights.
      execution: How it is computed, which the training loop chooses by platform.
    """

    def __new__(cls, config: ModelConfig | None = None, *_: Any, **__: Any) -> Any:
        """This is the public name, so it builds the encoder of any architecture."""
        kind = architecture_of(config).encoder_class if cls is Encoder and config else cls
        return super().__new__(kind)

    def __init__(
        self,
        config: ModelConfig,
        vocab_size: int,
        *,
        rngs: nnx.Rngs,
        execution: Execution = Execution(),
    ) -> None:
        super().__init__(config, vocab_size, execution, rngs)
        family, hidden = cast(Bert, architecture_of(config)), config.hidden_size
        self.first_position, self.type_count = family.first_position, family.type_count
        self.positions = embedding(self.first_position + config.max_positions, hidden, rngs)
        if self.type_count:
            self.token_types = embedding(self.type_count, hidden, rngs)
            # Zero marks the second type as never trained, which fine-tuning can then see.
            self.token_types.embedding[...] = self.token_types.embedding[...].at[1:].set(0)
        self.embedding_norm = layer_norm(hidden, execution, rngs, family.epsilon)
        self.layers = stacked(
            functools.partial(EncoderLayer, config, execution), config.num_layers, rngs
        )

    def embed(
        self, tokens: Ids, segment_ids: Ids, token_types: Ids | None, keys: DropoutKeys
    ) -> tuple[Hidden, tuple[Any, ...]]:
        positions = self.first_position + positions_in_blocks(segment_ids)
        x = self.tokens(tokens) + self.positions(positions)
        if self.type_count > 1 and token_types is not None:
            x += self.token_types(token_types)
        elif self.type_count:
            x += self.token_types.embedding[0]
        return dropout(self.embedding_norm(x), self.config.dropout, keys), (segment_ids,)


class Pooler(nnx.Linear):
    activation = staticmethod(jnp.tanh)

    def __call__(self, x: Hidden, segment_ids: Ids) -> Hidden:  # type: ignore[override]
        return self.activation(super().__call__(x))


def encoder_tensors(prefix: str) -> TensorNames:
    layer = prefix + ".encoder.layer.{}"
    return {
        **table("encoder.tokens", f"{prefix}.embeddings.word_embeddings"),
        **table("encoder.positions", f"{prefix}.embeddings.position_embeddings"),
        **table("encoder.token_types", f"{prefix}.embeddings.token_type_embeddings"),
        **norm("encoder.embedding_norm", f"{prefix}.embeddings.LayerNorm"),
        **linear(
            "encoder.layers.query_key_value",
            *(f"{layer}.attention.self.{part}" for part in ("query", "key", "value")),
        ),
        **linear("encoder.layers.attention_output", f"{layer}.attention.output.dense"),
        **norm("encoder.layers.attention_norm", f"{layer}.attention.output.LayerNorm"),
        **linear("encoder.layers.mlp_input", f"{layer}.intermediate.dense"),
        **linear("encoder.layers.mlp_output", f"{layer}.output.dense"),
        **norm("encoder.layers.mlp_norm", f"{layer}.output.LayerNorm"),
        **linear("pooler", f"{prefix}.pooler.dense"),
    }


class Bert(Architecture):
    class_prefix, prefix, encoder_class, pooler_class = "Bert", "bert", Encoder, Pooler
    model_types: ClassVar[tuple[str, ...]] = ("bert",)
    type_count, first_position = 2, 0  # The rows of token types, and the first one of positions.
    config_names = "hidden_act", "hidden_dropout_prob", "attention_probs_dropout_prob"
    head_shares_activation: ClassVar[bool] = True
    tensors = encoder_tensors(prefix)
    head_tensors: ClassVar = {
        "MaskedLM": {
            **linear("mlm.dense", "cls.predictions.transform.dense"),
            **norm("mlm.norm", "cls.predictions.transform.LayerNorm"),
            "mlm.bias": ("cls.predictions.bias",),
        },
        "QuestionAnswering": linear("output", "qa_outputs"),
        "SequenceClassification": linear("pooler", "bert.pooler.dense")
        | linear("output", "classifier"),
        "TokenClassification": linear("output", "classifier"),
    }
    tied_tensors: ClassVar = {
        "cls.predictions.decoder.weight": EMBEDDINGS,
        "cls.predictions.decoder.bias": "mlm.bias",
    }
    config_files = ("bert_config.json",)
    usual_tokenizers: ClassVar = {28_996: "google-bert/bert-base-cased"}  # SpanBERT's.
    pickled_classes = ("fairseq.models.pair_bert.BertConfig",)

    def pooler(self, head: str, execution: Execution, rngs: nnx.Rngs) -> nnx.Linear | None:
        if head != "SequenceClassification":
            return None
        return dense(
            self.config.hidden_size, self.config.hidden_size, execution, rngs, self.pooler_class
        )

    def flops(self, length: int) -> int:
        """A multiply-add is two operations, and the backward pass is two forward ones."""
        hidden = self.config.hidden_size
        layer = 4 * hidden**2 + 2 * hidden * self.config.mlp_size + 2 * length * hidden
        return 6 * length * self.config.num_layers * layer

    def for_finetuning(self, weights: Weights) -> Weights:
        starts = {}
        if "pooler.kernel" not in weights:  # The identity passes [CLS] on unscrambled.
            starts["pooler.kernel"] = np.eye(self.config.hidden_size, dtype=np.float32)
        if self.type_count > 1 and not (types := weights["encoder.token_types.embedding"])[1].any():
            log.info("  new: token type 1, which was never trained, as a copy of type 0")
            starts["encoder.token_types.embedding"] = types[[0, 0]]
        return starts

    @classmethod
    def standard_name(cls, tensor: str) -> str:
        """Undoes fairseq's wrapper, a missing prefix and the old names of LayerNorm's weights."""
        name = re.sub(r"^(module\.)?(decoder\.)?", "", tensor)
        name = re.sub(r"\.gamma$", ".weight", re.sub(r"\.beta$", ".bias", name))
        is_bare = name.startswith(("embeddings.", "encoder.", "transformer.", "pooler."))
        return f"{cls.prefix}.{name}" if is_bare else name

    @classmethod
    def read_tensors(cls, tensors: Weights) -> Weights:
        """No text has a third token type, and a single one serves for both texts."""
        name = f"{cls.prefix}.embeddings.token_type_embeddings.weight"
        if name not in tensors or not cls.type_count:
            return tensors
        return tensors | {name: tensors[name].take(range(cls.type_count), axis=0, mode="clip")}

    @classmethod
    def read_config(cls, theirs: dict[str, Any], weights: Weights, origin: str) -> Settings:
        cls.require(theirs, _REQUIRED, origin)
        layers, hidden, mlp = weights["encoder.layers.mlp_input.kernel"].shape
        if not (heads := theirs.get("num_attention_heads") or theirs.get("n_heads")):
            log.info(f"{origin} does not count its heads. Taking them as {_USUAL_HEAD_SIZE} wide.")
        epsilon = theirs.get("layer_norm_eps") or 1e-12  # transformers' default, for RoBERTa too.
        return {
            "model.num_layers": layers,
            "model.hidden_size": hidden,
            "model.mlp_size": mlp,
            "model.num_heads": heads or hidden // _USUAL_HEAD_SIZE,
            "model.max_positions": len(weights["encoder.positions.embedding"]),
            "model.norm_epsilon": None if epsilon == cls.usual_epsilon else epsilon,
        }

    def write_config(self, tokenizer: Tokenizer) -> dict[str, Any]:
        return {
            "hidden_size": self.config.hidden_size,
            "num_hidden_layers": self.config.num_layers,
            "num_attention_heads": self.config.num_heads,
            "intermediate_size": self.config.mlp_size,
            "max_position_embeddings": self.config.max_positions,
            "type_vocab_size": self.type_count,
            "layer_norm_eps": self.epsilon,
        }
