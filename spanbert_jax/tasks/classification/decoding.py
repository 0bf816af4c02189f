"""Turns a classifier's logits into a label, a set of labels or a score."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import special

from spanbert_jax.document import Document
from spanbert_jax.formats.labels.cells import LabelSet
from spanbert_jax.formats.labels.glue import official_names
from spanbert_jax.tasks.classification.labels import ClassifierState
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.features import Prediction
from spanbert_jax.tasks.metrics import log_softmax

Logits = Float[np.ndarray, " outputs"]

_STSB_RANGE = (0.0, 5.0)


@dataclasses.dataclass(frozen=True)
class Classification:
    """The result of classifying a text.

    Attributes:
      label: The predicted label, or None for a regression.
      score: The probability of that label, or the predicted value of a regression.
      probabilities: The probability of every label.
    """

    label: str | None
    score: float
    probabilities: dict[str, float]

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as plain JSON data, as in a row of `predict`."""
        return {name: copy.copy(value) for name, value in vars(self).items()}


@dataclasses.dataclass(frozen=True)
class MultiLabelClassification(Classification):
    """The result for a text that may have several labels.

    Attributes:
      labels: All the labels whose probability is above the threshold, the most likely first.
    """

    labels: list[str]


def decode_label(
    document: Document,
    window_logits: Sequence[Logits],
    targets: tuple[float, ...],
    context: Context[ClassifierState],
) -> Prediction:
    """Combine the logits of a text's windows, and return the text with its predicted label.

    The prediction's details are the logits, which take far less memory than a `Classification`.
    Its loss is 0 if `targets` is empty.
    """
    labels = context.state.labels
    if context.state.multi_label:
        logits = np.max(window_logits, axis=0)  # A text has every label that a window has.
        loss = np.logaddexp(0, np.where(targets, -logits, logits)).mean() if targets else 0
        prediction = Prediction(document, float(loss), 1, logits)
        return select_labels(prediction, _threshold(context), labels or [])
    logits = np.mean(window_logits, axis=0)
    if labels:
        official = official_names(document.corpus.benchmark, labels)
        names = [official.get(label, label) for label in labels]
        return predict_most_likely(document, logits, names, targets)
    value = float(logits[0])
    loss = (value - targets[0]) ** 2 if targets else 0
    if document.corpus.benchmark == "stsb":  # GLUE's server refuses a score that is out of range.
        value = float(np.clip(value, *_STSB_RANGE))
    return Prediction(document.replace(label=repr(value)), loss, 1, logits)


def select_labels(prediction: Prediction, threshold: float, labels: list[str]) -> Prediction:
    """Return the prediction with the set of all labels whose probability is above a threshold."""
    probabilities = special.expit(prediction.details.astype(float))
    label_set = LabelSet.of(_labels_above(threshold, labels, probabilities))
    # The set is as certain as its least certain decision, whether to include a label or to omit it.
    certainty = float(np.where(probabilities > threshold, probabilities, 1 - probabilities).min())
    document = prediction.document.replace(label=label_set, scores={label_set: certainty})
    return prediction._replace(document=document)


def predict_most_likely(
    document: Document, logits: Logits, labels: list[str], targets: tuple[float, ...]
) -> Prediction:
    """Return the document with its most likely label, and the cross-entropy if it has a target."""
    log_probs, label = log_softmax(logits), labels[logits.argmax()]
    predicted = document.replace(label=label, scores={label: float(np.exp(log_probs.max()))})
    loss = -float(log_probs[int(targets[0])]) if targets else 0
    return Prediction(predicted, loss, 1, logits)


def to_classification(prediction: Prediction, context: Context[Any]) -> Classification:
    """Return a prediction as the result that `classify` gives, with all the probabilities."""
    logits, labels = prediction.details, context.state.labels
    if labels is None:
        return Classification(None, float(logits[0]), {})
    multi_label = context.state.multi_label
    values = special.expit(logits.astype(float)) if multi_label else np.exp(log_softmax(logits))
    probabilities = dict(zip(labels, values.tolist(), strict=True))
    best = labels[logits.argmax()]
    if multi_label:
        selected = _labels_above(_threshold(context), labels, values)
        return MultiLabelClassification(best, probabilities[best], probabilities, selected)
    if prediction.document.label in labels:
        # A relation model's threshold may have preferred another label to the most likely one.
        best = prediction.document.label
    return Classification(best, probabilities[best], probabilities)


def _labels_above(threshold: float, labels: list[str], probabilities: Logits) -> list[str]:
    """Return the labels whose probability is above the threshold, the most likely first."""
    order = np.argsort(-probabilities, kind="stable")
    return [labels[index] for index in order if probabilities[index] > threshold]


def _threshold(context: Context[ClassifierState]) -> float:
    """Return the threshold that the config sets, or else the one that is stored with the model."""
    configured = context.config.classification.threshold
    return context.state.threshold if configured is None else configured
