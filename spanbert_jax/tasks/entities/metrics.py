"""Compares found entities with the gold. A match has the same edges and the same type."""

from collections.abc import Iterable, Iterator, Sequence

from spanbert_jax.tasks.entities.documents import Document, Found, Span, inner_spans
from spanbert_jax.tasks.finetuning.counting import by_class, scores
from spanbert_jax.tasks.finetuning.labels import same_label
from spanbert_jax.tasks.finetuning.side_by_side import Comparison, in_context
from spanbert_jax.training.job import Metrics


def entity_metrics(documents: Sequence[Document], answers: Sequence[Found]) -> Metrics:
    """Nested gold adds the recall of the entities that lie within another."""
    spellings: dict[str, str] = {}

    def numbered(spans: Sequence[Iterable[Span]]) -> set[tuple[int, Span]]:
        return {
            (number, x._replace(label=spellings.setdefault(same_label(x.label), x.label)))
            for number, own in enumerate(spans)
            for x in own
        }

    gold, predicted = numbered([x.spans or () for x in documents]), numbered(answers)
    metrics: Metrics = scores(len(gold & predicted), len(predicted), len(gold))
    if inner := numbered([inner_spans(x.spans or ()) for x in documents]):
        metrics["nested_recall"] = 100 * len(inner & predicted) / len(inner)
    labels = ([span.label for _, span in own] for own in (gold & predicted, predicted, gold))
    return metrics | {"by_type": by_class(*labels)}


def comparisons(document: Document, found: Found) -> Iterator[Comparison]:
    """A row for each span that is in the gold, or was found."""
    gold, given = (
        {(x.start, x.end, x.gaps): x for x in spans} for spans in (document.spans or (), found)
    )
    for place in sorted(gold | given):
        wanted, label = (own[place].label if place in own else None for own in (gold, given))
        start, end, _ = place
        texts = {"text": in_context(document.text, start, end), "start": start, "end": end}
        is_right = same_label(wanted or "") == same_label(label or "")
        chance = found[given[place]] if label else None
        yield Comparison(texts, wanted, label, chance, None if document.spans is None else is_right)
