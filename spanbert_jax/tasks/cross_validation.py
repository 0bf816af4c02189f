"""Scores a head on a frozen encoder by cross-validation, so that it can train on all the labels.

The documents are divided into folds. For each fold, a new head is trained on the other folds with
the run's own settings, and predicts that fold. The predictions of all folds are scored together.
The folds share the run's cached vectors and its compiled training step.
"""

import itertools
import random
from collections.abc import Sequence
from typing import Any

from spanbert_jax.document import Document, Documents
from spanbert_jax.models.weights import Params
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.batches import training_inputs
from spanbert_jax.tasks.features import Prediction
from spanbert_jax.tasks.frozen import FrozenLayers
from spanbert_jax.tasks.head_training import train_new_head
from spanbert_jax.tasks.task import Task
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
      inputs: The run's training inputs, which decide the shapes of the batches.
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
                self._held_out_predictions |= self._predict_fold(fold, trainer, params)
        return [self._held_out_predictions[index] for index in range(len(self._gold))]

    def _predict_fold(self, fold: int, trainer: Trainer, params: Params) -> dict[int, Prediction]:
        """Train a new head on the other folds, and return its predictions by document index."""
        held_out = {i: doc for i, doc in enumerate(self._gold) if self._folds[i] == fold}
        others = [doc for i, doc in enumerate(self._gold) if i not in held_out]
        if not (inputs := training_inputs(self._task, others)):
            raise UserError(
                "Too few examples of data.train can be trained on to cross-validate. Add more, or "
                "name validation examples in data.valid."
            )
        trained = train_new_head(self._frozen, inputs, trainer, params, f"Fold {fold + 1}")
        predictions = self._predictor(trainer, trained)(list(held_out.values()), with_loss=True)
        return dict(zip(held_out, predictions, strict=True))
