"""A model's weights, which travel as plain dicts apart from its structure."""

import dataclasses
import functools
from typing import Any, Literal, TypedDict

import numpy as np

from spanbert_jax.config.schema import Config
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.base import Tokenizer

Params = dict[str, Any]
# The same on the host and flat, with names such as "encoder.layers.mlp_input.kernel".
Weights = dict[str, np.ndarray]
# What a task needs beside its weights, such as its labels. It is saved with the model, as JSON.
Metadata = dict[str, Any]

EMBEDDINGS = "encoder.tokens.embedding"
LAYERS = "encoder.layers."  # These weights are stacked on a first axis.


class Origin(TypedDict, total=False):
    """What a model keeps of the published one that it began as, and an export passes on."""

    base_model: str | None  # Its name on the hub.
    files: dict[str, str]  # The settings of sentence-transformers' modules, by their paths.
    weights: dict[str, bytes]  # Their safetensors files.
    never_fetched: bool  # It was opened offline, and the cache did not know of these files.
    settings: dict[str, Any]  # Only in a work directory: what its model has in place of the run's.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pretrained:
    """A trained model in memory, wherever it came from."""

    name: str
    config: Config
    tokenizer: Tokenizer
    metadata: Metadata
    weights: Weights
    origin: Origin = dataclasses.field(default_factory=lambda: Origin())
    unused: tuple[str, ...] = ()  # Tensors of the source that have no place in any model of ours.
    unfinished: tuple[int, int] | None = None  # Its step, and the last of a run that has not ended.
    precision: Literal["float32", "bfloat16"] = "float32"  # In which JAX predicts.
    graphs: Any = None  # The `OnnxGraphs` of a model that has those in place of weights.

    def __post_init__(self) -> None:
        tokenizer = self.tokenizer.with_special_tokens(self.config.data.special_tokens)
        object.__setattr__(self, "tokenizer", tokenizer)

    def has(self, module: str) -> bool:
        if self.graphs:
            return module in self.graphs.modules
        return any(name.startswith(f"{module}.") for name in self.weights)

    def check_has_weights(self, purpose: str) -> None:
        if self.graphs:
            raise UserError(
                f"{self.name} is an ONNX export, and {purpose} needs the weights themselves. Use "
                "the model that it was exported from."
            )


def by_name(params: Params) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for name, x in params.items():
        named |= {f"{name}.{y}": z for y, z in by_name(x).items()} if type(x) is dict else {name: x}
    return named


def nested(named: dict[str, Any]) -> Params:
    params: Params = {}
    for name, x in named.items():
        *path, leaf = name.split(".")
        functools.reduce(lambda own, part: own.setdefault(part, {}), path, params)[leaf] = x
    return params


def module_of(name: str) -> str:
    return name.partition(".")[0]
