"""A module that takes part in training, but is neither trained nor saved."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx


class FrozenWeight(nnx.Variable):
    """A weight of a `Frozen` module. It is not an `nnx.Param`, so no optimiser sees it."""


class Frozen(nnx.Module):
    """Holds a module, such as a teacher, that a pre-training loss uses but does not train.

    Its weights have no optimiser state, and are left out of checkpoints and exports. They are
    sharded like the trained weights. A run that resumes builds the module again, and stops with an
    error if the weights have changed.

    Calling a `Frozen` calls the module in evaluation mode. Gradients still reach its inputs.

    Args:
      module: Any Flax NNX module.

    Example:
      ```python
      def __init__(self, config, vocab_size, *, rngs, context):
          self.teacher = spanbert_jax.Frozen(context.load("bert-base-cased"))
      ```
    """

    def __init__(self, module: nnx.Module) -> None:
        """Take the module apart into its structure and its weights."""
        module = nnx.clone(module)
        module.eval()
        structure, *states = nnx.split(module, nnx.RngState, ...)
        random, state = states
        weights = leaves_by_name(state)
        self.weights = nnx.Dict({name: FrozenWeight(array) for name, array in weights.items()})
        names, tree = tuple(weights), jax.tree.structure(state)
        random_shapes = jax.eval_shape(lambda: random)

        def assemble(weights: Any) -> Any:
            """Return the module with these weights. Evaluation mode needs no random state."""
            unused = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), random_shapes)
            leaves = [weights[name][...] for name in names]
            return nnx.merge(structure, unused, jax.tree.unflatten(tree, leaves))

        self._assemble = assemble

    @property
    def module(self) -> Any:
        """The module itself, through which you reach its attributes and its other methods."""
        return self._assemble(self.weights)

    def __call__(self, *arguments: Any, **named_arguments: Any) -> Any:
        """Call the module."""
        return self.module(*arguments, **named_arguments)


def frozen_weights_of(model: nnx.Module) -> dict[str, Any]:
    """Return the weights of all the `Frozen` modules within a model, by their dotted names."""
    return leaves_by_name(nnx.state(model, FrozenWeight))


def leaves_by_name(state: nnx.State) -> dict[str, Any]:
    """Flatten a module's state into a dict from dotted names to arrays."""
    return {
        ".".join(str(part.key) for part in path if hasattr(part, "key")): leaf
        for path, leaf in jax.tree.leaves_with_path(state)
    }
