"""A model's weights, which travel as plain dicts apart from its structure."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypedDict

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx, traverse_util

from spanbert_jax.config.schema import Config
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.base import Tokenizer

Params = dict[str, Any]
# The same on the host and flat, with names such as "encoder.layers.mlp_input.kernel".
Weights = dict[str, np.ndarray]
# What a task needs beside its weights, such as its labels. It is saved with the model, as JSON.
Metadata = dict[str, Any]

EMBEDDINGS = "encoder.tokens.embedding"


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

    def __post_init__(self) -> None:
        tokenizer = self.tokenizer.with_special_tokens(self.config.data.special_tokens)
        object.__setattr__(self, "tokenizer", tokenizer)

    def has(self, module: str) -> bool:
        return any(name.startswith(f"{module}.") for name in self.weights)


class AbstractModel:
    """A Flax module without its weights."""

    def __init__(self, build: Callable[[nnx.Rngs], nnx.Module]) -> None:
        model = nnx.eval_shape(lambda: build(nnx.Rngs(0)))
        self._structure, *states = nnx.split(model, nnx.RngState, ...)
        self._random, self._state = states
        self.shapes = _named(self._state)
        if name := min(self.shapes.keys() - _named(nnx.state(model, nnx.Param)), default=None):
            raise UserError(
                f"The model's {name} is not an nnx.Param, and only those are trained and saved. "
                "Leave out layers with a state, such as nnx.BatchNorm."
            )

    def bind(self, params: Params) -> Any:
        named = by_name(params)
        leaves = [named[name] for name in self.shapes]
        state = jax.tree.unflatten(jax.tree.structure(self._state), leaves)
        # These only hold the place of a layer's random state, which `call_with_dropout` seeds.
        random = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), self._random)
        return nnx.merge(self._structure, random, state)

    def pick(self, weights: Weights) -> Params:
        """The weights that this model uses."""
        return nested({name: weights[name] for name in self.shapes})


def params_of(model: nnx.Module) -> Params:
    return nested(_named(nnx.state(model, nnx.Param)))


def by_name(params: Params) -> dict[str, Any]:
    return traverse_util.flatten_dict(params, sep=".")


def nested(named: dict[str, Any]) -> Params:
    return traverse_util.unflatten_dict(named, sep=".")


def module_of(name: str) -> str:
    return name.partition(".")[0]


def _named(state: nnx.State) -> dict[str, Any]:
    return {
        ".".join(str(part.key) for part in path if hasattr(part, "key")): leaf
        for path, leaf in jax.tree.leaves_with_path(state)
    }
