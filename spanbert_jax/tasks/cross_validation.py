"""Scores a head on a frozen encoder by cross-validation, so that it can train on all the labels.

The documents are divided into folds. For each fold, a new head is trained on the other folds with
the run's own settings, and predicts that fold. The predictions of all folds are scored together.
The folds share the run's cached vectors and its compiled training step.
"""

import itertools
import random
from collections.abc import Callable, Sequence
from typing import Any

from spanbert_jax.document import Document, Documents
from spanbert_jax.models.weights import Params
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.batches import training_inputs
from spanbert_jax.tasks.creation import compute_metrics, without_warnings
from spanbert_jax.tasks.features import Prediction
from spanbert_jax.tasks.frozen import FrozenLayers
from spanbert_jax.tasks.head_training import train_new_head
from spanbert_jax.tasks.metrics import Metrics
from spanbert_jax.tasks.report import LearningCurve
from spanbert_jax.tasks.task import Task
from spanbert_jax.tasks.thresholds import tune_threshold
from spanbert_jax.tasks.validation import Validator
from spanbert_jax.tokenizers.template import Input
from spanbert_jax.training.sharded_step import Trainer


def assign_folds(documents: Documents, count: int) -> list[int]:
    """Return each document's fold, out of at most `count`.

    Documents with the same text, or from the same section of a corpus, share a fold. If texts have
    classes, each class is spread evenly over the folds. The folds do not depend on the run's seed,
    so that runs on the same data can be compared.
    """
    # Equal texts may occur in several sections. Each goes with the first section that has it.
    first_group = {document.content: document.group for document in reversed(documents)}
    groups = [first_group[document.content] for document in documents]
    class_of = {group: repr(doc.label) for group, doc in zip(groups, documents, strict=True)}
    if len(class_of) < 2:
        raise UserError(
            "Cross-validation needs at least two documents, but data.train has only one. Add more, "
            "split it, or name validation examples in data.valid."
        )
    shuffled = random.Random(0).sample(list(class_of), len(class_of))
    fold_of = dict(zip(sorted(shuffled, key=class_of.__getitem__), itertools.cycle(range(count))))
    return [fold_of[group] for group in groups]


class CrossValidator(Validator):
    """A validator whose predictions come from heads that were trained without the predicted fold.

    Args:
      task: The task.
      documents: All the labelled documents.
      inputs: The run's training inputs.
      frozen: The cached outputs of the encoder.
      cache: The run's cache folder.
    """

    def __init__(
        self,
        task: Task[Any],
        documents: list[Document],
        inputs: Sequence[Input],
        frozen: FrozenLayers,
        cache: storage.Path,
    ) -> None:
        """Divide the documents into folds."""
        task = without_warnings(task)  # Each fold would repeat the run's warnings.
        super().__init__(task, {"data.train": documents}, cache, len(inputs), frozen)
        self._folds = assign_folds(documents, task.context.config.train.folds or 2)
        self._held_out_predictions: dict[int, Prediction] = {}

    def _predict(self, trainer: Trainer, params: Params) -> list[Prediction]:
        """Return each document's prediction by the head that was trained without its fold.

        Only the encoder is taken from `params`. It never changes, so the folds are trained once.
        """
        count = max(self._folds) + 1
        if len(self._held_out_predictions) < len(self._gold):
            log.info(f"Cross-validating: training {count} more heads, each without one fold.")
            for fold in range(count):
                is_held_out = [other == fold for other in self._folds]
                others = [not held_out for held_out in is_held_out]
                self._held_out_predictions |= self._train_and_predict(
                    others, is_held_out, trainer, params, f"Fold {fold + 1}"
                )
        return [self._held_out_predictions[index] for index in range(len(self._gold))]

    def _learning_curve(
        self, trainer: Trainer, params: Callable[[], Params], metrics: Metrics
    ) -> LearningCurve | None:
        """Return the scores from a fifth and two fifths of the labels, and from the run's folds.

        For each of the smaller sizes, a head is trained on a part of each half of the documents,
        and predicts the other half. So every score is on all the documents.
        """
        tenths, name = assign_folds(self._gold, 10), self._task.best_metric
        if len(set(tenths)) < 10:
            return None
        log.info("Training 4 more heads on fewer examples, for the learning curve.")
        encoder, scores = params(), {}
        for size in (2, 4):
            by_index: dict[int, Prediction] = {}
            for half in (0, 1):
                trains = [tenth % 2 == half and tenth // 2 < size for tenth in tenths]
                is_held_out = [tenth % 2 != half for tenth in tenths]
                by_index |= self._train_and_predict(trains, is_held_out, trainer, encoder, "Curve")
            in_order = [by_index[index] for index in range(len(self._gold))]
            predicted = [x.document for x in tune_threshold(self._task, self._gold, in_order)[0]]
            count = round(sum(tenth // 2 < size for tenth in tenths) / 2)
            scores[count] = compute_metrics(self._task, self._gold, predicted)[name]
        scores[round(len(self._gold) * (1 - 1 / len(set(self._folds))))] = metrics[name]
        return LearningCurve(name, scores)

    def _train_and_predict(
        self, trains: list[bool], predicts: list[bool], trainer: Trainer, params: Params, title: str
    ) -> dict[int, Prediction]:
        """Train a new head on some documents, and return its predictions for others, by index.

        `trains` and `predicts` mark those documents, and `title` names the progress bar.
        """
        inputs = training_inputs(self._task, list(itertools.compress(self._gold, trains)))
        if not inputs:
            raise UserError(
                "Too few examples of data.train can be trained on to cross-validate. Add more, or "
                "name validation examples in data.valid."
            )
        trained = train_new_head(self._frozen, inputs, trainer, params, title)
        held_out = dict(itertools.compress(enumerate(self._gold), predicts))
        predictions = self._predictor(trainer, trained)(list(held_out.values()), with_loss=True)
        return dict(zip(held_out, predictions, strict=True))
