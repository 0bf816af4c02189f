"""The DistilBERT architecture."""

from typing import Any, ClassVar

import jax

from spanbert_jax.models.bert.model import Bert, Pooler
from spanbert_jax.models.tensor_names import linear, norm, table
from spanbert_jax.models.weights import EMBEDDINGS
from spanbert_jax.tokenizers.base import Framing, Tokenizer

_LAYER = "distilbert.transformer.layer.{}"


class ReluPooler(Pooler):
    """BERT's pooler with a ReLU in place of the tanh."""

    activation = staticmethod(jax.nn.relu)


class DistilBert(Bert):
    """BERT's encoder without token types, whose tensors and config keys have other names."""

    class_prefix = "DistilBert"
    prefix = "distilbert"
    model_types = ("distilbert",)
    framing = Framing(separators=1, token_types=False)
    type_count = 0
    pooler_class = ReluPooler
    config_names = "activation", "dropout", "attention_dropout"
    tensors: ClassVar = {
        **table("encoder.tokens", "distilbert.embeddings.word_embeddings"),
        **table("encoder.positions", "distilbert.embeddings.position_embeddings"),
        **norm("encoder.embedding_norm", "distilbert.embeddings.LayerNorm"),
        **linear("encoder.layers.query_key_value", *(f"{_LAYER}.attention.{x}_lin" for x in "qkv")),
        **linear("encoder.layers.attention_output", f"{_LAYER}.attention.out_lin"),
        **norm("encoder.layers.attention_norm", f"{_LAYER}.sa_layer_norm"),
        **linear("encoder.layers.mlp_input", f"{_LAYER}.ffn.lin1"),
        **linear("encoder.layers.mlp_output", f"{_LAYER}.ffn.lin2"),
        **norm("encoder.layers.mlp_norm", f"{_LAYER}.output_layer_norm"),
    }
    head_tensors: ClassVar = {
        "MaskedLM": {
            **linear("mlm.dense", "vocab_transform"),
            **norm("mlm.norm", "vocab_layer_norm"),
            "mlm.bias": ("vocab_projector.bias",),
        },
        "QuestionAnswering": linear("output", "qa_outputs"),
        "SequenceClassification": linear("pooler", "pre_classifier")
        | linear("output", "classifier"),
        "TokenClassification": linear("output", "classifier"),
    }
    tied_tensors: ClassVar = {"vocab_projector.weight": EMBEDDINGS}

    @property
    def epsilon(self) -> float:
        """The epsilon of layer normalisation, which is fixed since transformers cannot set it."""
        return self.default_epsilon

    def write_config(self, tokenizer: Tokenizer) -> dict[str, Any]:
        """Return the model's sizes under the keys of transformers' `DistilBertConfig`."""
        return {
            "dim": self.config.hidden_size,
            "n_layers": self.config.num_layers,
            "n_heads": self.config.num_heads,
            "hidden_dim": self.config.mlp_size,
            "max_position_embeddings": self.config.max_positions,
        }
