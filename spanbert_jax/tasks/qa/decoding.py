"""From start and end scores to the best span, and SQuAD's exact match and F1 for it."""

import collections
import dataclasses
import re
import string
import unicodedata
from collections.abc import Iterator, Sequence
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
    spans: list[Answer]  # Best first.
    none: Answer
    null_score: float  # The lowest [CLS] score of the windows, less the best span's.
    losses: list[float]  # Of each window, against its targets.

    def answers(self, threshold: float | None) -> list[Answer]:
        """The empty answer is among them only if it wins."""
        is_unanswered = not self.spans or (threshold is not None and self.null_score > threshold)
        return [self.none] * is_unanswered + self.spans

    def answer(self, threshold: float | None) -> Answer:
        return self.answers(threshold)[0]


def guess(
    context: str,
    windows: Sequence[Window],
    outputs: Sequence[Float[np.ndarray, "tokens 2"]],
    max_answer_length: int,
    top_k: int = 1,
) -> Guess:
    none, lowest_null, losses = Answer("", 0, 0, 0.0), np.inf, []
    found: dict[tuple[int, int], tuple[float, float]] = {}  # Each span's score and log chance.
    for window, scores in zip(windows, outputs, strict=True):
        log_chances = log_softmax(scores)
        losses.append(-float(log_chances[np.array(window.input.targets), (0, 1)].mean()))
        if scores[0].sum() < lowest_null:
            lowest_null = scores[0].sum()
            none = Answer("", 0, 0, float(np.exp(log_chances[0].sum())))
        for span, edges, score in _best_spans(window, scores, max_answer_length, top_k):
            if span not in found or score > found[span][0]:
                found[span] = score, log_chances[window.passage][edges, (0, 1)].sum()
    if not found:
        return Guess([], none, 0.0, losses)
    ranked = sorted(found.items(), key=lambda item: -item[1][0])[:top_k]
    # All are measured in the best one's window, so that their order is that of their chances.
    best_score, log_chance = ranked[0][1]
    spans = [
        Answer(context[start:end], start, end, float(np.exp(log_chance + (score - best_score))))
        for (start, end), (score, _) in ranked
    ]
    return Guess(spans, none, float(lowest_null - best_score), losses)


def _best_spans(
    window: Window, scores: Float[np.ndarray, "tokens 2"], longest: int, count: int
) -> Iterator[tuple[tuple[int, int], tuple[int, int], float]]:
    """Each one's characters, its first and last piece, and its score."""
    starts, ends = scores[window.passage].T
    padded = np.concatenate([ends, np.full(longest - 1, -np.inf, ends.dtype)])
    totals = (starts[:, None] + np.lib.stride_tricks.sliding_window_view(padded, longest)).ravel()
    seen: set[tuple[int, int]] = set()
    for index in [totals.argmax()] if count == 1 else np.argsort(-totals, kind="stable"):
        first, extra = divmod(int(index), longest)
        if len(seen) == count or first + extra >= len(starts):
            return
        span = int(window.offsets[first, 0]), int(window.offsets[first + extra, 1])
        seen.add(span)
        yield span, (first, first + extra), totals[index]


_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
# The scripts without spaces between words: Thai, Lao, Burmese, Khmer, kana and Chinese characters.
_UNSPACED = re.compile(
    r"[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff"
    r"\U00020000-\U0003ffff]"
)


def match_scores(answer: str, gold: Sequence[str]) -> tuple[float, float]:
    """Exact match and F1, from 0 to 1, each against the gold answer that suits it best."""
    split = _characters if _UNSPACED.search("".join(gold)) else _words
    given = split(answer)
    wanted = [words for text in gold if (words := split(text))] or [[]]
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


def _characters(text: str) -> list[str]:
    """As MLQA scores Chinese: without punctuation, and each character counts as a word."""
    plain = "".join(x for x in text.lower() if not unicodedata.category(x).startswith("P"))
    return _UNSPACED.sub(r" \g<0> ", plain.translate(_NO_PUNCTUATION)).split()


def _overlap(given: list[str], wanted: list[str]) -> float:
    if not given or not wanted:
        return float(given == wanted)
    shared = (collections.Counter(given) & collections.Counter(wanted)).total()
    return 2 * shared / (len(given) + len(wanted))
