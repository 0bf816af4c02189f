"""Runs a task's model on documents: encode them, run the encoder and heads, and decode."""

import functools
import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic

import numpy as np

from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.files import Files
from spanbert_jax.formats.plain_text import in_groups, in_parts
from spanbert_jax.inference.packed import PackedForward
from spanbert_jax.inference.runner import Forward, Runners
from spanbert_jax.tasks.arguments import Text, pair_texts, unwrap_if_single
from spanbert_jax.tasks.context import Context, State
from spanbert_jax.tasks.creation import example_of, files_of
from spanbert_jax.tasks.custom import MAIN_PROGRAM, CustomPrograms
from spanbert_jax.tasks.features import Prediction
from spanbert_jax.tasks.records import document_of
from spanbert_jax.tasks.task import Task

Decode = Callable[[Any, Any, Any], Any]  # The signature of `Task.decode`.


class Predictor(Generic[State]):
    """A task together with trained weights, which JAX or ONNX Runtime runs."""

    def __init__(self, task: Task[State], runners: Runners) -> None:
        """Create a predictor. `runners` returns each of the task's programs with its weights."""
        self.task, self._runners = task, runners

    @property
    def context(self) -> Context[State]:
        """The task's config, metadata and tokenizer."""
        return self.task.context

    @functools.cached_property
    def files(self) -> Files:
        """The reader and writer of the task's files."""
        return files_of(self.task)

    @functools.cached_property
    def forward(self) -> Forward:
        """The function from a list of inputs to the heads' outputs for each of them."""
        if isinstance(self.task, CustomPrograms):
            return self.task.forward(self._runners)
        return PackedForward(self._runners(MAIN_PROGRAM), self.context.config.data.max_length)

    def __call__(
        self, documents: Documents, with_loss: bool = False, decode: Decode | None = None
    ) -> Iterator[Prediction]:
        """Yield a prediction for each document.

        All the documents are encoded first, so that a bad one is refused before the model runs.

        Args:
          documents: The documents.
          with_loss: Whether the documents are labelled and their loss is wanted too.
          decode: Replaces the task's `decode`.
        """
        all_features = self.task.encode_documents(documents, with_loss)
        inputs = itertools.chain.from_iterable(features.input_list for features in all_features)
        groups = in_groups(inputs, self.forward.inputs_at_a_time)
        outputs = map(
            self._select_outputs, itertools.chain.from_iterable(map(self.forward, groups))
        )
        for document, features in zip(documents, all_features, strict=True):
            if isinstance(features.inputs, list):
                its_outputs = itertools.islice(outputs, len(features.inputs))
            else:
                its_outputs = next(outputs)
            example = example_of(self.task, document)
            result = (decode or self.task.decode)(example, features.layout, its_outputs)
            if not isinstance(result, Prediction):
                # After a round trip through JSON, the label is the same as the one `score` reads.
                label = json.loads(json.dumps(result, default=lambda array: array.tolist()))
                result = Prediction(document.replace(label=label), details=(features, its_outputs))
            yield result

    def stream(
        self, documents: Iterable[Document], total: int, decode: Decode | None = None
    ) -> Iterator[Prediction]:
        """Yield predictions for `total` documents, a few thousand at a time, showing progress."""
        return in_parts(functools.partial(self, decode=decode), documents, total)

    def _select_outputs(self, outputs: Any) -> Any:
        """Return one input's outputs in the form that `Task.decode` takes."""
        if not isinstance(outputs, dict):
            return outputs
        if self.task.unit != "token":
            outputs = {name: first_token for name, (first_token,) in outputs.items()}
        return next(iter(outputs.values())) if len(outputs) == 1 else outputs


def mean_loss(task: Task[Any], predictions: list[Prediction]) -> float:
    """Return the validation loss of predictions that were made with `with_loss=True`."""
    if task.file_formats is None:
        return _loss_from_outputs(task, predictions)
    total = sum(prediction.loss for prediction in predictions)
    return total / max(sum(prediction.items for prediction in predictions), 1)


def predict_texts(predictor: Predictor[Any], texts: Text, pairs: Text | None = None) -> Any:
    """Return what the task's `decode` gives for a text, or a list of that for a list of texts."""
    documents = [
        document_of(dict(zip(("text", "text_pair"), pair, strict=False)), number, f"Text {number}")
        for number, pair in enumerate(pair_texts(texts, pairs))
    ]
    labels = [prediction.document.label for prediction in predictor(documents)]
    return unwrap_if_single(labels, texts, pairs)


def _loss_from_outputs(task: Task[Any], predictions: list[Prediction]) -> float:
    """Apply the task's `loss` to the outputs that the predictions have kept.

    All texts are joined into one sequence, since JAX would compile the loss anew for each length.
    """
    import jax

    from spanbert_jax.tasks.objective import count_losses

    sequences = []
    for number, prediction in enumerate(predictions, 1):
        features, outputs = prediction.details
        if task.unit != "token":
            outputs = jax.tree.map(lambda array: array[None], outputs)
        length = len(jax.tree.leaves(outputs)[0])
        model_input = features.inputs
        batch = {
            "tokens": model_input.ids[:length],
            "segment_ids": np.full(length, number),
            "is_first": np.arange(length) == 0,
            "token_targets": {
                name: values[:length] for name, values in model_input.token_targets.items()
            },
        }
        sequences.append((outputs, batch))
    outputs, batch = jax.tree.map(lambda *arrays: np.concatenate(arrays)[None], *sequences)
    return float(sum(mean.value()[0] for mean in count_losses(task, outputs, batch).values()))
