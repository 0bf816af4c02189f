"""From logits to a label, a set of labels or a score."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import special

from spanbert_jax.document import Document
from spanbert_jax.formats.labels.cells import LabelSet
from spanbert_jax.formats.labels.glue import official_names
from spanbert_jax.tasks.classification.features import ClassifierState
from spanbert_jax.tasks.finetuning.parts import Context, Features, Prediction
from spanbert_jax.tasks.metrics import log_softmax

Logits = Float[np.ndarray, " outputs"]

_STSB_RANGE = (0.0, 5.0)


@dataclasses.dataclass(frozen=True)
class Classification:
    """The likeliest label and its probability. For a regression: no label, and the value."""

    label: str | None
    score: float
    probabilities: dict[str, float]


@dataclasses.dataclass(frozen=True)
class SeveralLabels(Classification):
    """`labels` are all those that pass the threshold, the likeliest first."""

    labels: list[str]


def decode(
    document: Document,
    features: Features,
    outputs: Iterator[Any],
    context: Context[ClassifierState],
) -> Prediction:
    """The details are the logits, which take far less memory than a `Classification`."""
    windows = np.concatenate([output["classifier"] for output in outputs])
    labels, targets = context.state.labels, features.inputs[0].targets
    names = official_names(document.benchmark, labels)
    if context.state.multi_label:
        logits = windows.max(axis=0)  # A text has each label that any of its windows has.
        loss = np.logaddexp(0, np.where(targets, -logits, logits)).mean() if targets else 0
        return decide(Prediction(document, float(loss), 1, logits), _threshold(context), context)
    logits = windows.mean(axis=0)
    if labels:
        return likeliest(document, logits, [names.get(x, x) for x in labels], targets)
    value = float(logits[0])
    # GLUE's server refuses a score that is out of range.
    shown = float(np.clip(value, *_STSB_RANGE)) if document.benchmark == "stsb" else value
    loss = (value - targets[0]) ** 2 if targets else 0
    return Prediction(document.replace(label=repr(shown)), loss, 1, logits)


def decide(
    prediction: Prediction, threshold: float, context: Context[ClassifierState]
) -> Prediction:
    """Takes the labels of a text that may have several."""
    probabilities = special.expit(prediction.details.astype(float))
    applies = probabilities > threshold
    label = LabelSet.of(_ranked(context.state.labels or [], probabilities, threshold))
    # A set's probability is that of its least certain label, whether that is in it or not.
    least = float(np.where(applies, probabilities, 1 - probabilities).min())
    return prediction._replace(
        document=prediction.document.replace(label=label, scores={label: least})
    )


def likeliest(
    document: Document, logits: Logits, labels: list[str], targets: tuple[float, ...]
) -> Prediction:
    logs, label = log_softmax(logits), labels[logits.argmax()]
    predicted = document.replace(label=label, scores={label: float(np.exp(logs.max()))})
    return Prediction(predicted, -float(logs[int(targets[0])]) if targets else 0, 1, logits)


def result(prediction: Prediction, context: Context[Any]) -> Classification:
    logits = prediction.details
    if (labels := context.state.labels) is None:
        return Classification(None, float(logits[0]), {})
    has_sets = context.state.multi_label
    values = special.expit(logits.astype(float)) if has_sets else np.exp(log_softmax(logits))
    probabilities, best = dict(zip(labels, values.tolist(), strict=True)), labels[logits.argmax()]
    if not has_sets:
        # A threshold may have preferred another label to the likeliest.
        best = prediction.document.label if prediction.document.label in labels else best
        return Classification(best, probabilities[best], probabilities)
    chosen = _ranked(labels, values, _threshold(context))
    return SeveralLabels(best, probabilities[best], probabilities, chosen)


def _ranked(labels: list[str], probabilities: Logits, threshold: float) -> list[str]:
    return [
        labels[n] for n in np.argsort(-probabilities, kind="stable") if probabilities[n] > threshold
    ]


def _threshold(context: Context[ClassifierState]) -> float:
    given = context.config.classification.threshold
    return context.state.threshold if given is None else given
