"""Keeps a model's structure apart from its weights, which are passed around as plain dicts."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from spanbert_jax.models.frozen import FrozenWeight, leaves_by_name
from spanbert_jax.models.weights import Params, flatten_params, nest_params
from spanbert_jax.runtime.errors import UserError


class AbstractModel:
    """The structure of a Flax module, built without allocating its weights.

    Args:
        build: A function that constructs the module from random number generators.

    Attributes:
        shapes: The shape and dtype of each weight, by its dotted name.
        frozen_shapes: The same for the weights of its `Frozen` modules, which `shapes` leaves out.
    """

    def __init__(self, build: Callable[[nnx.Rngs], nnx.Module]) -> None:
        """Record the structure and weight shapes of `build`'s module, without allocating it."""
        model = nnx.eval_shape(lambda: build(nnx.Rngs(0)))
        self._structure, *states = nnx.split(model, nnx.RngState, FrozenWeight, ...)
        self._random, self._frozen, self._state = states
        self.frozen_shapes = leaves_by_name(self._frozen)
        self.shapes = leaves_by_name(self._state)
        if not_params := self.shapes.keys() - leaves_by_name(nnx.state(model, nnx.Param)):
            raise UserError(
                f"The model's variable {min(not_params)} is not an nnx.Param, and only parameters "
                "are trained and saved. Leave out layers that keep a state, such as nnx.BatchNorm."
            )

    def bind(self, params: Params, frozen: Mapping[str, Any] = {}) -> Any:
        """Return a callable Flax module that has this structure and the given parameters.

        `frozen` has the weights of its `Frozen` modules, by the names in `frozen_shapes`.
        """
        named = flatten_params(params)
        leaves = [named[name] for name in self.shapes]
        state = jax.tree.unflatten(jax.tree.structure(self._state), leaves)
        frozen_leaves = [frozen[name] for name in self.frozen_shapes]
        frozen_state = jax.tree.unflatten(jax.tree.structure(self._frozen), frozen_leaves)
        # These zeros are placeholders for the layers' random state, which `call_with_dropout` sets.
        random = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), self._random)
        return nnx.merge(self._structure, random, frozen_state, state)

    def select_params(self, weights: dict[str, Any]) -> Params:
        """Select from a flat dict the weights that this model uses, and return them nested."""
        return nest_params({name: weights[name] for name in self.shapes})


def params_of(model: nnx.Module) -> Params:
    """Return a Flax module's parameters as nested dicts of arrays."""
    return nest_params(leaves_by_name(nnx.state(model, nnx.Param)))
