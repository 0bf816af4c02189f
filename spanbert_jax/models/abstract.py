"""A model's structure, which stays apart from its weights."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from spanbert_jax.models.weights import Params, by_name, nested
from spanbert_jax.runtime.errors import UserError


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

    def pick(self, weights: dict[str, Any]) -> Params:
        """The weights that this model uses."""
        return nested({name: weights[name] for name in self.shapes})


def params_of(model: nnx.Module) -> Params:
    return nested(_named(nnx.state(model, nnx.Param)))


def _named(state: nnx.State) -> dict[str, Any]:
    return {
        ".".join(str(part.key) for part in path if hasattr(part, "key")): leaf
        for path, leaf in jax.tree.leaves_with_path(state)
    }
