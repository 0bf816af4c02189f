"""Creates the task that a config names, and calls its methods on `Document`s.

Everything else in this package passes documents around. A task that has no `file_formats` works
with dicts and JSON labels instead, and the functions here translate between the two.
"""

import copy
import dataclasses
import inspect
import json
from collections.abc import Callable
from typing import Any

from spanbert_jax.config import keys
from spanbert_jax.config.registry import ARCHITECTURES, TASKS
from spanbert_jax.config.schema import Config
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.files import Files
from spanbert_jax.models.weights import Metadata
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.metrics import Metrics
from spanbert_jax.tasks.records import RecordFiles, record_of
from spanbert_jax.tasks.task import Task
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.template import Template
from spanbert_jax.training.metric_direction import Metric, metric_with_direction


def create_task(
    config: Config,
    metadata: Metadata | None = None,
    tokenizer: Tokenizer | None = None,
    make_template: Callable[[Tokenizer], Template] | None = None,
) -> Task[Any]:
    """Create the fine-tuning task that `config.task` names.

    Args:
      config: The config. Automatic keys that are still unset get their defaults.
      metadata: The metadata of a trained model or of a run that is being resumed.
      tokenizer: The encoder's tokenizer, if the task is to encode text.
      make_template: Replaces the architecture's template, whose import needs JAX.
    """

    def architecture_template(tokenizer: Tokenizer) -> Template:
        """Return the architecture's layout of special tokens, such as [CLS] text [SEP]."""
        return ARCHITECTURES[config.model.architecture](config.model).template(tokenizer)

    task = TASKS.configured(config.task, config)()
    if hasattr(task, "context"):
        raise UserError(
            f"The task {config.task} sets an attribute named context, which Task uses for the "
            "run's config and tokenizer. Rename your attribute."
        )
    task.context = Context(
        keys.with_defaults(config), None, make_template or architecture_template, tokenizer
    )
    _set_metadata(task, metadata or {})
    return task


def update_context(task: Task[Any], **changes: Any) -> None:
    """Replace some fields, such as the config or the tokenizer, in a task's `context`."""
    task.context = dataclasses.replace(task.context, **changes)


def without_warnings(task: Task[Any]) -> Task[Any]:
    """Return a copy of a task that is silent, for going over documents that it has already seen."""
    silent = copy.copy(task)
    update_context(silent, warn=lambda message: None)
    return silent


def files_of(task: Task[Any]) -> Files:
    """Return the object that reads and writes the task's files."""
    if task.file_formats is None:
        return RecordFiles(task.context.config, task.read, type(task).read is Task.read)
    return task.file_formats(task.context.config, task.context.state)


def example_of(task: Task[Any], document: Document) -> Any:
    """Return what the task's methods take as an example: the document, or its original dict."""
    return record_of(document) if task.file_formats is None else document


def learn_metadata(task: Task[Any], documents: Documents) -> None:
    """Let the task fill in its metadata from labelled documents."""
    task.learn([example_of(task, document) for document in documents])
    # After a round trip through JSON, the task sees the same values as when the model is loaded.
    _set_metadata(task, json.loads(json.dumps(task.metadata)))


def compute_metrics(task: Task[Any], gold: Documents, predicted: Documents) -> Metrics:
    """Return the task's metrics for some predicted documents and their gold counterparts."""
    if task.file_formats is not None:
        return task.metrics(list(gold), list(predicted))
    metrics = task.metrics(
        [document.label for document in gold], [document.label for document in predicted]
    )
    if task.best_metric not in metrics:
        raise UserError(
            f"The task's best_metric is {task.best_metric!r}, which its metrics() does not return. "
            f"Set best_metric to one of {', '.join(metrics)}."
        )
    return {name: float(value) for name, value in metrics.items()}


def metric_of(task: Task[Any], name: str | None = None) -> Metric:
    """Return one of the task's metrics with its direction. The default is its `best_metric`.

    Raises:
      UserError: The task does not state the direction, and the metric is not a standard one.
    """
    directions = task.higher_is_better
    if isinstance(directions, bool):
        directions = {task.best_metric: directions}
    return metric_with_direction(name or task.best_metric, directions or {})


def _set_metadata(task: Task[Any], metadata: Metadata) -> None:
    """Set the task's JSON metadata, and also store it as a dataclass in `context.state`."""
    task.metadata = metadata
    if (state_type := type(task).state_type) is not None:
        # A head that is imported from another task's export may bring keys that this one lacks.
        fields = inspect.signature(state_type).parameters
        state = state_type(**{key: value for key, value in metadata.items() if key in fields})
        update_context(task, state=state)
