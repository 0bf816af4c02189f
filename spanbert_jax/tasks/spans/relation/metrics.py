"""TACRED's micro-F1 and SemEval's macro-F1, in percent. Neither rewards "no relation"."""

import re
import statistics
from collections.abc import Collection, Sequence
from typing import Any

from spanbert_jax.document import Documents
from spanbert_jax.formats.labels.spelling import known_label
from spanbert_jax.formats.relations.label_sets import LABELS
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.classification.metrics import class_tables
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.metrics import Metrics, f1_scores, scores_by_class

# The usual names for "no relation", in lower case and with only their letters and digits.
_USUAL_NEGATIVES = (
    *("norelation", "other", "na", "none", "norel", "nil", "null", "negative", "neg"),
    *("notrelated", "unrelated", "noneoftheabove", "nota", "norelationship", "false", "o"),
    *("ddifalse", "cprfalse"),
)


def score_documents(gold: Documents, predicted: Documents, context: Context[Any]) -> Metrics:
    """Return F1, precision, recall and accuracy of predicted relation labels, and tables by label.

    Labels that differ only in spelling count as equal, and "no relation" earns no F1.
    """
    benchmark, model_labels = gold[0].corpus.benchmark, context.state.labels
    spellings = model_labels or [
        *LABELS.get(benchmark, []),
        *sorted({document.label for document in gold}),
    ]
    gold_labels, predicted_labels = (
        [known_label(document.label, spellings) or document.label for document in documents]
        for documents in (gold, predicted)
    )
    # The predictions help to identify the negative label only if the model and the gold do not.
    setting = context.config.relation.negative_label
    trusted_labels = {*model_labels, *gold_labels}
    negatives = negative_labels(trusted_labels, setting) if setting == "auto" else []
    negatives = negatives or negative_labels({*trusted_labels, *predicted_labels}, setting)
    metrics = relation_metrics(gold_labels, predicted_labels, benchmark, negatives)
    return metrics | class_tables(gold, predicted, model_labels)


def negative_labels(labels: Collection[str], setting: str | None) -> list[str]:
    """Return the labels that mean "no relation".

    Args:
      labels: All the labels.
      setting: The value of `relation.negative_label`: a label, or "auto" to recognise usual names.
    """
    if setting is None:  # The command line also turns the word "None" into this value.
        return [label for label in labels if label.lower() == "none"]
    if setting != "auto":
        if known := known_label(setting, list(labels)):
            return [known]
        raise UserError(
            f"relation.negative_label is {setting!r}, which is none of "
            f"{', '.join(sorted(labels))[:300]}. Set it to whichever of those labels means that "
            "two entities have no relation."
        )
    simplified = {label: re.sub(r"[\W_]", "", label.lower()) for label in sorted(labels)}
    found = [label for label, name in simplified.items() if name in _USUAL_NEGATIVES]
    if "norelation" in simplified.values():  # Beside it, "negative" is a kind of relation.
        return [label for label in found if simplified[label] in ("norelation", "other")]
    if len({simplified[label] for label in found}) > 1:
        raise UserError(
            f"The label that means no relation could be {' or '.join(found)}. Say which, with "
            "--config.relation.negative_label=LABEL."
        )
    return ["0"] if set(labels) == {"0", "1"} else found


def relation_metrics(
    gold: Sequence[str], predicted: Sequence[str], benchmark: str, negatives: Collection[str]
) -> Metrics:
    """Return F1, precision, recall and accuracy for predicted labels, and a table by relation.

    Args:
      gold: The gold label of each pair.
      predicted: The predicted label of each pair.
      benchmark: For "semeval", scores are averaged over relations, and otherwise over pairs.
      negatives: The labels that mean "no relation", which count only towards accuracy.
    """

    def relations_among(labels: Sequence[str]) -> list[str]:
        """Return the labels other than "no relation", for SemEval without their direction."""
        # SemEval pools a relation's two directions, though only the right one is correct.
        return [
            label.partition("(")[0] if benchmark == "semeval" else label
            for label in labels
            if label not in negatives
        ]

    matches = [label for label, other in zip(gold, predicted, strict=True) if label == other]
    correct, found, expected = map(relations_among, (matches, predicted, gold))
    table = scores_by_class(correct, found, expected)
    overall = f1_scores(len(correct), len(found), len(expected))
    if benchmark == "semeval" and expected:
        overall = {
            name: statistics.mean(table[relation][name] for relation in set(expected))
            for name in overall
        }
    return {**overall, "accuracy": 100 * (len(matches) / len(gold)), "by_relation": table}
