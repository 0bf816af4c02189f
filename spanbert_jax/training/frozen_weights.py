"""Passes the weights of `Frozen` modules to compiled functions, apart from the training state.

They must be arguments of those functions. An array that a function merely refers to would be
copied into the compiled program as a constant, in full and on every device.
"""

import dataclasses
import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from spanbert_jax.models.weights import Weights

FrozenArrays = Mapping[str, Any]  # The arrays, or their shapes and shardings, by name.


@dataclasses.dataclass
class FrozenWeights:
    """The weights of a model's `Frozen` modules, which all the trainers of a run share.

    Attributes:
      arrays: The weights in the host's memory.
    """

    arrays: Weights = dataclasses.field(default_factory=dict)
    _on_devices: dict[Any, jax.Array] = dataclasses.field(default_factory=dict)

    def digest(self) -> str | None:
        """Return a digest of the weights, or None if there are none."""
        digest = hashlib.sha256()
        for name, array in sorted(self.arrays.items()):
            digest.update(f"{name} {array.shape}".encode())
            digest.update(np.ascontiguousarray(array, np.float32).data)
        return digest.hexdigest() if self.arrays else None

    def on_devices(self, shapes: FrozenArrays) -> FrozenArrays:
        """Return the weights with the shardings that `shapes` gives, copying each only once."""
        for name, shape in shapes.items():
            if (name, shape.sharding) not in self._on_devices:
                self._on_devices[name, shape.sharding] = jax.make_array_from_callback(
                    shape.shape, shape.sharding, self.arrays[name].__getitem__
                )
        return {name: self._on_devices[name, shape.sharding] for name, shape in shapes.items()}


@dataclasses.dataclass(frozen=True)
class WithFrozenWeights:
    """A jitted function whose last argument, the frozen weights, is filled in.

    Attributes:
      function: The jitted function.
      shapes: The shape, dtype and sharding of each frozen weight.
      weights: Returns the weights. It is called only when the function runs.
    """

    function: Any
    shapes: FrozenArrays
    weights: Callable[[], FrozenWeights]

    def __call__(self, *arguments: Any) -> Any:
        """Run the function."""
        return self.function(*arguments, self.weights().on_devices(self.shapes))

    def lower(self, *arguments: Any) -> Any:
        """Lower the function without running it, for which the weights' shapes suffice."""
        return self.function.lower(*arguments, self.shapes)
