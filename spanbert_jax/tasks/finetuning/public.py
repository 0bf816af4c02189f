"""`Task`, the class in which a user gives the parts of a task of their own."""

import abc
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from flax import nnx
from jaxtyping import Int32

from spanbert_jax.config.schema import ModelConfig
from spanbert_jax.data import records
from spanbert_jax.formats.files import examples_in
from spanbert_jax.runtime import text_files
from spanbert_jax.runtime.text_files import InputFile

Offsets = Int32[np.ndarray, "tokens 2"]
Targets = dict[str, np.ndarray]


class Task(abc.ABC):
    """Subclass this, and decorate the class with `task`.

    An example is a dict with a `text`, any `text_pair`, and any `label`, which may be any JSON.
    Keyword-only arguments of `__init__` become the keys of a config section with the task's name.

    Attributes:
      best_metric: The one of `metrics` whose highest value picks the checkpoint to keep, or whose
        lowest does if its name ends in "loss".
      unit: "token", or "text" for a head that takes the mean of a text's vectors. Then targets and
        the outputs that `decode` gets are those of the whole text, without an axis of tokens.
      metadata: JSON that `learn` fills, such as the list of labels. It is saved with the model.
    """

    best_metric: str
    unit: Literal["token", "text"] = "token"
    metadata: dict[str, Any]

    def read(self, file: InputFile) -> Iterable[dict[str, Any]]:
        """Yields a file's examples. By default it has records, or a text on each line.

        Args:
          file: Its `read_text()` unpacks and decodes it as any task's file. Its `path`, local or in
            a bucket, has the methods of a `pathlib.Path`.
        """
        if container := records.container_of(file):
            return (record for _, record in examples_in(file, container))
        return ({"text": line} for _, line in text_files.read_lines(file) if line.strip())

    def learn(self, examples: list[dict[str, Any]]) -> None:
        """Fills `metadata`.

        Args:
          examples: Those of `data.train`, or for `score` the gold.
        """

    @abc.abstractmethod
    def head(self, config: ModelConfig, rngs: nnx.Rngs) -> nnx.Module:
        """A module from the encoder's vectors, `[batch, length, hidden]`, to each token's outputs.

        A row holds several texts. To look beyond one token, let the module take an argument
        `segment_ids`, which is equal for the tokens of one text. It may use `nnx.Dropout`.

        Args:
          config: The encoder's sizes.
          rngs: For the initial weights.
        """

    @abc.abstractmethod
    def targets(self, example: dict[str, Any], offsets: Offsets) -> Targets:
        """Named arrays, each with an entry for every token.

        Args:
          example: One with a label.
          offsets: Each token's `[start, end)` in its text. Special tokens have (0, 0).
        """

    @abc.abstractmethod
    def loss(self, outputs: Any, targets: dict[str, Any]) -> tuple[Any, Any]:
        """A loss for each token, and booleans that say which of them count. It runs under jit.

        Args:
          outputs: The head's, `[batch, length, outputs]`.
          targets: Each `[batch, length, ...]`.
        """

    @abc.abstractmethod
    def decode(self, example: dict[str, Any], offsets: Offsets, outputs: np.ndarray) -> Any:
        """The prediction, as JSON.

        Args:
          example: With or without a label.
          offsets: As for `targets`.
          outputs: The head's for this example, `[tokens, outputs]`.
        """

    @abc.abstractmethod
    def metrics(self, labels: list[Any], predictions: list[Any]) -> dict[str, float]:
        """The figures that validation, `evaluate` and `score` report.

        Args:
          labels: Of each example.
          predictions: From `decode`.
        """
