"""Chooses the mentions of a part of a text, from the detector's scores for each convention."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import expit, logit

from spanbert_jax.document import Edges
from spanbert_jax.tasks.coref.linking.texts import Text
from spanbert_jax.tasks.spans.nesting import fitting


class Found(NamedTuple):
    probability: float
    # A corpus without singletons teaches only which spans may be linked. The linker decides.
    is_candidate: bool = False


def spans_in(text: Text, start: int, stop: int, widths: int) -> Bool[np.ndarray, "widths words"]:
    """By their length less one, and their first word. None crosses a sentence's edge."""
    starts, edges = np.arange(start, stop), text.sentence_edges
    limits = np.minimum(edges[np.searchsorted(edges, starts, "right")], stop)
    return starts + np.arange(widths)[:, None] < limits


def likely_spans(
    text: Text, start: int, logits: Float[np.ndarray, "conventions widths words"], threshold: float
) -> dict[Edges, float]:
    """The likeliest come first. Each has its probability by the convention that likes it best."""
    if not len(logits):
        return {}
    best = np.max(logits, axis=0)
    is_likely = spans_in(text, start, start + best.shape[1], len(best)) & (best > logit(threshold))
    ranked = np.argwhere(is_likely)[np.argsort(-best[is_likely], kind="stable")].tolist()
    return {(start + n, start + n + width + 1): float(expit(best[width, n])) for width, n in ranked}


def chosen_mentions(
    text: Text, mentions: dict[Edges, float], candidates: dict[Edges, float]
) -> dict[Edges, Found]:
    """None crosses one before it. A candidate must also be more than another cut of one."""
    found = {span: Found(probability) for span, probability in mentions.items()}
    taken = dict.fromkeys(map(text.head_of, mentions), True)
    for span, probability in candidates.items():
        head = text.head_of(span)
        # "Tom and Mary" has the same head as "Mary", and the detector is sure of both.
        if head not in taken or (probability > 0.5 and not taken[head]):
            found[span], taken[head] = Found(probability, is_candidate=True), False
    return {span: found[span] for span in _without_crossing(found)}


def _without_crossing(spans: Iterable[Edges]) -> Iterable[Edges]:
    edges = np.array(list(spans), int).reshape(-1, 2)
    places = (edges - edges.min(initial=edges.max(initial=0)) - [0, 1]).tolist()
    length = max((last + 1 for _, last in places), default=0)
    return itertools.compress(spans, fitting(places, length, may_nest=True))
