"""Runs a task's model on documents: encode them, run the encoder and heads, and decode."""

import collections
import copy
import functools
import itertools
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic

import numpy as np

from spanbert_jax.config import keys
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.files import Files
from spanbert_jax.formats.plain_text import in_groups, in_parts
from spanbert_jax.inference.packed import PackedForward
from spanbert_jax.inference.runner import Forward, Runners
from spanbert_jax.tasks.arguments import Text, pair_texts, unwrap_if_single
from spanbert_jax.tasks.context import Context, State
from spanbert_jax.tasks.creation import example_of, files_of, update_context
from spanbert_jax.tasks.custom import MAIN_PROGRAM, CustomPrograms
from spanbert_jax.tasks.features import Features, Prediction
from spanbert_jax.tasks.records import document_of
from spanbert_jax.tasks.task import Task

Decode = Callable[[Any, Any, Any], Any]  # The signature of `Task.decode`.


class Predictor(Generic[State]):
    """A task together with trained weights, which JAX or ONNX Runtime runs."""

    def __init__(self, task: Task[State], runners: Runners) -> None:
        """Create a predictor for a task.

        Args:
          task: The task.
          runners: Given the name of one of the task's computations, returns a callable that runs
            it with the trained weights.
        """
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
        yield from self.run(documents, self.task.encode_documents(documents, with_loss), decode)

    def run(
        self, documents: Documents, all_features: list[Features], decode: Decode | None = None
    ) -> Iterator[Prediction]:
        """Yield a prediction for each of some documents that the task has already encoded."""
        inputs = itertools.chain.from_iterable(features.input_list for features in all_features)
        groups = in_groups(inputs, self.forward.inputs_at_a_time)
        outputs = map(
            self._select_outputs, itertools.chain.from_iterable(map(self.forward, groups))
        )
        for document, features in zip(documents, all_features, strict=True):
            document_outputs = itertools.islice(outputs, len(features.input_list))
            yield self._decode(decode or self.task.decode, document, features, document_outputs)
            # `decode` may not have read them all, and the rest must not go to the next document.
            collections.deque(document_outputs, maxlen=0)

    def with_threshold(self, threshold: float | None, *threshold_keys: str) -> "Predictor[State]":
        """Return a predictor in whose config some keys have this value, unless that is None.

        It shares the compiled model with this one, so it costs almost nothing.
        """
        if threshold is None:
            return self
        task = copy.copy(self.task)
        changes = dict.fromkeys(threshold_keys, threshold)
        update_context(task, config=keys.with_changes(self.context.config, changes))
        other = Predictor(task, self._runners)
        other.forward = self.forward
        return other

    def stream(
        self, documents: Iterable[Document], total: int, decode: Decode | None = None
    ) -> Iterator[Prediction]:
        """Yield predictions for `total` documents, a few thousand at a time, showing progress."""
        return in_parts(functools.partial(self, decode=decode), documents, total)

    def _decode(
        self, decode: Decode, document: Document, features: Features, outputs: Iterator[Any]
    ) -> Prediction:
        """Turn the outputs for one document's inputs into a `Prediction`, by calling `decode`."""
        example, has_several = example_of(self.task, document), isinstance(features.inputs, list)
        if self.task.file_formats is not None:
            return decode(example, features.layout, outputs if has_several else next(outputs))
        # Such a task returns only a label, so its outputs are kept for the validation loss.
        kept = list(outputs)
        label = decode(example, features.layout, iter(kept) if has_several else kept[0])
        # After a round trip through JSON, the label is the same as the one that `score` reads.
        label = json.loads(json.dumps(label, default=lambda array: array.tolist()))
        details = list(zip(features.input_list, kept, strict=True))
        return Prediction(document.replace(label=label), details=details)

    def _select_outputs(self, outputs: Any) -> Any:
        """Return one input's outputs as `Task.decode` takes them.

        A single head's outputs are taken out of their dict. If the task predicts once for each
        text, the token axis is removed.
        """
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
    """Return the mean of the task's `loss` on the head outputs kept in the predictions.

    All texts are joined into one sequence, since JAX would compile the loss anew for each length.
    """
    import jax

    from spanbert_jax.tasks.objective import count_losses

    sequences = []
    pairs = itertools.chain.from_iterable(prediction.details for prediction in predictions)
    for number, (model_input, outputs) in enumerate(pairs, 1):
        if task.unit != "token":
            outputs = jax.tree.map(lambda array: array[None], outputs)
        length = len(jax.tree.leaves(outputs)[0])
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
