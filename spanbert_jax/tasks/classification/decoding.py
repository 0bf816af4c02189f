"""From logits to a label, a set of labels or a score."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy import special

from spanbert_jax.documents.document import Document
from spanbert_jax.documents.labels.cells import LabelSet
from spanbert_jax.documents.labels.glue import official_names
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
        found = result(logits, context)
        assert isinstance(found, SeveralLabels)
        # A set's probability is that of its least certain label, whether that is in it or not.
        least = min(x if y in found.labels else 1 - x for y, x in found.probabilities.items())
        loss = np.logaddexp(0, np.where(targets, -logits, logits)).mean() if targets else 0
        label = LabelSet.of(found.labels)
        return Prediction(
            document.replace(label=label, scores={label: least}), float(loss), 1, logits
        )
    logits = windows.mean(axis=0)
    if labels:
        return likeliest(document, logits, [names.get(x, x) for x in labels], targets)
    value = float(logits[0])
    # GLUE's server refuses a score that is out of range.
    shown = float(np.clip(value, *_STSB_RANGE)) if document.benchmark == "stsb" else value
    loss = (value - targets[0]) ** 2 if targets else 0
    return Prediction(document.replace(label=repr(shown)), loss, 1, logits)


def likeliest(
    document: Document, logits: Logits, labels: list[str], targets: tuple[float, ...]
) -> Prediction:
    logs, label = log_softmax(logits), labels[logits.argmax()]
    predicted = document.replace(label=label, scores={label: float(np.exp(logs.max()))})
    return Prediction(predicted, -float(logs[int(targets[0])]) if targets else 0, 1, logits)


def result(logits: Logits, context: Context[Any]) -> Classification:
    if (labels := context.state.labels) is None:
        return Classification(None, float(logits[0]), {})
    has_sets = context.state.multi_label
    values = special.expit(logits.astype(float)) if has_sets else np.exp(log_softmax(logits))
    probabilities, best = dict(zip(labels, values.tolist(), strict=True)), labels[logits.argmax()]
    if not has_sets:
        return Classification(best, probabilities[best], probabilities)
    ranked = sorted(labels, key=probabilities.__getitem__, reverse=True)
    chosen = [x for x in ranked if probabilities[x] > context.config.classification.threshold]
    return SeveralLabels(best, probabilities[best], probabilities, chosen)
