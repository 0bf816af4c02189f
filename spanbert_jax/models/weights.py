"""A model's weights as plain dicts, and a trained model with everything that belongs to it."""

import dataclasses
import hashlib
import json
from typing import Any, Literal, TypedDict

import numpy as np

from spanbert_jax.config.registry import ARCHITECTURES
from spanbert_jax.config.schema import Config
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.base import Tokenizer

Params = dict[str, Any]  # Nested dicts of arrays, with one level for each module.
# A flat dict of NumPy arrays, with names such as "encoder.layers.mlp_input.kernel".
Weights = dict[str, np.ndarray]
# What a task needs beside its weights, such as its labels. It is saved with the model, as JSON.
Metadata = dict[str, Any]

EMBEDDINGS = "encoder.tokens.embedding"
STANDARDIZER = "standardizer"  # The module that rescales the input of a head. It is not trained.
LAYERS = "encoder.layers."  # Weights with this prefix have a first axis that runs over the layers.


class Origin(TypedDict, total=False):
    """What a model keeps of the published model that it started from, and passes on to an export.

    Attributes:
        base_model: The published model's name on the hub.
        files: The settings of its sentence-transformers modules, by their paths.
        weights: The safetensors files of those modules, by their paths.
        never_fetched: Whether these files are unknown, because the model was opened offline and
            the hub's cache had no record of them.
        settings: Only in a work directory: the settings that the trained model has in place of
            those that the run used.
    """

    base_model: str | None
    files: dict[str, str]
    weights: dict[str, bytes]
    never_fetched: bool
    settings: dict[str, Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pretrained:
    """A trained model in memory, whether it came from a run, a folder or the hub.

    Attributes:
        name: The path or hub name that it was read from.
        config: Its settings.
        tokenizer: Its tokenizer.
        metadata: What its task stored beside the weights, such as the labels.
        weights: Its weights. An ONNX export has none.
        origin: What it keeps of the published model that it started from.
        unused: The names of the source's tensors that belong to no model of ours.
        unfinished: If its run has not ended, the step that it is from and the run's last step.
        config_files: The names of the Python files that defined its run's config, if known.
        precision: The floating-point type in which JAX predicts.
        graphs: The `OnnxGraphs` of an ONNX export, and otherwise None.
    """

    name: str
    config: Config
    tokenizer: Tokenizer
    metadata: Metadata
    weights: Weights
    origin: Origin = dataclasses.field(default_factory=lambda: Origin())
    unused: tuple[str, ...] = ()
    unfinished: tuple[int, int] | None = None
    config_files: tuple[str, ...] = ()
    precision: Literal["float32", "bfloat16"] = "float32"
    graphs: Any = None

    def __post_init__(self) -> None:
        """Make the tokenizer treat strings such as "[SEP]" in a text as the model's config says."""
        tokenizer = self.tokenizer.with_special_tokens(self.config.data.special_tokens)
        object.__setattr__(self, "tokenizer", tokenizer)

    def has_module(self, module: str) -> bool:
        """Return whether the model has weights for a top-level module, such as "mlm"."""
        if self.graphs:
            return module in self.graphs.modules
        return any(name.startswith(f"{module}.") for name in self.weights)

    def with_layers(self, count: int) -> "Pretrained":
        """Return the model without the layers of its encoder above the first `count`."""
        weights = {
            name: array[:count] if name.startswith(LAYERS) else array
            for name, array in self.weights.items()
        }
        sizes = dataclasses.replace(self.config.model, num_layers=count)
        config = dataclasses.replace(self.config, model=sizes)
        return dataclasses.replace(self, config=config, weights=weights)

    def check_architecture_is_defined(self) -> None:
        """Refuse a model of a user's architecture if the file that defines it has not been run."""
        name = self.config.model.architecture
        if name in ARCHITECTURES.entries:
            return
        files = f" The run used {' and '.join(self.config_files)}." if self.config_files else ""
        raise UserError(
            f"{self.name} has the architecture {name}, whose code is never run unless you name the "
            f"config file that defines it.{files} To use the model, add --config=FILE, or in "
            "Python call load(..., config=FILE). To train from it, call "
            "spanbert_jax.load_config(FILE) inside your config."
        )

    def check_has_weights(self, purpose: str) -> None:
        """Refuse an ONNX export for a `purpose`, such as "training", that needs JAX weights."""
        if self.graphs:
            raise UserError(
                f"{self.name} is an ONNX export, and {purpose} needs the weights themselves. Use "
                "the model that it was exported from."
            )


def digest_model(tokenizer: Tokenizer, weights: Weights) -> str:
    """Return a digest of a model's vocabulary and weights, wherever and however it is stored."""
    digest = hashlib.sha256(json.dumps(list(tokenizer.vocabulary)).encode())
    for name, array in sorted(weights.items()):
        digest.update(f"{name} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array, np.float32).data)
    return digest.hexdigest()


def flatten_params(params: Params) -> dict[str, Any]:
    """Flatten nested dicts into one dict whose keys are the paths, joined by dots."""
    flat: dict[str, Any] = {}
    for name, value in params.items():
        if type(value) is dict:
            flat |= {f"{name}.{path}": leaf for path, leaf in flatten_params(value).items()}
        else:
            flat[name] = value
    return flat


def nest_params(flat: dict[str, Any]) -> Params:
    """Turn a dict with dotted keys into nested dicts, which undoes `flatten_params`."""
    params: Params = {}
    for name, value in flat.items():
        *path, leaf = name.split(".")
        level = params
        for part in path:
            level = level.setdefault(part, {})
        level[leaf] = value
    return params


def module_of(name: str) -> str:
    """Return the first part of a dotted name: the top-level module that a weight belongs to."""
    return name.partition(".")[0]
