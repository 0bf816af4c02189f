"""Tunes a task's decision threshold on the validation data, without inflating the score."""

import abc
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from spanbert_jax.document import Document, Documents
from spanbert_jax.models.weights import Metadata
from spanbert_jax.tasks.context import State
from spanbert_jax.tasks.creation import compute_metrics, metric_of
from spanbert_jax.tasks.features import Prediction
from spanbert_jax.tasks.task import Task

MIN_THRESHOLD = 0.03
# In a tie, the earlier one wins.
_CANDIDATES = (0.5, 0.35, 0.65, 0.2, 0.8, 0.1, MIN_THRESHOLD)
# A smaller validation set would choose among the candidates mostly by luck.
_MIN_EXAMPLES = 100
# A head that has so few examples to train on is timid, so even a rough choice beats none.
_MIN_CROSS_VALIDATED_EXAMPLES = 20
_FOLDS = 5

# Returns the best threshold for the validation examples at some indices.
ThresholdSearch = Callable[[Sequence[int]], float]


class ThresholdTask(Task[State]):
    """A task whose predictions depend on a threshold that validation can tune.

    Attributes:
      threshold_name: The key under which the threshold is stored in the task's metadata.
    """

    threshold_name: ClassVar[str] = "threshold"

    @abc.abstractmethod
    def needs_threshold(self) -> bool:
        """Return whether the model uses a threshold, and the config leaves its value open."""

    @abc.abstractmethod
    def apply_threshold(self, prediction: Prediction, threshold: float) -> Prediction:
        """Return the prediction that another threshold gives, without running the model again."""

    def threshold_search(
        self, gold: Documents, predictions: list[Prediction]
    ) -> ThresholdSearch | None:
        """Return the search for the best threshold, or None to leave the threshold as it is.

        By default, the search tries a few probabilities and takes the one with the best score.
        """
        config = self.context.config
        minimum = _MIN_CROSS_VALIDATED_EXAMPLES if config.cross_validates else _MIN_EXAMPLES
        if not config.train.tune_threshold or len(gold) < minimum:
            return None
        metric = metric_of(self)

        @functools.cache
        def predicted_at(threshold: float) -> list[Document]:
            """Return every example's predicted document at one probability threshold."""
            return [self.apply_threshold(p, threshold).document for p in predictions]

        def search(indices: Sequence[int]) -> float:
            """Return the candidate threshold that scores best on the examples at the indices."""
            gold_subset = [gold[index] for index in indices]

            def score(threshold: float) -> float:
                """Return the main metric on the chosen examples at one threshold."""
                predicted = predicted_at(threshold)
                subset = [predicted[index] for index in indices]
                return compute_metrics(self, gold_subset, subset)[metric.name]

            return (max if metric.higher_is_better else min)(_CANDIDATES, key=score)

        return search


def tune_threshold(
    task: Task[Any], gold: Documents, predictions: list[Prediction]
) -> tuple[list[Prediction], Metadata]:
    """Tune the task's threshold, if it has one, and return predictions that are fair to score.

    A threshold that is tuned on some examples looks better on them than it is. So the predictions
    are cross-fitted: each is decided with a threshold that was tuned on the other folds only.

    Returns:
      The cross-fitted predictions, and the metadata that holds the threshold for later use. That
      threshold is tuned on all the examples.
    """
    if not isinstance(task, ThresholdTask) or not task.needs_threshold():
        return predictions, {}
    if (search := task.threshold_search(gold, predictions)) is None:
        return predictions, {}

    folds = _assign_folds(gold)
    cross_fitted = list(predictions)
    for fold in set(folds):
        other_examples = [index for index, other in enumerate(folds) if other != fold]
        if not other_examples:  # A single example is scored at the untuned threshold.
            continue
        threshold = search(other_examples)
        for index in (index for index, other in enumerate(folds) if other == fold):
            cross_fitted[index] = task.apply_threshold(predictions[index], threshold)
    return cross_fitted, {task.threshold_name: search(range(len(gold)))}


def _assign_folds(documents: Documents) -> list[int]:
    """Return each document's cross-validation fold. Documents on the same text share one."""
    groups = dict.fromkeys(document.group for document in documents)
    if len(groups) < _FOLDS:
        return [index % _FOLDS for index in range(len(documents))]
    fold_of_group = {group: number % _FOLDS for number, group in enumerate(groups)}
    return [fold_of_group[document.group] for document in documents]
