"""Turns the logits for a pair of entities into a relation, or into "no relation"."""

import functools
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from spanbert_jax.document import Document
from spanbert_jax.tasks.classification.decoding import predict_most_likely
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.features import Prediction
from spanbert_jax.tasks.metrics import log_softmax
from spanbert_jax.tasks.spans.relation.features import RelationState
from spanbert_jax.tasks.spans.relation.metrics import negative_labels


def decode_relation(
    document: Document,
    targets: tuple[float, ...],
    logits: Float[np.ndarray, " labels"],
    context: Context[RelationState],
) -> Prediction:
    """Predict the relation between a document's two marked entities, from the model's logits.

    `targets` holds the index of the gold label, which gives the prediction its loss, or is empty.
    If the model has a threshold, that decides between a relation and "no relation".
    """
    prediction = predict_most_likely(document, logits, context.state.labels or [], targets)
    configured = context.config.relation.threshold
    threshold = context.state.threshold if configured is None else configured
    return prediction if threshold is None else choose_relation(prediction, threshold, context)


def choose_relation(
    prediction: Prediction, threshold: float, context: Context[RelationState]
) -> Prediction:
    """Relabel a pair with its likeliest relation if P(any relation) exceeds the threshold.

    Otherwise, predict "no relation". Where most pairs are unrelated, that label stays the most
    likely one long after the model can tell related pairs from the others.
    """
    labels = context.state.labels or []
    probabilities = np.exp(log_softmax(prediction.details))
    is_relation = relation_mask(context)
    is_related = is_relation.all() or probabilities[is_relation].sum() > threshold
    best = np.where(is_relation == is_related, probabilities, -1).argmax()
    scores = {labels[best]: float(probabilities[best])}
    document = prediction.document.replace(label=labels[best], scores=scores)
    return prediction._replace(document=document)


def relation_mask(context: Context[Any]) -> Bool[np.ndarray, " labels"]:
    """Return whether each of the model's labels is a relation, as opposed to "no relation"."""
    labels = tuple(context.state.labels or ())
    return _cached_relation_mask(labels, context.config.relation.negative_label)


@functools.lru_cache
def _cached_relation_mask(
    labels: tuple[str, ...], negative_label: str | None
) -> Bool[np.ndarray, " labels"]:
    """Return whether each label is a relation. It is cached since every prediction needs it."""
    return ~np.isin(labels, negative_labels(labels, negative_label))
