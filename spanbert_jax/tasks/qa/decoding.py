"""From start and end scores to the best span."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from spanbert_jax.document import Document
from spanbert_jax.tasks.finetuning.parts import Context, Features, Prediction
from spanbert_jax.tasks.metrics import log_softmax
from spanbert_jax.tasks.qa.features import PassageWindow, QaState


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


def decode(
    question: Document,
    features: Features,
    outputs: Iterator[Any],
    context: Context[QaState],
    top_k: int = 1,
) -> Prediction:
    """The details are a `Guess`."""
    scores, longest = [x["qa"] for x in outputs], context.config.qa.max_answer_length
    found = guess(question.text, features.layout, scores, longest, top_k)
    return with_best_answer(
        Prediction(question, sum(found.losses), len(found.losses), found), context.state
    )


def with_best_answer(prediction: Prediction, state: QaState) -> Prediction:
    best = ranked_answers(prediction, state)[0]
    document = prediction.document.replace(answers=(best.text,), scores={best.text: best.score})
    return prediction._replace(document=document)


def ranked_answers(prediction: Prediction, state: QaState) -> list[Answer]:
    may_decline = prediction.document.may_be_unanswerable
    return prediction.details.answers(state.null_threshold if may_decline else None)


def guess(
    context: str,
    windows: Sequence[PassageWindow],
    outputs: Sequence[Float[np.ndarray, "tokens 2"]],
    max_answer_length: int,
    top_k: int = 1,
) -> Guess:
    none, lowest_null, losses = Answer("", 0, 0, 0.0), np.inf, []
    found: dict[tuple[int, int], tuple[float, float]] = {}  # Each span's score and log probability.
    for window, scores in zip(windows, outputs, strict=True):
        log_probs = log_softmax(scores)
        losses.append(-float(log_probs[np.array(window.input.targets), (0, 1)].mean()))
        if scores[0].sum() < lowest_null:
            lowest_null = scores[0].sum()
            none = Answer("", 0, 0, float(np.exp(log_probs[0].sum())))
        for span, edges, score in _best_spans(window, scores, max_answer_length, top_k):
            if span not in found or score > found[span][0]:
                found[span] = score, log_probs[window.tokens][edges, (0, 1)].sum()
    if not found:
        return Guess([], none, 0.0, losses)
    ranked = sorted(found.items(), key=lambda item: -item[1][0])[:top_k]
    # All are measured in the best one's window, so that their order is that of their probabilities.
    best_score, log_prob = ranked[0][1]
    spans = [
        Answer(context[start:end], start, end, float(np.exp(log_prob + (score - best_score))))
        for (start, end), (score, _) in ranked
    ]
    return Guess(spans, none, float(lowest_null - best_score), losses)


def _best_spans(
    window: PassageWindow, scores: Float[np.ndarray, "tokens 2"], longest: int, count: int
) -> Iterator[tuple[tuple[int, int], tuple[int, int], float]]:
    """Each one's characters, its first and last piece, and its score."""
    starts, ends = scores[window.tokens].T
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
