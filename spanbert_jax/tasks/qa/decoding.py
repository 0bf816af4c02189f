"""From start and end scores to the best span, and SQuAD's exact match and F1 for it."""

import collections
import dataclasses
import re
import string
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from spanbert_jax.models.layers import log_softmax
from spanbert_jax.tasks.qa.windows import Window


@dataclasses.dataclass(frozen=True)
class Answer:
    """`text` is `context[start:end]`, and empty for no answer. `score` is its probability."""

    text: str
    start: int
    end: int
    score: float


class Guess(NamedTuple):
    best: Answer
    none: Answer
    null_score: float  # The lowest [CLS] score of the windows, less the best span's.
    losses: list[float]  # Of each window, against its targets.

    def answer(self, threshold: float | None) -> Answer:
        return self.none if threshold is not None and self.null_score > threshold else self.best


def guess(
    context: str,
    windows: Sequence[Window],
    outputs: Sequence[Float[np.ndarray, "tokens 2"]],
    max_answer_length: int,
) -> Guess:
    best = none = Answer("", 0, 0, 0.0)
    best_score, lowest_null, losses = -np.inf, np.inf, []
    for window, scores in zip(windows, outputs, strict=True):
        log_chances = log_softmax(scores)
        losses.append(-float(log_chances[np.array(window.input.targets), (0, 1)].mean()))
        if scores[0].sum() < lowest_null:
            lowest_null, none = (
                scores[0].sum(),
                Answer("", 0, 0, float(np.exp(log_chances[0].sum()))),
            )

        starts, ends = scores[window.passage].T
        padded = np.concatenate([ends, np.full(max_answer_length - 1, -np.inf, ends.dtype)])
        spans = starts[:, None] + np.lib.stride_tricks.sliding_window_view(
            padded, max_answer_length
        )
        first, extra = divmod(int(spans.argmax()), max_answer_length)
        if spans[first, extra] > best_score:
            best_score = spans[first, extra]
            start, end = int(window.offsets[first, 0]), int(window.offsets[first + extra, 1])
            chance = np.exp(log_chances[window.passage][(first, first + extra), (0, 1)].sum())
            best = Answer(context[start:end], start, end, float(chance))
    return Guess(best, none, float(lowest_null - best_score) if windows else 0.0, losses)


_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def match_scores(answer: str, gold: Sequence[str]) -> tuple[float, float]:
    """Exact match and F1, from 0 to 1, each against the gold answer that suits it best."""
    given = _words(answer)
    wanted = [words for text in gold if (words := _words(text))] or [[]]
    return float(given in wanted), max(_overlap(given, words) for words in wanted)


def best_threshold(null_scores: Sequence[float], gains: Sequence[float]) -> float:
    """Questions whose null score is at most the threshold are answered, which wins their `gains`.

    The threshold lies midway between two scores, so that rounding cannot move a question across.
    """
    scores, which = np.unique(null_scores, return_inverse=True)
    totals = np.concatenate([[0], np.cumsum(np.bincount(which, gains))])
    edges = np.concatenate([[scores[0] - 2], scores, [scores[-1] + 2]])
    best = int(totals.argmax())
    return float(edges[best : best + 2].mean())


def _words(text: str) -> list[str]:
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_NO_PUNCTUATION)).split()


def _overlap(given: list[str], wanted: list[str]) -> float:
    if not given or not wanted:
        return float(given == wanted)
    shared = (collections.Counter(given) & collections.Counter(wanted)).total()
    return 2 * shared / (len(given) + len(wanted))
