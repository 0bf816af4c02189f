"""The names that the pre-training heads have in a Hugging Face folder."""

import numpy as np

from spanbert_jax.config.keys import Settings
from spanbert_jax.models.tensor_names import TensorNames, dense_names, embedding_names, norm_names
from spanbert_jax.models.weights import EMBEDDINGS, Weights
from spanbert_jax.tasks.hub_mapping import HubMapping

# This is the name in the authors' checkpoint, so that one table reads both that and our exports.
_SBO = "cls.pair_target_predictions"

# The heads whose names are the same for every architecture.
HEAD_TENSORS: TensorNames = {
    **embedding_names("sbo.positions", f"{_SBO}.position_embeddings"),
    **dense_names("sbo.first_dense", f"{_SBO}.mlp_layer_norm.linear1"),
    **norm_names("sbo.first_norm", f"{_SBO}.mlp_layer_norm.layer_norm1"),
    **dense_names("sbo.second_dense", f"{_SBO}.mlp_layer_norm.linear2"),
    **norm_names("sbo.second_norm", f"{_SBO}.mlp_layer_norm.layer_norm2"),
    "sbo.bias": (f"{_SBO}.bias",),
    **dense_names("nsp", "cls.seq_relationship"),
}
TIED_TENSORS = {f"{_SBO}.decoder.weight": EMBEDDINGS}


class PretrainingMapping(HubMapping):
    """A pre-trained model is one of transformers' `ForMaskedLM` models."""

    transformers_head = "MaskedLM"
    output_module = "mlm"
    example_method = "embed"


def infer_sbo_settings(weights: Weights) -> Settings:
    """Infer the number and size of the span boundary head's position embeddings from the weights.

    They are returned as config values. The result is empty if the model has no such head.
    """
    names = "model.sbo_positions", "model.sbo_position_size"
    return dict(zip(names, np.shape(weights.get("sbo.positions.embedding", 0)), strict=False))
