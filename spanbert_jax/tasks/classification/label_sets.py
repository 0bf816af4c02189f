"""Counts labels: to weigh the classes, and to score texts that have any number of them."""

import itertools
import statistics
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Int

from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.finetuning.counting import by_class, scores
from spanbert_jax.tasks.finetuning.labels import known_label, number_in, same_label
from spanbert_jax.training.job import Metrics

Sets = Iterable[Iterable[str]]


def class_weights(
    setting: str, labels: Sequence[str], counts: Int[np.ndarray, " labels"], texts: int | None
) -> list[float]:
    """`texts` is their number, where each may have several labels."""
    if setting.strip().lower() == "balanced":
        others = counts.mean() if texts is None else np.maximum(texts - counts, 1)
        return (others / counts).tolist()
    weights = dict.fromkeys(labels, 1.0)
    for item in setting.split(","):
        name, _, number = item.rpartition(":")
        label, weight = known_label(name.strip(), labels), number_in(number)
        if label is None or weight is None or weight < 0:
            raise UserError(
                f"classification.class_weights has {item!r}. Write balanced, or weights of 0 or "
                f"more as in {labels[0]}:2,{labels[1]}:0.5. The labels are "
                f"{', '.join(labels)[:300]}."
            )
        weights[label] = weight
    return list(weights.values())


def set_table(gold: Sets, predicted: Sets) -> dict[str, dict[str, float]]:
    wanted, given = list(map(set, gold)), list(map(set, predicted))
    correct = (a & b for a, b in zip(wanted, given, strict=True))
    return by_class(*(itertools.chain.from_iterable(x) for x in (correct, given, wanted)))


def set_metrics(gold: Sets, predicted: Sets) -> Metrics:
    """`accuracy` counts the texts whose labels are all right."""
    wanted, given = ([set(map(same_label, own)) for own in sets] for sets in (gold, predicted))
    pairs = list(zip(wanted, given, strict=True))
    counts = sum(len(a & b) for a, b in pairs), sum(map(len, given)), sum(map(len, wanted))
    return {
        "macro_f1": statistics.fmean([x["f1"] for x in set_table(wanted, given).values()] or [0]),
        "micro_f1": scores(*counts)["f1"],
        "accuracy": 100 * statistics.fmean(a == b for a, b in pairs),
    }
