"""The interfaces through which tasks run a model, whether JAX or ONNX Runtime does the work."""

import abc
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from spanbert_jax.runtime.console import progress_bar

Arrays = dict[str, np.ndarray]
Item = TypeVar("Item")


class Runner(abc.ABC):
    """One of a model's programs, bound to its weights and ready to be called on batches.

    Attributes:
        options: Settings, as JSON data, that tell a caller how to use the program.
        devices: The number of devices that share a batch. The batch size must be a multiple of it.
        compiles: Whether each new shape of the inputs costs a compilation.
    """

    options: Mapping[str, Any]
    devices = 1
    compiles = False

    @abc.abstractmethod
    def __call__(self, inputs: Arrays) -> Any:
        """Run the model on one batch of named arrays, and return an array or a dict of arrays."""

    def map_batches(self, batches: Iterable[Arrays], count: int) -> Iterator[Any]:
        """Yield the model's outputs for each of `count` batches, and show a progress bar."""
        with progress_bar(total=count, desc="Predicting", leave=False, delay=2) as bar:
            for outputs in self._run_batches(self.interruptible(batches)):
                yield outputs
                bar.update()

    def warm_up(self, **sizes: int) -> None:
        """Compile the model in advance for inputs with these axis sizes, like `length=128`."""

    def interruptible(self, items: Iterable[Item]) -> Iterator[Item]:
        """Iterate over `items` so that a run that is asked to stop can do so between two items.

        Only a runner that is used during training has to check for such a request.
        """
        return iter(items)

    def _run_batches(self, batches: Iterable[Arrays]) -> Iterator[Any]:
        """Yield the model's outputs for each batch in turn. A subclass may overlap the batches."""
        return map(self, batches)


Runners = Callable[[str], Runner]  # Returns the runner of the program with that name.


class Forward(abc.ABC):
    """A whole model's forward pass, from inputs of any lengths to one output for each input.

    Attributes:
        inputs_at_a_time: The most inputs that a caller should pass at once, which bounds memory.
    """

    inputs_at_a_time = 2**13

    @abc.abstractmethod
    def __call__(self, inputs: Sequence[Any]) -> list[Any]:
        """Return the model's output for each input, in the order of the inputs."""

    @abc.abstractmethod
    def warm_up(self) -> None:
        """Compile the model for every batch shape that inputs of up to 512 tokens can lead to."""


def map_arrays(function: Callable[..., Any], outputs: Any, *arguments: Any) -> Any:
    """Return `function(array, *arguments)` for an array, or for each array in nested dicts."""
    if not isinstance(outputs, dict):
        return function(outputs, *arguments)
    return {name: map_arrays(function, value, *arguments) for name, value in outputs.items()}
