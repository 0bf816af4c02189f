"""Compares predicted entities with gold ones. A match has the same offsets and the same type."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from spanbert_jax.document import Document, Documents, Edges, Span
from spanbert_jax.formats.entities.coverage import judged_part
from spanbert_jax.formats.entities.spans import inner_spans
from spanbert_jax.formats.labels.spelling import same_label
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.metrics import (
    Comparison,
    Metrics,
    f1_scores,
    scores_by_class,
    span_in_context,
)


def entity_metrics(gold: Documents, predicted: Documents) -> Metrics:
    """Return the F1, precision and recall of predicted entities, overall and by type.

    A match has the same offsets and the same type. If gold entities nest, `nested_recall` is the
    recall of those that lie within another. If a gold document is only partly annotated,
    predictions that it can neither confirm nor refute are left out.
    """
    spellings: dict[str, str] = {}  # Types that differ only in spelling are one type.

    def as_set(spans_by_document: Iterable[Iterable[Span]]) -> set[tuple[int, Span]]:
        """Return a set of (document index, span) pairs, with one spelling for each type."""
        return {
            (number, span._replace(label=spellings.setdefault(same_label(span.label), span.label)))
            for number, spans in enumerate(spans_by_document)
            for span in spans
        }

    gold_spans = as_set(document.spans or () for document in gold)
    predicted_spans = as_set(document.spans or () for document in map(judged_part, gold, predicted))
    correct = gold_spans & predicted_spans
    metrics: Metrics = f1_scores(len(correct), len(predicted_spans), len(gold_spans))
    if inner := as_set(inner_spans(document.spans or ()) for document in gold):
        metrics["nested_recall"] = 100 * len(inner & predicted_spans) / len(inner)
    types = ([span.label for _, span in spans] for spans in (correct, predicted_spans, gold_spans))
    return metrics | {"by_type": scores_by_class(*types)}


def empty_predictions(gold: Documents) -> dict[str, list[Document]]:
    """Return the predictions of the baseline that finds no entity, relation or cluster."""
    nothing = [document.replace(spans=(), relations=(), clusters=[]) for document in gold]
    return {"finding nothing": nothing}


def compare_entities(gold: Document, predicted: Document, _: Context[Any]) -> Iterator[Comparison]:
    """Yield a table row with the gold and the predicted type of each entity in either document."""
    gold_at, predicted_at = (
        {(span.start, span.end, span.gaps): span for span in document.spans or ()}
        for document in (gold, predicted)
    )
    judged = set(judged_part(gold, predicted).spans or ())
    for place in sorted(gold_at | predicted_at):
        gold_type = gold_at[place].label if place in gold_at else None
        predicted_type = predicted_at[place].label if place in predicted_at else None
        start, end = place[:2]
        texts = {"text": span_in_context(gold.text, start, end), "start": start, "end": end}
        score = predicted.scores[predicted_at[place]] if predicted_type else None
        is_same = same_label(gold_type or "") == same_label(predicted_type or "")
        is_known = gold.spans is not None and (gold_type or predicted_at[place] in judged)
        is_correct = is_same if is_known else None
        yield Comparison(texts, gold_type, predicted_type, score, is_correct)


def count_error_kinds(gold: Documents, predicted: Documents) -> dict[str, int]:
    """Count the entities that have the wrong type or boundaries, were missed or were invented."""
    counts = dict.fromkeys(("wrong type", "wrong boundaries", "missed", "invented"), 0)
    for gold_document, document in zip(gold, predicted, strict=True):
        gold_types, types = (
            {span[:2]: same_label(span.label) for span in each.spans or ()}
            for each in (gold_document, judged_part(gold_document, document))
        )
        shared = gold_types.keys() & types.keys()
        counts["wrong type"] += sum(gold_types[edges] != types[edges] for edges in shared)
        unmatched_gold, unmatched = (
            sorted(gold_types.keys() - shared),
            sorted(types.keys() - shared),
        )
        overlapping = _count_overlapping(unmatched_gold, unmatched)
        counts["wrong boundaries"] += overlapping
        counts["missed"] += len(unmatched_gold) - overlapping
        counts["invented"] += len(unmatched) - _count_overlapping(unmatched, unmatched_gold)
    return counts


def _count_overlapping(spans: Sequence[Edges], others: Sequence[Edges]) -> int:
    """Return how many of some spans share a character with one of the `others`."""
    covered = {position for start, end in others for position in range(start, end)}
    return sum(not covered.isdisjoint(range(start, end)) for start, end in spans)
