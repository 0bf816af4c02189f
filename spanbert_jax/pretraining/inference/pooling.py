"""Pools token vectors into a text's vector, as a sentence-transformers folder prescribes."""

import dataclasses
import functools
import json
from collections.abc import Callable
from typing import Any

import numpy as np
import safetensors.numpy
from jaxtyping import Float
from scipy import special

from spanbert_jax.models.weights import Pretrained
from spanbert_jax.runtime.errors import UserError

Vectors = Float[np.ndarray, "count width"]
Layer = Callable[[Vectors], Vectors]

# Each pooling takes the tokens' vectors, and the position of the first of them in its sequence.
POOLINGS: dict[str, Callable[[Vectors, int], np.ndarray]] = {
    "cls": lambda x, _: x[0],
    "max": lambda x, _: x.max(axis=0),
    "mean": lambda x, _: x.mean(axis=0, dtype=np.float64),
    "mean_sqrt_len_tokens": lambda x, _: x.sum(axis=0, dtype=np.float64) / len(x) ** 0.5,
    "weightedmean": lambda x, first: np.average(x, 0, first + 1 + np.arange(len(x))),
    "lasttoken": lambda x, _: x[-1],
    "boundaries": lambda x, _: np.concatenate([x[0], x[-1]]),
}
# Older versions of sentence-transformers have a flag for each pooling, and concatenate the results
# in this order.
_POOLING_BY_FLAG = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_ACTIVATIONS: dict[str, Layer] = {
    "Identity": lambda x: x,
    "Tanh": np.tanh,
    "ReLU": lambda x: np.maximum(x, 0),
    "Sigmoid": special.expit,
    "GELU": lambda x: x * special.ndtr(x),
    "SiLU": lambda x: x * special.expit(x),
}
# Only these values of these settings are supported.
_DEFAULT_SETTINGS = {
    "transformer_task": "feature-extraction",
    "module_input_name": "sentence_embedding",
    "module_output_name": "sentence_embedding",
}


@dataclasses.dataclass
class EmbeddingSettings:
    """How a model turns a text into a vector.

    Attributes:
      max_length: The most tokens that the encoder reads at once.
      poolings: The names of the poolings, whose results are concatenated.
      layers: The functions that are then applied to the pooled vectors, in order.
      prompt: The text that is put before every text.
      pools_prompt: Whether the prompt's tokens take part in the pooling.
      lowercases: Whether texts are converted to lower case first.
    """

    max_length: int
    poolings: tuple[str, ...] = ("mean",)
    layers: list[Layer] = dataclasses.field(default_factory=list)
    prompt: str = ""
    pools_prompt: bool = True
    lowercases: bool = False


def normalize(vectors: Vectors) -> Vectors:
    """Scale each vector to unit length."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def read_embedding_settings(model: Pretrained) -> EmbeddingSettings:
    """Read how a model embeds a text from its sentence-transformers files, or use mean pooling.

    Raises:
      UserError: The model has a step that is not implemented here, so its vectors would be wrong.
    """
    if model.origin.get("never_fetched"):
        raise UserError(
            f"{model.name} was fetched without the sentence-transformers files that say how it "
            "pools token vectors, so embed() cannot use it. Load it, or the model that it was "
            "trained from, once with a network connection."
        )
    files = {name: json.loads(text) for name, text in model.origin.get("files", {}).items()}
    if not files:
        return EmbeddingSettings(model.config.data.max_length)
    encoder_config = files.get("sentence_bert_config.json", {})
    model_config = files.get("config_sentence_transformers.json", {})
    positions = model.config.model.max_positions
    prompts = model_config.get("prompts") or {}
    settings = EmbeddingSettings(
        max_length=min(encoder_config.get("max_seq_length") or positions, positions),
        prompt=prompts.get(model_config.get("default_prompt_name")) or "",
        lowercases=bool(encoder_config.get("do_lower_case")),
    )
    _check_defaults(model, encoder_config, "transformer_task")
    for module in files["modules.json"]:
        if not module["type"].startswith("sentence_transformers."):
            raise _unsupported_error(model, f"the module {module['type']}")
        kind, folder = module["type"].rpartition(".")[2], module["path"]
        module_config = files.get(f"{folder}/config.json", {})
        if kind == "Pooling":
            settings.poolings = _read_poolings(model, module_config)
            settings.pools_prompt = module_config.get("include_prompt", True)
        elif kind not in ("Transformer", "Dropout"):
            _check_defaults(model, module_config, "module_input_name", "module_output_name")
            settings.layers.append(_read_layer(model, kind, folder, module_config))
    if width := model_config.get("truncate_dim"):
        settings.layers.append(lambda vectors: vectors[:, :width])
    return settings


def _read_poolings(model: Pretrained, config: dict[str, Any]) -> tuple[str, ...]:
    """Return the modes, such as "mean", in the config of a sentence-transformers Pooling module."""
    flagged = [pooling for flag, pooling in _POOLING_BY_FLAG.items() if config.get(flag)]
    poolings = np.atleast_1d(config.get("pooling_mode") or flagged or "mean").tolist()
    if unknown := set(poolings) - set(_POOLING_BY_FLAG.values()):
        raise _unsupported_error(model, f"the pooling {min(unknown)}")
    return tuple(poolings)


def _read_layer(model: Pretrained, kind: str, folder: str, config: dict[str, Any]) -> Layer:
    """Load a sentence-transformers module as a function that transforms pooled embeddings.

    `kind` is "Normalize", "LayerNorm" or "Dense". `folder` is the module's subfolder in the model,
    and `config` is its config.json.
    """
    if kind == "Normalize":
        return normalize
    if kind not in ("Dense", "LayerNorm"):
        raise _unsupported_error(model, f"a {kind} module")
    content = model.origin.get("weights", {}).get(f"{folder}/model.safetensors")
    if content is None:
        raise UserError(
            f"{model.name} lacks the weights of its module {folder}, which embed() needs. Copy or "
            "download the model again."
        )
    weights = safetensors.numpy.load(content)
    if kind == "LayerNorm":
        return functools.partial(_layer_norm, weights)
    activation = config.get("activation_function", "Tanh").rpartition(".")[2]
    if activation not in _ACTIVATIONS:
        raise _unsupported_error(model, f"the activation {activation}")
    has_residual = bool(config.get("use_residual"))
    return functools.partial(_dense, weights, _ACTIVATIONS[activation], has_residual)


def _dense(weights: dict[str, Any], activation: Layer, has_residual: bool, x: Vectors) -> Vectors:
    """Apply sentence-transformers' Dense module to some vectors."""
    result = activation(x @ weights["linear.weight"].T + weights.get("linear.bias", 0))
    if not has_residual:
        return result
    return result + (x @ weights["residual.weight"].T if "residual.weight" in weights else x)


def _layer_norm(weights: dict[str, Any], x: Vectors) -> Vectors:
    """Apply sentence-transformers' LayerNorm module to some vectors."""
    scaled = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5)
    return scaled * weights["norm.weight"] + weights["norm.bias"]


def _check_defaults(model: Pretrained, config: dict[str, Any], *names: str) -> None:
    """Raise a `UserError` if a named sentence-transformers setting is not at its default."""
    for name in names:
        if config.get(name) not in (None, _DEFAULT_SETTINGS[name]):
            raise _unsupported_error(model, f"the {name} {config[name]!r}")


def _unsupported_error(model: Pretrained, feature: str) -> UserError:
    """Return the error for a model that uses a feature of sentence-transformers which we lack."""
    return UserError(
        f"{model.name} has {feature}, so embed() cannot give its vectors: that part of "
        "sentence-transformers is not implemented here. Use the sentence-transformers library to "
        "embed with this model. encode() and fine-tuning still work here."
    )
