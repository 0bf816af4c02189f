"""The RoBERTa architecture, which XLM-R also has."""

from typing import Any, ClassVar

import numpy as np

from spanbert_jax.config.architectures import RobertaConfig
from spanbert_jax.config.keys import Settings
from spanbert_jax.config.schema import ModelConfig
from spanbert_jax.models.bert.model import Bert, encoder_tensors
from spanbert_jax.models.tensor_names import dense_names, norm_names
from spanbert_jax.models.weights import EMBEDDINGS, Weights
from spanbert_jax.tokenizers.base import Framing, Tokenizer

_POSITIONS = "roberta.embeddings.position_embeddings.weight"


class Roberta(Bert):
    """BERT's encoder with one token type, and with positions that start after the padding's id."""

    class_prefix = "Roberta"
    prefix = "roberta"
    model_types = ("roberta", "xlm-roberta")
    framing = Framing(separators=2, token_types=False)
    default_epsilon = 1e-5
    type_count = 1
    head_shares_activation = False
    tensors = encoder_tensors(prefix)
    head_tensors: ClassVar = {
        "MaskedLM": {
            **dense_names("mlm.dense", "lm_head.dense"),
            **norm_names("mlm.norm", "lm_head.layer_norm"),
            "mlm.bias": ("lm_head.bias",),
        },
        "QuestionAnswering": dense_names("output", "qa_outputs"),
        "SequenceClassification": dense_names("pooler", "classifier.dense")
        | dense_names("output", "classifier.out_proj"),
        "TokenClassification": dense_names("output", "classifier"),
    }
    tied_tensors: ClassVar = {
        "lm_head.decoder.weight": EMBEDDINGS,
        "lm_head.decoder.bias": "mlm.bias",
    }
    default_tokenizers: ClassVar = {}

    def __init__(self, config: ModelConfig) -> None:
        """Describe a RoBERTa or XLM-R encoder with the sizes in `config`. No weights are made."""
        super().__init__(config)
        options = config.options if isinstance(config.options, RobertaConfig) else RobertaConfig()
        self.first_position = options.first_position
        if options.multilingual:
            self.class_prefix = "XLMRoberta"
            self.model_type = "xlm-roberta"

    @classmethod
    def read_config(cls, hf_config: dict[str, Any], weights: Weights, origin: str) -> Settings:
        """Convert a Hugging Face config.json to our settings, taking sizes from the weights."""
        settings = super().read_config(hf_config, weights, origin)
        first = hf_config.get("pad_token_id", 1) + 1
        return settings | {
            "model.max_positions": settings["model.max_positions"] - first,
            "roberta.first_position": first,
            "roberta.multilingual": hf_config.get("model_type") == "xlm-roberta",
        }

    def write_tensors(self, tensors: Weights, tokenizer: Tokenizer) -> Weights:
        """Shift the position embeddings so that they start just after the padding token's id.

        transformers always starts there, but our tokenizer's padding may have another id.
        """
        rows = (
            np.arange(-tokenizer.special.pad - 1, self.config.max_positions) + self.first_position
        )
        return tensors | {_POSITIONS: tensors[_POSITIONS].take(rows, axis=0, mode="clip")}

    def write_config(self, tokenizer: Tokenizer) -> dict[str, Any]:
        """Return the model's sizes and token ids under the keys of `RobertaConfig`."""
        return super().write_config(tokenizer) | {
            "max_position_embeddings": tokenizer.special.pad + 1 + self.config.max_positions,
            "bos_token_id": tokenizer.special.cls,
            "eos_token_id": tokenizer.special.sep,
        }
