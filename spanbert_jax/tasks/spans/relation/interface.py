"""What a loaded model and the commands show of a relation model, which is a kind of classifier."""

import itertools
from collections.abc import Iterator
from typing import Any

from spanbert_jax.document import Document
from spanbert_jax.tasks.arguments import Text
from spanbert_jax.tasks.classification import interface as classification
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.interface import Interface
from spanbert_jax.tasks.metrics import Comparison
from spanbert_jax.tasks.predict import Predictor
from spanbert_jax.tasks.spans.relation.decoding import relation_mask


def classify(
    predictor: Predictor[Any],
    texts: Text,
    pairs: Text | None = None,
    threshold: float | None = None,
) -> Any:
    """Return the `Classification` of a text with two marked entities, or a list of those."""
    predictor = predictor.with_threshold(threshold, "relation.threshold")
    return classification.classify_texts(predictor, texts, pairs)


def compare_found_relations(
    first: Document, second: Document, context: Context[Any]
) -> Iterator[Comparison]:
    """Yield a row that compares two models' relation labels for the same pair of entities.

    Nothing is yielded if both models say "no relation".
    """
    relations = set(itertools.compress(context.state.labels, relation_mask(context)))
    if first.label in relations or second.label in relations:
        yield from classification.compare_labels(first, second, context)


INTERFACE = Interface(
    methods={"classify": classify},
    to_row=classification.to_row,
    mistakes=classification.compare_labels,
    predict_files=classification.predict_files,
    compare=classification.compare_labels,
    decisions=compare_found_relations,
    baselines=classification.constant_predictions,
)
