"""BERT: post-norm layers over learned positions and token types."""

import functools
import re
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from flax import nnx

from spanbert_jax.config.keys import Settings
from spanbert_jax.config.schema import ModelConfig
from spanbert_jax.models.architecture import Architecture
from spanbert_jax.models.attention import attend
from spanbert_jax.models.dropout import DropoutKeys, dropout, fork
from spanbert_jax.models.encoder import (
    BaseEncoder,
    Hidden,
    Ids,
    keep,
    positions_in_segments,
    stacked,
)
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.heads import MaskedLanguageHead
from spanbert_jax.models.layers import dense, embedding, gelu, layer_norm
from spanbert_jax.models.tensor_names import linear, norm, table
from spanbert_jax.models.weights import EMBEDDINGS, Weights
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError

_LAYER = "bert.encoder.layer.{}"
_REQUIRED = {
    "hidden_act": "gelu",
    "layer_norm_eps": 1e-12,
    "position_embedding_type": "absolute",
    "is_decoder": False,
}
_USUAL_HEAD_SIZE = 64


class EncoderLayer(nnx.Module):
    def __init__(self, config: ModelConfig, execution: Execution, rngs: nnx.Rngs) -> None:
        self.config, self.execution = config, execution
        hidden = config.hidden_size
        self.query_key_value = dense(hidden, 3 * hidden, execution, rngs)
        self.attention_output = dense(hidden, hidden, execution, rngs)
        self.attention_norm = layer_norm(hidden, execution, rngs)
        self.mlp_input = dense(hidden, config.mlp_size, execution, rngs)
        self.mlp_output = dense(config.mlp_size, hidden, execution, rngs)
        self.mlp_norm = layer_norm(hidden, execution, rngs)

    def __call__(self, x: Hidden, segment_ids: Ids, keys: DropoutKeys) -> Hidden:
        config = self.config
        x = self.execution.shard_rows(x)
        projected = self.query_key_value(x).reshape(*segment_ids.shape, 3, config.num_heads, -1)
        query, key, value = jnp.unstack(keep(projected.transpose(2, 0, 3, 1, 4)))
        attended = attend(
            query, key, value, segment_ids, config.attention_dropout, fork(keys, 0), self.execution
        )
        update = self.attention_output(keep(attended.swapaxes(1, 2).reshape(x.shape)))
        x = self.attention_norm(keep(x + dropout(update, config.dropout, fork(keys, 1))))
        update = self.mlp_output(gelu(keep(self.execution.shard_rows(self.mlp_input(x)))))
        return self.mlp_norm(keep(x + dropout(update, config.dropout, fork(keys, 2))))


class Encoder(BaseEncoder):
    """Token ids in, one vector per token out. The layers' weights are stacked on a first axis.

    Args:
      config: The sizes.
      vocab_size: The rows of `tokens.embedding`.
      rngs: For the initial weights.
      execution: How it is computed, which the training loop chooses by platform.
    """

    def __init__(
        self,
        config: ModelConfig,
        vocab_size: int,
        *,
        rngs: nnx.Rngs,
        execution: Execution = Execution(),
    ) -> None:
        super().__init__(config, vocab_size, execution, rngs)
        self.positions = embedding(config.max_positions, config.hidden_size, rngs)
        self.token_types = embedding(2, config.hidden_size, rngs)
        # Zero marks the second type as never trained, which fine-tuning can then see.
        self.token_types.embedding[...] = self.token_types.embedding[...].at[1].set(0)
        self.embedding_norm = layer_norm(config.hidden_size, execution, rngs)
        self.layers = stacked(
            functools.partial(EncoderLayer, config, execution), config.num_layers, rngs
        )

    def encode(
        self, tokens: Ids, segment_ids: Ids, token_types: Ids | None, keys: DropoutKeys
    ) -> Hidden:
        x = self.tokens(tokens) + self.positions(positions_in_segments(segment_ids))
        x += self.token_types.embedding[0] if token_types is None else self.token_types(token_types)
        x = dropout(self.embedding_norm(x), self.config.dropout, fork(keys, 0))
        return self.run_layers(self.layers, x, segment_ids, fork(keys, 1))


class Pooler(nnx.Linear):
    def __call__(self, x: Hidden, segment_ids: Ids) -> Hidden:  # type: ignore[override]
        return jnp.tanh(super().__call__(x))


class Bert(Architecture):
    class_prefix, model_types = "Bert", ("bert",)
    tensors: ClassVar = {
        **table("encoder.tokens", "bert.embeddings.word_embeddings"),
        **table("encoder.positions", "bert.embeddings.position_embeddings"),
        **table("encoder.token_types", "bert.embeddings.token_type_embeddings"),
        **norm("encoder.embedding_norm", "bert.embeddings.LayerNorm"),
        **linear(
            "encoder.layers.query_key_value",
            *(f"{_LAYER}.attention.self.{part}" for part in ("query", "key", "value")),
        ),
        **linear("encoder.layers.attention_output", f"{_LAYER}.attention.output.dense"),
        **norm("encoder.layers.attention_norm", f"{_LAYER}.attention.output.LayerNorm"),
        **linear("encoder.layers.mlp_input", f"{_LAYER}.intermediate.dense"),
        **linear("encoder.layers.mlp_output", f"{_LAYER}.output.dense"),
        **norm("encoder.layers.mlp_norm", f"{_LAYER}.output.LayerNorm"),
        **linear("pooler", "bert.pooler.dense"),
    }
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

    def encoder(self, vocab_size: int, execution: Execution, rngs: nnx.Rngs) -> Encoder:
        return Encoder(self.config, vocab_size, rngs=rngs, execution=execution)

    def mlm_head(self, vocab_size: int, execution: Execution, rngs: nnx.Rngs) -> MaskedLanguageHead:
        return MaskedLanguageHead(self.config, vocab_size, rngs=rngs, execution=execution)

    def pooler(self, head: str, execution: Execution, rngs: nnx.Rngs) -> nnx.Linear | None:
        if head != "SequenceClassification":
            return None
        return dense(self.config.hidden_size, self.config.hidden_size, execution, rngs, Pooler)

    def flops(self, length: int) -> int:
        """A multiply-add is two operations, and the backward pass is two forward ones."""
        hidden = self.config.hidden_size
        layer = 4 * hidden**2 + 2 * hidden * self.config.mlp_size + 2 * length * hidden
        return 6 * length * self.config.num_layers * layer

    def for_finetuning(self, weights: Weights) -> Weights:
        starts, types = {}, weights["encoder.token_types.embedding"]
        if "pooler.kernel" not in weights:  # The identity passes [CLS] on unscrambled.
            starts["pooler.kernel"] = np.eye(self.config.hidden_size, dtype=np.float32)
        if not types[1].any():
            log.info("  new: token type 1, which was never trained, as a copy of type 0")
            starts["encoder.token_types.embedding"] = types[[0, 0]]
        return starts

    @classmethod
    def standard_name(cls, tensor: str) -> str:
        """Undoes fairseq's wrapper, a missing `bert.` and the old names of LayerNorm's weights."""
        name = re.sub(r"^(module\.)?(decoder\.)?", "", tensor)
        name = re.sub(r"\.gamma$", ".weight", re.sub(r"\.beta$", ".bias", name))
        return f"bert.{name}" if name.startswith(("embeddings.", "encoder.", "pooler.")) else name

    @classmethod
    def read_config(cls, theirs: dict[str, Any], weights: Weights, origin: str) -> Settings:
        for name, value in _REQUIRED.items():
            if theirs.get(name, value) not in (value, None):
                raise UserError(
                    f"{origin} is not the BERT architecture: its {name} is {theirs[name]!r}, not "
                    f"{value!r}. Use a BERT or SpanBERT model."
                )
        layers, hidden, mlp = weights["encoder.layers.mlp_input.kernel"].shape
        if "num_attention_heads" not in theirs:
            log.info(f"{origin} does not count its heads. Taking them as {_USUAL_HEAD_SIZE} wide.")
        return {
            "model.num_layers": layers,
            "model.hidden_size": hidden,
            "model.mlp_size": mlp,
            "model.num_heads": theirs.get("num_attention_heads", hidden // _USUAL_HEAD_SIZE),
            "model.max_positions": len(weights["encoder.positions.embedding"]),
        }

    def write_config(self) -> dict[str, Any]:
        return {
            "hidden_size": self.config.hidden_size,
            "num_hidden_layers": self.config.num_layers,
            "num_attention_heads": self.config.num_heads,
            "intermediate_size": self.config.mlp_size,
            "max_position_embeddings": self.config.max_positions,
            "type_vocab_size": 2,
            "hidden_act": "gelu",
            "layer_norm_eps": 1e-12,
            "hidden_dropout_prob": self.config.dropout,
            "attention_probs_dropout_prob": self.config.attention_dropout,
        }
