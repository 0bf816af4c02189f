"""Compares found entities with the gold. A match has the same edges and the same type."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from spanbert_jax.document import Document, Documents, Span
from spanbert_jax.formats.entities.spans import inner_spans
from spanbert_jax.formats.labels.spelling import same_label
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.metrics import Comparison, Metrics, by_class, in_context, scores


def metrics(documents: Documents, answers: Documents, context: Context[Any]) -> Metrics:
    """Nested gold adds the recall of the entities that lie within another."""
    spellings: dict[str, str] = {}

    def numbered(spans: Sequence[Iterable[Span]]) -> set[tuple[int, Span]]:
        return {
            (number, x._replace(label=spellings.setdefault(same_label(x.label), x.label)))
            for number, own in enumerate(spans)
            for x in own
        }

    gold, predicted = (numbered([x.spans or () for x in y]) for y in (documents, answers))
    figures: Metrics = scores(len(gold & predicted), len(predicted), len(gold))
    if inner := numbered([inner_spans(x.spans or ()) for x in documents]):
        figures["nested_recall"] = 100 * len(inner & predicted) / len(inner)
    labels = ([span.label for _, span in own] for own in (gold & predicted, predicted, gold))
    return figures | {"by_type": by_class(*labels)}


def baselines(gold: Documents) -> dict[str, list[Document]]:
    return {"finding nothing": [document.replace(spans=()) for document in gold]}


def compare(document: Document, predicted: Document, context: Context[Any]) -> Iterator[Comparison]:
    """A row for each span that is in the gold, or was found."""
    gold, given = (
        {(x.start, x.end, x.gaps): x for x in each.spans or ()} for each in (document, predicted)
    )
    for place in sorted(gold | given):
        wanted, label = (own[place].label if place in own else None for own in (gold, given))
        start, end, _ = place
        texts = {"text": in_context(document.text, start, end), "start": start, "end": end}
        is_right = same_label(wanted or "") == same_label(label or "")
        score = predicted.scores[given[place]] if label else None
        yield Comparison(texts, wanted, label, score, None if document.spans is None else is_right)
