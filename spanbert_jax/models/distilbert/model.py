"""The DistilBERT architecture."""

from typing import Any, ClassVar

import jax

from spanbert_jax.models.bert.model import Bert, Pooler
from spanbert_jax.models.tensor_names import dense_names, embedding_names, norm_names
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
        **embedding_names("encoder.tokens", "distilbert.embeddings.word_embeddings"),
        **embedding_names("encoder.positions", "distilbert.embeddings.position_embeddings"),
        **norm_names("encoder.embedding_norm", "distilbert.embeddings.LayerNorm"),
        **dense_names(
            "encoder.layers.query_key_value", *(f"{_LAYER}.attention.{x}_lin" for x in "qkv")
        ),
        **dense_names("encoder.layers.attention_output", f"{_LAYER}.attention.out_lin"),
        **norm_names("encoder.layers.attention_norm", f"{_LAYER}.sa_layer_norm"),
        **dense_names("encoder.layers.mlp_input", f"{_LAYER}.ffn.lin1"),
        **dense_names("encoder.layers.mlp_output", f"{_LAYER}.ffn.lin2"),
        **norm_names("encoder.layers.mlp_norm", f"{_LAYER}.output_layer_norm"),
    }
    head_tensors: ClassVar = {
        "MaskedLM": {
            **dense_names("mlm.dense", "vocab_transform"),
            **norm_names("mlm.norm", "vocab_layer_norm"),
            "mlm.bias": ("vocab_projector.bias",),
        },
        "QuestionAnswering": dense_names("output", "qa_outputs"),
        "SequenceClassification": dense_names("pooler", "pre_classifier")
        | dense_names("output", "classifier"),
        "TokenClassification": dense_names("output", "classifier"),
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
