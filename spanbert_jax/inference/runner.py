"""What features and decoding see of a model's arithmetic, whether JAX or ONNX Runtime does it."""

import abc
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from spanbert_jax.runtime.console import progress_bar

Arrays = dict[str, np.ndarray]
Item = TypeVar("Item")


class Runner(abc.ABC):
    """One of a model's programs, with its weights."""

    options: Mapping[str, Any]  # What the program tells its caller, as JSON.
    devices = 1  # The rows of a batch must divide among so many.
    compiles = False  # Whether each new shape of the inputs costs a compilation.

    @abc.abstractmethod
    def __call__(self, inputs: Arrays) -> Any:
        """Gives an array, or a dict of them."""

    def on_batches(self, batches: Iterable[Arrays], count: int) -> Iterator[Any]:
        with progress_bar(total=count, desc="Predicting", leave=False, delay=2) as bar:
            for outputs in self._each(self.interruptible(batches)):
                yield outputs
                bar.update()

    def warm_up(self, **sizes: int) -> None:
        """Compiles the program for inputs whose named axes have these sizes."""

    def interruptible(self, items: Iterable[Item]) -> Iterator[Item]:
        """Lets a run that must stop give up its validation between two items."""
        return iter(items)

    def _each(self, batches: Iterable[Arrays]) -> Iterator[Any]:
        return map(self, batches)


Runners = Callable[[str], Runner]  # By the name of the program.


class Forward(abc.ABC):
    """A whole model, from inputs of any lengths to one output for each."""

    inputs_at_a_time = 2**13  # A caller gives it at most so many, which bounds the memory.

    @abc.abstractmethod
    def __call__(self, inputs: Sequence[Any]) -> list[Any]: ...

    @abc.abstractmethod
    def warm_up(self) -> None:
        """Compiles every shape that inputs of up to 512 tokens can take."""


def map_arrays(function: Callable[..., Any], outputs: Any, *others: Any) -> Any:
    """Applies a function to an array, or to each one in nested dicts."""
    if not isinstance(outputs, dict):
        return function(outputs, *others)
    return {name: map_arrays(function, x, *others) for name, x in outputs.items()}
