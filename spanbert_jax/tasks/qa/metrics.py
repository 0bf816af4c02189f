"""SQuAD's exact match and F1, and the threshold for not answering that gives the highest F1."""

import collections
import re
import string
import unicodedata
from collections.abc import Sequence

import numpy as np

from spanbert_jax.document import Documents
from spanbert_jax.tasks.metrics import Metrics
from spanbert_jax.tokenizers.words import UNSPACED

_REMOVE_PUNCTUATION = str.maketrans("", "", string.punctuation)


def squad_metrics(gold: Documents, predicted: Documents) -> Metrics:
    """Return exact match and F1 in percent, and the F1 of answerable and unanswerable questions."""
    scores = [
        match_scores("".join(prediction.answers or ()), question.answers or ())
        for question, prediction in zip(gold, predicted, strict=True)
    ]
    exact_matches, f1s = 100 * np.array(scores).T
    metrics = {"exact_match": exact_matches.mean(), "f1": f1s.mean()}
    is_answerable = np.array([bool(question.answers) for question in gold])
    if is_answerable.any() and not is_answerable.all():
        metrics["answerable_f1"] = f1s[is_answerable].mean()
        metrics["unanswerable_f1"] = f1s[~is_answerable].mean()
    return {name: float(value) for name, value in metrics.items()}


def match_scores(answer: str, gold_answers: Sequence[str]) -> tuple[float, float]:
    """Return an answer's exact match and F1, from 0 to 1, against its closest gold answer."""
    split = _split_characters if UNSPACED.search("".join(gold_answers)) else _split_words
    words = split(answer)
    references = [reference for text in gold_answers if (reference := split(text))] or [[]]
    return float(words in references), max(_overlap_f1(words, other) for other in references)


def gain_from_answering(answer: str, gold_answers: Sequence[str]) -> float:
    """Return how much more F1, from -1 to 1, an answer earns than declining to answer would."""
    return match_scores(answer, gold_answers)[1] - match_scores("", gold_answers)[1]


def best_threshold(null_scores: Sequence[float], gains: Sequence[float]) -> float:
    """Return the null threshold that gives the highest total F1.

    The threshold lies midway between two scores, so that rounding cannot move a question across it.

    Args:
      null_scores: Each question's null score. It is answered if this is at most the threshold.
      gains: The F1 that each question gains by being answered.
    """
    scores, score_index = np.unique(null_scores, return_inverse=True)
    total_gains = np.concatenate([[0], np.cumsum(np.bincount(score_index, gains))])
    edges = np.concatenate([[scores[0] - 2], scores, [scores[-1] + 2]])
    best = int(total_gains.argmax())
    return float(edges[best : best + 2].mean())


def _split_words(text: str) -> list[str]:
    """Return the words that SQuAD compares: in lower case, without punctuation or articles."""
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_REMOVE_PUNCTUATION)).split()


def _split_characters(text: str) -> list[str]:
    """Split text as MLQA does for Chinese: without punctuation, and each character is a word."""
    plain = "".join(c for c in text.lower() if not unicodedata.category(c).startswith("P"))
    return UNSPACED.sub(r" \g<0> ", plain.translate(_REMOVE_PUNCTUATION)).split()


def _overlap_f1(words: list[str], reference: list[str]) -> float:
    """Return the F1 of the overlap of two bags of words. Two empty bags match perfectly."""
    if not words or not reference:
        return float(words == reference)
    shared = (collections.Counter(words) & collections.Counter(reference)).total()
    return 2 * shared / (len(words) + len(reference))
