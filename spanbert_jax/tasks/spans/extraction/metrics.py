"""Scores extractions end to end: a relation is correct only if both its entities were found."""

import collections
import itertools
from collections.abc import Collection, Iterator
from typing import Any

from spanbert_jax.document import Document, Documents, Relation
from spanbert_jax.formats.entities.coverage import judged_part
from spanbert_jax.formats.labels.spelling import same_label
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.coref.metrics import coreference_metrics
from spanbert_jax.tasks.metrics import (
    Comparison,
    Metrics,
    f1_scores,
    scores_by_class,
    span_in_context,
)
from spanbert_jax.tasks.spans.entities.metrics import compare_entities, entity_metrics

_SYMMETRIC_IN_SCIERC = ("compare", "conjunction")
# A relation is symmetric if the data gives this fraction of its instances in both directions.
_MIN_MIRRORED_FRACTION = 0.9


def extraction_metrics(gold: Documents, predicted: Documents, context: Context[Any]) -> Metrics:
    """Score predicted entities, relations and coreference clusters against the gold documents.

    If the gold documents have no annotation of one kind, its metrics are left out. They would be
    zero whatever the model predicted.
    """
    predicted = list(map(judged_part, gold, predicted))
    metrics: Metrics = {}
    tables: Metrics = {}
    if any(document.spans for document in gold):
        of_entities = entity_metrics(gold, predicted)
        metrics |= {f"entity_{name}": of_entities[name] for name in ("f1", "precision", "recall")}
        tables["by_type"] = of_entities["by_type"]
    if any(document.relations for document in gold):
        metrics |= _relation_metrics(gold, predicted, symmetric_labels(gold, context))
        tables["by_relation"] = metrics.pop("by_relation")
    if any(document.clusters for document in gold):
        metrics["conll_f1"] = _conll_f1(gold, predicted)
    return metrics | tables


def symmetric_labels(gold: Documents, context: Context[Any]) -> list[str]:
    """Return the labels of the relations that have no direction, in their normalised spelling.

    `extraction.symmetric` names them, or else the trained model does. Failing both, they are the
    symmetric relations of the SciERC data set and any that the gold documents nearly always give in
    both directions.
    """
    if configured := context.config.extraction.symmetric:
        return list(map(same_label, configured.split(",")))
    if context.state.relations:
        return list(map(same_label, context.state.symmetric))
    is_mirrored = collections.defaultdict(list)
    for document in gold:
        relations = set(document.relations)
        for subject, target, label in relations:
            is_mirrored[same_label(label)].append((target, subject, label) in relations)
    return [
        label
        for label, instances in is_mirrored.items()
        if label in _SYMMETRIC_IN_SCIERC
        or sum(instances) >= _MIN_MIRRORED_FRACTION * len(instances)
    ]


def compare_relations(
    gold: Document, predicted: Document, context: Context[Any]
) -> Iterator[Comparison]:
    """Yield a table row for each gold or predicted relation, which shows whether both have it."""
    symmetric = symmetric_labels([gold], context)
    in_gold, in_predicted = (
        {_matching_key(relation, symmetric): relation for relation in document.relations}
        for document in (gold, predicted)
    )
    for key, (subject, target, label) in sorted((in_gold | in_predicted).items()):
        is_gold, is_predicted = key in in_gold, key in in_predicted
        yield Comparison(
            texts={
                "subject": span_in_context(gold.text, subject.start, subject.end),
                "object": span_in_context(gold.text, target.start, target.end),
            },
            gold=label if is_gold else None,
            prediction=label if is_predicted else None,
            probability=predicted.scores[in_predicted[key]] if is_predicted else None,
            correct=None if gold.spans is None else is_gold and is_predicted,
        )


def compare_entities_and_relations(
    gold: Document, predicted: Document, context: Context[Any]
) -> Iterator[Comparison]:
    """Yield a table row for each entity and each relation that either document has."""
    yield from compare_entities(gold, predicted, context)
    yield from compare_relations(gold, predicted, context)


def compare_extractions(
    first: Document, second: Document, context: Context[Any]
) -> Iterator[Comparison]:
    """Compare two models' predictions for a document, and yield the rows of a table.

    A link joins a mention to the one before it in its cluster.

    There is a row for each entity, relation and coreference link that either model found.
    """
    yield from compare_entities_and_relations(first, second, context)
    first_links, second_links = (
        {
            mention: previous
            for cluster in document.clusters or ()
            for previous, mention in itertools.pairwise(cluster)
        }
        for document in (first, second)
    )
    for mention in sorted(first_links | second_links):
        antecedent, other = first_links.get(mention), second_links.get(mention)
        texts = {"text": span_in_context(first.text, *mention)}
        yield Comparison(texts, antecedent, other, None, antecedent == other)


def _relation_metrics(gold: Documents, predicted: Documents, symmetric: Collection[str]) -> Metrics:
    """Return the F1, precision and recall of predicted relations, overall and by label.

    A match has the same label and entity offsets, in either order if the label is in `symmetric`.
    `strict_relation_f1` also requires the right entity types.
    """

    def match(with_types: bool) -> tuple[set[tuple[Any, ...]], ...]:
        """Return the sets of correct, predicted and gold relations.

        With `with_types`, relations are equal only if their entities' types are equal too.
        """
        expected, found = (
            {
                (*_matching_key(relation, symmetric, with_types), number)
                for number, document in enumerate(documents)
                for relation in document.relations
            }
            for documents in (gold, predicted)
        )
        return expected & found, found, expected

    matched = match(with_types=False)
    metrics: Metrics = {
        f"relation_{name}": value for name, value in f1_scores(*map(len, matched)).items()
    }
    metrics["strict_relation_f1"] = f1_scores(*map(len, match(with_types=True)))["f1"]
    spellings = {
        same_label(relation.label): relation.label
        for document in (*predicted, *gold)
        for relation in document.relations
    }
    labels = ([spellings[label] for label, *_ in keys] for keys in matched)
    return metrics | {"by_relation": scores_by_class(*labels)}


def _conll_f1(gold: Documents, predicted: Documents) -> float:
    """Return the CoNLL F1 over the documents whose gold clusters were annotated."""
    gold_clusters, predicted_clusters = [], []
    for gold_document, predicted_document in zip(gold, predicted, strict=True):
        if gold_document.clusters is not None:
            gold_clusters.append(gold_document.clusters)
            predicted_clusters.append(predicted_document.clusters or [])
    return coreference_metrics(gold_clusters, predicted_clusters)["conll_f1"]


def _matching_key(
    relation: Relation, symmetric: Collection[str], with_types: bool = False
) -> tuple[Any, ...]:
    """Return a key that is equal for matching relations: the label and then the two spans.

    A symmetric relation has the same key in both directions.

    With `with_types`, the entities' types must match as well as their offsets.
    """
    label = same_label(relation.label)
    spans = [
        span._replace(label=same_label(span.label) if with_types else "")
        for span in (relation.subject, relation.object)
    ]
    return label, *(sorted(spans) if label in symmetric else spans)
