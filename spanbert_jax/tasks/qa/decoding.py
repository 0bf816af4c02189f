"""Finds the best answer spans from the start and end scores of a passage's windows."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from spanbert_jax.document import Document, Edges
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.features import Prediction
from spanbert_jax.tasks.metrics import log_softmax
from spanbert_jax.tasks.qa.features import PassageWindow, QaState, max_answer_length

Scores = Float[np.ndarray, "tokens 2"]


@dataclasses.dataclass(frozen=True)
class Answer:
    """An answer to a question.

    Attributes:
      text: The answer, which is `context[start:end]`. It is empty if the model gives no answer.
      start: The index of its first character in the passage.
      end: The index after its last character.
      score: Its probability.
    """

    text: str
    start: int
    end: int
    score: float

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as plain JSON data, as in a row of `predict`."""
        return dict(vars(self))


class Candidates(NamedTuple):
    """The possible answers to one question, before the threshold decides whether to answer.

    Attributes:
      spans: The best spans, best first.
      no_answer: The empty answer, with its probability.
      null_score: The lowest [CLS] score of all windows, minus the score of the best span.
      losses: Each window's loss against its targets.
    """

    spans: list[Answer]
    no_answer: Answer
    null_score: float
    losses: list[float]

    def ranked(self, null_threshold: float | None) -> list[Answer]:
        """Return the answers, best first. The empty answer is included only if it comes first."""
        declines = null_threshold is not None and self.null_score > null_threshold
        return [self.no_answer, *self.spans] if declines or not self.spans else self.spans


def decode_answer(
    question: Document,
    windows: Sequence[PassageWindow],
    outputs: Sequence[Scores],
    context: Context[QaState],
    top_k: int = 1,
) -> Prediction:
    """Return the question with its best answer. The prediction's details are its `Candidates`."""
    candidates = find_candidates(question.text, windows, outputs, max_answer_length(context), top_k)
    prediction = Prediction(question, sum(candidates.losses), len(candidates.losses), candidates)
    return with_best_answer(prediction, context.state.null_threshold)


def with_best_answer(prediction: Prediction, null_threshold: float | None) -> Prediction:
    """Return the prediction with the answer that comes first under this threshold."""
    best = ranked_answers(prediction, null_threshold)[0]
    document = prediction.document.replace(answers=(best.text,), scores={best.text: best.score})
    return prediction._replace(document=document)


def ranked_answers(prediction: Prediction, null_threshold: float | None) -> list[Answer]:
    """Return a prediction's answers, best first. Some data sets never allow the empty answer."""
    may_decline = prediction.document.corpus.may_be_unanswerable
    return prediction.details.ranked(null_threshold if may_decline else None)


def find_candidates(
    passage: str,
    windows: Sequence[PassageWindow],
    outputs: Sequence[Scores],
    max_length: int,
    top_k: int = 1,
) -> Candidates:
    """Return the `top_k` best spans of up to `max_length` tokens in all of a passage's windows."""
    no_answer, lowest_null_score, losses = Answer("", 0, 0, 0.0), np.inf, []
    # The best score of each span of characters, and its log probability in that window.
    found: dict[Edges, tuple[float, float]] = {}
    for window, scores in zip(windows, outputs, strict=True):
        log_probs = log_softmax(scores)
        losses.append(-float(log_probs[np.array(window.input.targets), (0, 1)].mean()))
        if scores[0].sum() < lowest_null_score:
            lowest_null_score = scores[0].sum()
            no_answer = Answer("", 0, 0, float(np.exp(log_probs[0].sum())))
        for span, edge_tokens, score in _best_spans(window, scores, max_length, top_k):
            if span not in found or score > found[span][0]:
                found[span] = score, log_probs[window.tokens][edge_tokens, (0, 1)].sum()
    if not found:
        return Candidates([], no_answer, 0.0, losses)

    ranked = sorted(found.items(), key=lambda item: -item[1][0])[:top_k]
    # Every span is normalised by the best span's window, so that the probabilities fall in order.
    best_score, best_log_prob = ranked[0][1]
    spans = [
        Answer(passage[start:end], start, end, float(np.exp(best_log_prob + (score - best_score))))
        for (start, end), (score, _) in ranked
    ]
    return Candidates(spans, no_answer, float(lowest_null_score - best_score), losses)


def _best_spans(
    window: PassageWindow, scores: Scores, max_length: int, count: int
) -> Iterator[tuple[Edges, tuple[int, int], float]]:
    """Yield a window's `count` best spans as characters, first and last token, and score."""
    start_scores, end_scores = scores[window.tokens].T
    padded = np.concatenate([end_scores, np.full(max_length - 1, -np.inf, end_scores.dtype)])
    ends_by_width = np.lib.stride_tricks.sliding_window_view(padded, max_length)
    totals = (start_scores[:, None] + ends_by_width).ravel()
    seen: set[Edges] = set()
    for index in [totals.argmax()] if count == 1 else np.argsort(-totals, kind="stable"):
        first, width = divmod(int(index), max_length)
        last = first + width
        if len(seen) == count or last >= len(start_scores):
            return
        span = int(window.offsets[first, 0]), int(window.offsets[last, 1])
        seen.add(span)
        yield span, (first, last), totals[index]
