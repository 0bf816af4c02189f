"""Base classes for a task that the usual examples or packed sequences do not serve.

Most tasks need none of them. A task that does adds them to its base classes, beside `Task`.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from spanbert_jax.document import Documents
from spanbert_jax.inference.runner import Forward, Runner, Runners
from spanbert_jax.models.weights import Params
from spanbert_jax.runtime import storage
from spanbert_jax.training.job import Batch

if TYPE_CHECKING:
    from spanbert_jax.models.dropout import DropoutKeys
    from spanbert_jax.training.programs import Program
    from spanbert_jax.training.sharded_step import Trainer

MAIN_PROGRAM = "heads"  # The name of the program that runs the encoder and then the heads.


class TrainingSet(NamedTuple):
    """A task's training data, ready to be served in batches.

    Attributes:
      size: The length of one epoch, in the unit that `train.batch_size` counts.
      digest: A hash of the data, by which a resumed run notices that it has changed.
      batches: Yields the batches for a range of steps, which are counted from 0.
    """

    size: int
    digest: str
    batches: Callable[[Trainer, range], Iterator[Batch]]


class ExtraExamples(abc.ABC):
    """For a task that makes up training examples of its own. They are never scored."""

    @abc.abstractmethod
    def extra_examples(self) -> Documents:
        """Return labelled documents to train on besides those of `data.train`."""


class CustomBatches(abc.ABC):
    """For a task that trains on whole documents, and so lays out its batches itself."""

    @abc.abstractmethod
    def training_set(self, inputs: Sequence[Any]) -> TrainingSet:
        """Return the size, digest and batch generator of the encoded training documents."""

    @abc.abstractmethod
    def apply_model(self, model: Any, batch: Batch, dropout_keys: DropoutKeys) -> Any:
        """Run the encoder and the head on a training batch, and return the outputs for `loss`.

        The task's `loss` then receives the whole batch as its targets, and returns `Measures`.
        """

    def cache_programs(
        self, runners: Runners, cache: storage.Path, trainer: Trainer, params: Params
    ) -> dict[str, Runner]:
        """Return versions of the frozen encoder's computations that cache their outputs, by name.

        This is called with the parameters when a run starts or resumes. Validation then uses the
        returned runners in place of the usual ones.
        """
        return {}


class CustomPrograms(abc.ABC):
    """For a task that needs more than one pass over packed sequences in order to predict."""

    @abc.abstractmethod
    def programs(self) -> dict[str, Program]:
        """Return all the computations that prediction needs, by name. Each can be exported."""

    @abc.abstractmethod
    def forward(self, runners: Runners) -> Forward:
        """Return the function that maps a list of inputs to the model's output for each one."""
