"""Scores predictions end to end: a relation is right only if both its spans were found."""

import collections
from collections.abc import Collection, Iterator
from typing import Any

from spanbert_jax.document import Document, Documents, Relation
from spanbert_jax.formats.labels.spelling import same_label
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.coref.metrics import coreference_metrics
from spanbert_jax.tasks.metrics import Comparison, Metrics, by_class, in_context, scores
from spanbert_jax.tasks.spans.entities import metrics as entities

_SYMMETRIC_IN_SCIERC = ("compare", "conjunction")
_SHARE_OF_MIRRORED = 0.9


def metrics(gold: Documents, predicted: Documents, context: Context[Any]) -> Metrics:
    of_entities = entities.metrics(gold, predicted, context)
    symmetric = symmetric_labels(gold, context)
    spellings = {same_label(x.label): x.label for y in (*predicted, *gold) for x in y.relations}

    def relations(is_strict: bool) -> Iterator[set[tuple[Any, ...]]]:
        for documents in (gold, predicted):
            numbered = ((n, x) for n, each in enumerate(documents) for x in each.relations)
            yield {(number, *_key(x, symmetric, is_strict)) for number, x in numbered}

    (wanted, given), (typed_wanted, typed_given) = relations(False), relations(True)
    of_relations = scores(len(wanted & given), len(given), len(wanted))
    strict = scores(len(typed_wanted & typed_given), len(typed_given), len(typed_wanted))
    figures = {f"entity_{name}": of_entities[name] for name in strict}
    figures |= {f"relation_{name}": value for name, value in of_relations.items()}
    figures["strict_relation_f1"] = strict["f1"]
    marked = [(x, y) for x, y in zip(gold, predicted, strict=True) if x.span_clusters is not None]
    if marked or context.state.has_clusters:
        sides = ([pair[side].span_clusters or [] for pair in marked] for side in (0, 1))
        figures["conll_f1"] = coreference_metrics(*sides)["conll_f1"]
    labels = ([spellings[x[1]] for x in own] for own in (wanted & given, given, wanted))
    return figures | {"by_type": of_entities["by_type"], "by_relation": by_class(*labels)}


def symmetric_labels(gold: Documents, context: Context[Any]) -> list[str]:
    """Unless the config or the model names them, those that the data gives in both directions."""
    if named := context.config.extraction.symmetric:
        return list(map(same_label, named.split(",")))
    if context.state.relations:
        return list(map(same_label, context.state.symmetric))
    mirrored = collections.defaultdict(list)
    for given in (set(document.relations) for document in gold):
        for subject, target, label in given:
            mirrored[same_label(label)].append((target, subject, label) in given)
    return [
        label
        for label, each in mirrored.items()
        if label in _SYMMETRIC_IN_SCIERC or sum(each) >= _SHARE_OF_MIRRORED * len(each)
    ]


def baselines(gold: Documents) -> dict[str, list[Document]]:
    return {"finding nothing": [x.replace(spans=(), relations=(), span_clusters=[]) for x in gold]}


def compare(document: Document, predicted: Document, context: Context[Any]) -> Iterator[Comparison]:
    """A row for each relation that is in the gold, or was found."""
    symmetric = symmetric_labels([document], context)
    gold, given = (
        {_key(x, symmetric): x for x in each.relations} for each in (document, predicted)
    )
    for key, (subject, target, label) in sorted((gold | given).items()):
        texts = {"subject": in_context(document.text, *subject[:2])}
        texts["object"] = in_context(document.text, *target[:2])
        answers = (label if key in own else None for own in (gold, given))
        score = predicted.scores[given[key]] if key in given else None
        is_right = None if document.spans is None else key in gold and key in given
        yield Comparison(texts, next(answers), next(answers), score, is_right)


def _key(
    relation: Relation, symmetric: Collection[str], is_strict: bool = False
) -> tuple[Any, ...]:
    """A symmetric relation counts once, whichever way it is given."""
    label = same_label(relation.label)
    spans = [x._replace(label=same_label(x.label) if is_strict else "") for x in relation[:2]]
    return label, *(sorted(spans) if label in symmetric else spans)
