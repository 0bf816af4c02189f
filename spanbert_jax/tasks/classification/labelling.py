"""How a classifier helps to label text: what it is unsure about, and what it teaches a student."""

import heapq
from typing import Any

from spanbert_jax.config.keys import Settings
from spanbert_jax.document import Document
from spanbert_jax.tasks.classification.decoding import to_classification
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.features import Prediction
from spanbert_jax.tasks.interface import Labelling


def doubts(prediction: Prediction, context: Context[Any]) -> dict[str, float]:
    """Return the classes between which the model wavers, each with how close the decision is."""
    probabilities = to_classification(prediction, context).probabilities
    if context.state.multi_label:
        return {label: min(p, 1 - p) for label, p in probabilities.items() if p > 0.01}
    first, second = heapq.nlargest(2, probabilities, key=probabilities.__getitem__)
    closeness = 1 - (probabilities[first] - probabilities[second])
    return {first: closeness, second: closeness}


def teach(prediction: Prediction, context: Context[Any]) -> Document:
    """Return the predicted document with the probability of every class."""
    probabilities = to_classification(prediction, context).probabilities
    return prediction.document.replace(scores={x: round(p, 5) for x, p in probabilities.items()})


def student_settings(context: Context[Any]) -> Settings:
    """Return the settings that say whether the labels are scores, classes or sets of classes."""
    return {
        "classification.regression": context.state.labels is None,
        "classification.multi_label": bool(context.state.multi_label),
    }


LABELLING = Labelling(
    doubts=doubts,
    teach=teach,
    student_settings=student_settings,
    label_names=lambda context: {"classes": context.state.labels or []},
)
