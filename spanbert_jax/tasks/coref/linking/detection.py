"""Chooses the mentions in a stretch of a text from the detector's scores."""

import itertools
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import expit, logit

from spanbert_jax.document import Edges
from spanbert_jax.tasks.coref.linking.texts import EncodedText
from spanbert_jax.tasks.spans.nesting import keep_compatible_spans


class Detection(NamedTuple):
    """The detector's verdict on a span.

    Attributes:
        probability: The probability that the span is a mention.
        is_candidate: Whether the span is kept only if it gets linked. A corpus without singletons
            teaches the detector only which spans may be linked, so the linker decides.
    """

    probability: float
    is_candidate: bool = False


def allowed_spans(
    text: EncodedText, start: int, stop: int, max_width: int
) -> Bool[np.ndarray, "widths words"]:
    """Return a mask of the spans between the words `start` and `stop` that stay in one sentence.

    The mask is indexed by a span's length minus one, and then by its first word minus `start`.
    """
    starts, edges = np.arange(start, stop), text.sentence_edges
    limits = np.minimum(edges[np.searchsorted(edges, starts, "right")], stop)
    return starts + np.arange(max_width)[:, None] < limits


def likely_spans(
    text: EncodedText,
    start: int,
    logits: Float[np.ndarray, "conventions widths words"],
    threshold: float,
) -> dict[Edges, float]:
    """Return the word spans that are likely to be mentions, each with its probability.

    The likeliest span comes first. Spans that cross a sentence boundary are left out.

    Args:
        text: The whole text.
        start: The word of the text at which `logits` begins.
        logits: Each span's logit of being a mention under each corpus's annotation scheme. A span
            gets the highest of its logits.
        threshold: The probability that a span must exceed.
    """
    if not len(logits):
        return {}
    best = np.max(logits, axis=0)
    max_width, word_count = best.shape
    is_allowed = allowed_spans(text, start, start + word_count, max_width)
    is_likely = is_allowed & (best > logit(threshold))
    ranked = np.argwhere(is_likely)[np.argsort(-best[is_likely], kind="stable")].tolist()
    return {
        (start + word, start + word + width + 1): float(expit(best[width, word]))
        for width, word in ranked
    }


def choose_mentions(
    text: EncodedText, mentions: dict[Edges, float], candidates: dict[Edges, float]
) -> dict[Edges, Detection]:
    """Merge certain and tentative mentions into one set of word spans, of which no two cross.

    Where two spans cross, the one that comes first in the arguments is kept. A candidate is also
    dropped if it merely has other boundaries around the head word of a span before it.

    Args:
        text: The whole text.
        mentions: The spans that are mentions in any case, with their probabilities.
        candidates: The tentative mentions, with their probabilities. They count as mentions only
            if they are later linked to another one.
    """
    chosen = {span: Detection(probability) for span, probability in mentions.items()}
    mention_heads = set(map(text.find_head, mentions))
    candidate_heads = set()
    for span, probability in candidates.items():
        head = text.find_head(span)
        # "Tom and Mary" has the same head as "Mary". Keep both if the detector is sure of both.
        if head not in mention_heads and (head not in candidate_heads or probability > 0.5):
            chosen[span] = Detection(probability, is_candidate=True)
            candidate_heads.add(head)
    return {span: chosen[span] for span in _drop_crossing_spans(chosen)}


def _drop_crossing_spans(spans: Collection[Edges]) -> Iterable[Edges]:
    """Yield each span that does not cross a span yielded before it. Spans may nest."""
    offset = min((start for start, _ in spans), default=0)
    first_and_last = [(start - offset, stop - offset - 1) for start, stop in spans]
    length = max((last + 1 for _, last in first_and_last), default=0)
    return itertools.compress(spans, keep_compatible_spans(first_and_last, length, may_nest=True))
