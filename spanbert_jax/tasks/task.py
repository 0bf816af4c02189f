"""`Task`, the class that defines a fine-tuning task. Every shipped task is a subclass too.

A task's methods are called in this order:

    read -> learn -> encode_documents (which calls targets) -> head -> loss      in training
    read -> encode_documents -> head -> decode -> metrics                        in evaluation
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal

import numpy as np

from spanbert_jax.config.registry import TASKS
from spanbert_jax.config.schema import ModelConfig
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.files import Files
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile
from spanbert_jax.tasks import records
from spanbert_jax.tasks.context import Context, State
from spanbert_jax.tasks.defaults import DefaultRules
from spanbert_jax.tasks.features import Features, HeadInput, Offsets, encode_whole_text
from spanbert_jax.tasks.hub_mapping import HubMapping
from spanbert_jax.tasks.interface import Interface

if TYPE_CHECKING:
    from flax import nnx


class Task(abc.ABC, Generic[State]):
    """A fine-tuning task: how its examples are read, learnt from, predicted and scored.

    To add a task, subclass this and decorate the subclass with `task`. Keyword-only arguments of
    its `__init__` become the keys of a config section that has the task's name.

    An example is a dict with a `text`, optionally a `text_pair`, and a `label`, which may be any
    JSON value.

    Attributes:
      best_metric: The name of the metric, among those of `metrics`, that selects the checkpoint.
      higher_is_better: Whether a higher value of `best_metric` is better. It may also be a dict
        that says so for several metrics. It can be left out for standard metrics such as `f1`,
        `accuracy` or `mae`.
      unit: What the head makes one prediction for. With "token", that is each token. With "text",
        the head receives the mean of a text's vectors, and with "first_token" only its output at
        the text's first token is used. In those two cases, the targets and the outputs that
        `decode` receives belong to the whole text, and have no token axis.
      metadata: JSON data that `learn` fills in, such as the list of labels. It is saved with the
        model.
      context: The run's config and tokenizer. It is set before any method is called.
    """

    best_metric: str
    higher_is_better: bool | Mapping[str, bool] | None = None
    unit: Literal["token", "text", "first_token"] = "token"
    metadata: dict[str, Any]
    context: Context[State]

    # The shipped tasks also set the attributes below. Each type's docstring explains it.

    # A task that sets this has no need of `read`. Its examples and its labels are then whole
    # `Document`s in place of dicts and JSON values, and `decode` returns a `Prediction`.
    file_formats: ClassVar[type[Files] | None] = None
    # `context.state` is the metadata as an instance of this dataclass, which mypy can check.
    state_type: ClassVar[Callable[..., Any] | None] = None
    head_input: HeadInput = HeadInput()
    default_rules: ClassVar[DefaultRules] = DefaultRules()
    user_interface: ClassVar[Interface] = Interface()
    hub_mapping: ClassVar[HubMapping] = HubMapping()

    def read(self, file: InputFile) -> Iterable[dict[str, Any]]:
        """Yield the examples in a file.

        By default, the file holds records (such as JSON Lines or CSV) or one text on each line.

        Args:
          file: The file. Its `read_text()` decompresses and decodes it. Its `path`, which may be
            local or in a bucket, has the methods of a `pathlib.Path`.
        """
        return records.read_records_or_lines(file)

    def learn(self, examples: list[Any]) -> None:
        """Fill `metadata` with whatever the task must know about its data, such as the labels.

        Args:
          examples: The training examples or, for `spanbert score`, the gold examples.
        """

    def encode_documents(self, documents: Documents, with_targets: bool) -> list[Features]:
        """Turn documents into inputs for the encoder.

        By default, each document becomes one input, and `targets` provides its targets. The shipped
        tasks override this method in place of `targets`, to split long texts into windows or to
        insert markers. The types that it uses are internal, and may change between releases.

        Args:
          documents: The examples, each wrapped with its id and its place in the file.
          with_targets: Whether the documents are labelled and their inputs need targets.
        """

        def encode(document: Document) -> Features:
            """Tokenise one document, and attach the targets that the task gives for it."""

            def targets(offsets: Offsets) -> Mapping[str, Any]:
                """Return the document's training targets, given its tokens' character offsets."""
                return self.targets(records.record_of(document), offsets) if with_targets else {}

            return encode_whole_text(document, self.context, targets, self.unit == "token")

        return [encode(document) for document in documents]

    def targets(self, example: Any, offsets: Offsets) -> Mapping[str, np.ndarray]:
        """Return an example's training targets as named arrays, each with one entry per token.

        Args:
          example: A labelled example.
          offsets: The `[start, end)` of each token in the text. Special tokens have (0, 0).
        """
        raise NotImplementedError("A task defines either targets or encode_documents.")

    @abc.abstractmethod
    def head(self, config: ModelConfig, rngs: nnx.Rngs) -> nnx.Module | dict[str, nnx.Module]:
        """Build the module that maps the encoder's vectors, `[batch, length, hidden]`, to outputs.

        Several texts are packed into each sequence of a batch. To look beyond a single token, give
        the module an argument `segment_ids`, which is equal for the tokens of one text. It may also
        take `tokens`, and may use `nnx.Dropout`.

        Several heads share one pass of the encoder if you return a dict of modules by name. Then
        `loss` and `decode` receive their outputs in a dict with the same names.

        Args:
          config: The encoder's sizes. Its `hidden_size` is that of the vectors that the head
            receives, which are wider than the encoder's if `model.head_layers` names several.
          rngs: The random numbers for the initial weights.
        """

    @abc.abstractmethod
    def loss(self, outputs: Any, targets: dict[str, Any]) -> Any:
        """Return a loss for each token, and booleans that say which of those losses count.

        This method runs under `jax.jit`. Like the head, it may also take `segment_ids`. With
        several heads, return a dict that holds such a pair for each head.

        Args:
          outputs: The head's outputs, `[batch, length, outputs]`.
          targets: The arrays from `targets`, each `[batch, length, ...]`.
        """

    @abc.abstractmethod
    def decode(self, example: Any, offsets: Any, outputs: Any, /) -> Any:
        """Turn the head's outputs for one example into a prediction, which is any JSON value.

        Args:
          example: The example, with or without a label.
          offsets: The same as for `targets`. If you override `encode_documents`, this is the
            `layout` that you return from it.
          outputs: The head's outputs, `[tokens, outputs]`. If `encode_documents` gave a list of
            inputs for the example, this is an iterator over the outputs for each of them.
        """

    @abc.abstractmethod
    def metrics(self, labels: list[Any], predictions: list[Any]) -> dict[str, Any]:
        """Return the metrics, by name, that validation, `evaluate` and `score` report.

        Args:
          labels: The gold label of each example.
          predictions: What `decode` returned for each example.
        """


def task(task_class: type[Task[Any]]) -> type[Task[Any]]:
    """Register a subclass of `Task`, so that a config can select it with the key `task`.

    Use this as a decorator. The task's name is the name of the class in snake case.

    Args:
      task_class: The subclass to register.
    """
    name = task_class.__name__
    if not issubclass(task_class, Task):
        raise UserError(f"{name} is not a task. Make it a subclass of spanbert_jax.Task.")
    missing = sorted(task_class.__abstractmethods__)
    if task_class.targets is Task.targets and task_class.encode_documents is Task.encode_documents:
        missing.append("targets")
    if not hasattr(task_class, "best_metric"):
        missing.append("best_metric")
    if missing:
        raise UserError(f"The task {name} is incomplete. It must define {', '.join(missing)}.")
    TASKS.add_decorated(task_class)
    return task_class
