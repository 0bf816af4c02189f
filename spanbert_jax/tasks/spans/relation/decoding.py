"""From logits to a relation, or to none."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Bool

from spanbert_jax.document import Document
from spanbert_jax.tasks.classification.decoding import predict_most_likely
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.features import Prediction
from spanbert_jax.tasks.metrics import log_softmax
from spanbert_jax.tasks.spans.relation.features import RelationState
from spanbert_jax.tasks.spans.relation.metrics import negative_labels


def decode(
    document: Document,
    targets: tuple[float, ...],
    outputs: Iterator[Any],
    context: Context[RelationState],
) -> Prediction:
    logits, labels = next(outputs), context.state.labels or []
    prediction = predict_most_likely(document, logits, labels, targets)
    given = context.config.relation.threshold
    threshold = context.state.threshold if given is None else given
    return prediction if threshold is None else decide(prediction, threshold, context)


def decide(prediction: Prediction, threshold: float, context: Context[RelationState]) -> Prediction:
    """Takes the likeliest relation, if all relations together are likelier than the threshold.

    Where most pairs are unrelated, that label is the likeliest long after the model can tell.
    """
    labels, probabilities = context.state.labels or [], np.exp(log_softmax(prediction.details))
    is_relation = are_relations(tuple(labels), context.config.relation.negative_label)
    is_related = is_relation.all() or probabilities[is_relation].sum() > threshold
    best = np.where(is_relation == is_related, probabilities, -1).argmax()
    scores = {labels[best]: float(probabilities[best])}
    return prediction._replace(
        document=prediction.document.replace(label=labels[best], scores=scores)
    )


@functools.lru_cache
def are_relations(
    labels: tuple[str, ...], negative_label: str | None
) -> Bool[np.ndarray, " labels"]:
    return ~np.isin(labels, negative_labels(labels, negative_label))
