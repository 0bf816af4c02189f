"""How tokens' vectors become a text's. A sentence-transformers folder brings a recipe for that."""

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

Vectors = Float[np.ndarray, "rows width"]
Layer = Callable[[Vectors], Vectors]

# Each takes the tokens' vectors, and the position of the first of them.
POOLINGS: dict[str, Callable[[Vectors, int], np.ndarray]] = {
    "cls": lambda x, _: x[0],
    "max": lambda x, _: x.max(axis=0),
    "mean": lambda x, _: x.mean(axis=0, dtype=np.float64),
    "mean_sqrt_len_tokens": lambda x, _: x.sum(axis=0, dtype=np.float64) / len(x) ** 0.5,
    "weightedmean": lambda x, first: np.average(x, 0, first + 1 + np.arange(len(x))),
    "lasttoken": lambda x, _: x[-1],
    "boundaries": lambda x, _: np.concatenate([x[0], x[-1]]),
}
# Older versions have a switch for each mode, and join the modes' vectors in this order.
_SWITCHES = {
    "cls_token": "cls",
    "max_tokens": "max",
    "mean_tokens": "mean",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean_tokens": "weightedmean",
    "lasttoken": "lasttoken",
}
_ACTIVATIONS: dict[str, Layer] = {
    "Identity": lambda x: x,
    "Tanh": np.tanh,
    "ReLU": lambda x: np.maximum(x, 0),
    "Sigmoid": special.expit,
    "GELU": lambda x: x * special.ndtr(x),
    "SiLU": lambda x: x * special.expit(x),
}
_USUAL_SETTINGS = {
    "transformer_task": "feature-extraction",
    "module_input_name": "sentence_embedding",
    "module_output_name": "sentence_embedding",
}


@dataclasses.dataclass
class Recipe:
    length: int
    poolings: tuple[str, ...] = ("mean",)
    layers: list[Layer] = dataclasses.field(default_factory=list)  # On the pooled vectors.
    prompt: str = ""
    pools_prompt: bool = True
    lowercases: bool = False


def normalized(vectors: Vectors) -> Vectors:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)


def recipe_of(model: Pretrained) -> Recipe:
    """Refuses a model with a step that is not done here, since its vectors would be others."""
    if model.origin.get("never_fetched"):
        raise UserError(
            f"{model.name} was fetched without the files that say how it pools a text. Load it, "
            "or the model that it was trained from, once with a network."
        )
    files = {name: json.loads(text) for name, text in model.origin.get("files", {}).items()}
    if not files:
        return Recipe(model.config.data.max_length)
    encoder, whole = (
        files.get(f"{x}.json", {}) for x in ("sentence_bert_config", "config_sentence_transformers")
    )
    positions = model.config.model.max_positions
    recipe = Recipe(
        length=min(encoder.get("max_seq_length") or positions, positions),
        prompt=(whole.get("prompts") or {}).get(whole.get("default_prompt_name")) or "",
        lowercases=bool(encoder.get("do_lower_case")),
    )
    _require_usual(model, encoder, "transformer_task")
    for module in files["modules.json"]:
        kind, place = module["type"].rpartition(".")[2], module["path"]
        own = files.get(f"{place}/config.json", {})
        if not module["type"].startswith("sentence_transformers."):
            raise _unsupported(model, f"the module {module['type']}")
        if kind == "Pooling":
            switched = [mode for name, mode in _SWITCHES.items() if own.get(f"pooling_mode_{name}")]
            modes = np.atleast_1d(own.get("pooling_mode") or switched or "mean").tolist()
            for mode in set(modes) - set(_SWITCHES.values()):
                raise _unsupported(model, f"the pooling {mode}")
            recipe.poolings, recipe.pools_prompt = tuple(modes), own.get("include_prompt", True)
        elif kind not in ("Transformer", "Dropout"):
            _require_usual(model, own, "module_input_name", "module_output_name")
            recipe.layers.append(_layer(model, kind, place, own))
    if width := whole.get("truncate_dim"):
        recipe.layers.append(lambda vectors: vectors[:, :width])
    return recipe


def _layer(model: Pretrained, kind: str, place: str, settings: dict[str, Any]) -> Layer:
    if kind == "Normalize":
        return normalized
    if kind not in ("Dense", "LayerNorm"):
        raise _unsupported(model, f"a {kind} module")
    if (content := model.origin.get("weights", {}).get(f"{place}/model.safetensors")) is None:
        raise UserError(f"{model.name} lacks the weights of its {place}. Copy the model again.")
    weights = safetensors.numpy.load(content)
    if kind == "LayerNorm":
        return functools.partial(_layer_norm, weights)
    name = settings.get("activation_function", "Tanh").rpartition(".")[2]
    if name not in _ACTIVATIONS:
        raise _unsupported(model, f"the activation {name}")
    return functools.partial(
        _dense, weights, _ACTIVATIONS[name], bool(settings.get("use_residual"))
    )


def _dense(weights: dict[str, Any], activation: Layer, has_residual: bool, x: Vectors) -> Vectors:
    result = activation(x @ weights["linear.weight"].T + weights.get("linear.bias", 0))
    if not has_residual:
        return result
    return result + (x @ weights["residual.weight"].T if "residual.weight" in weights else x)


def _layer_norm(weights: dict[str, Any], x: Vectors) -> Vectors:
    scaled = (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5)
    return scaled * weights["norm.weight"] + weights["norm.bias"]


def _require_usual(model: Pretrained, settings: dict[str, Any], *names: str) -> None:
    for name in names:
        if settings.get(name) not in (None, _USUAL_SETTINGS[name]):
            raise _unsupported(model, f"the {name} {settings[name]!r}")


def _unsupported(model: Pretrained, what: str) -> UserError:
    return UserError(
        f"{model.name} has {what}, so embed() cannot give its vectors. Use sentence-transformers "
        "for that; encode() and fine-tuning work here."
    )
