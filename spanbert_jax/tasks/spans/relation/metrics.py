"""TACRED's micro-F1 and SemEval's macro-F1, in percent. Neither rewards a negative label."""

import re
import statistics
from collections.abc import Collection, Sequence
from typing import Any

from spanbert_jax.document import Documents
from spanbert_jax.formats.labels.relation_sets import LABELS
from spanbert_jax.formats.labels.spelling import known_label
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.classification.metrics import class_tables
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.metrics import Metrics, by_class, scores

# In lower case, with only their letters and digits.
_USUAL_NEGATIVES = (
    "norelation other na none norel nil null negative neg notrelated unrelated noneoftheabove "
    "nota norelationship false o ddifalse cprfalse"
)


def metrics(gold: Documents, predicted: Documents, context: Context[Any]) -> Metrics:
    benchmark, labels = gold[0].benchmark, context.state.labels
    known = labels or [*LABELS.get(benchmark, []), *sorted({x.label for x in gold})]
    wanted, given = ([known_label(x.label, known) or x.label for x in y] for y in (gold, predicted))
    chosen, in_gold = context.config.relation.negative_label, {*labels, *wanted}
    negatives = negative_labels(in_gold, chosen) if chosen == "auto" else []
    negatives = negatives or negative_labels({*in_gold, *given}, chosen)
    figures = relation_metrics(wanted, given, benchmark, negatives)
    return figures | class_tables(gold, predicted, labels)


def negative_labels(labels: Collection[str], chosen: str | None) -> list[str]:
    """Those that mean "no relation". `chosen` is the key relation.negative_label."""
    if chosen is None:  # Which is also what the flag makes of the word None.
        return [label for label in labels if label.lower() == "none"]
    if chosen != "auto":
        if known := known_label(chosen, list(labels)):
            return [known]
        raise UserError(
            f"relation.negative_label is {chosen!r}, which is none of "
            f"{', '.join(sorted(labels))[:300]}."
        )
    plain = {label: re.sub(r"[\W_]", "", label.lower()) for label in sorted(labels)}
    found = [label for label, x in plain.items() if x in _USUAL_NEGATIVES.split()]
    if "norelation" in plain.values():  # Beside it, `negative` is a kind of relation.
        return [label for label in found if plain[label] in ("norelation", "other")]
    if len({plain[label] for label in found}) > 1:
        raise UserError(
            f"The label that means no relation could be {' or '.join(found)}. Say which, with "
            "--config.relation.negative_label."
        )
    return ["0"] if set(labels) == {"0", "1"} else found


def relation_metrics(
    gold: Sequence[str], predicted: Sequence[str], benchmark: str, negatives: Collection[str]
) -> dict[str, Any]:
    def relation(label: str) -> str:
        # SemEval pools a relation's two directions, though only the right one is correct.
        return label.partition("(")[0] if benchmark == "semeval" else label

    pairs = list(zip(gold, predicted, strict=True))
    correct, given, wanted = (
        [relation(label) for label in labels if label not in negatives]
        for labels in ([a for a, b in pairs if a == b], predicted, gold)
    )
    table, overall = by_class(correct, given, wanted), scores(len(correct), len(given), len(wanted))
    if benchmark == "semeval" and wanted:
        overall = {key: statistics.mean(table[x][key] for x in set(wanted)) for key in overall}
    accuracy = 100 * statistics.fmean(a == b for a, b in pairs)
    return {**overall, "accuracy": accuracy, "by_relation": table}
