"""SQuAD's exact match and F1, and the threshold for not answering that makes the F1 highest."""

import collections
import re
import string
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from spanbert_jax.document import Document, Documents
from spanbert_jax.tasks.finetuning.parts import Context
from spanbert_jax.tasks.metrics import Comparison, Metrics
from spanbert_jax.tokenizers.words import UNSPACED

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def metrics(gold: Documents, predicted: Documents, context: Context[Any]) -> Metrics:
    pairs = zip(gold, predicted, strict=True)
    scores = 100 * np.array(
        [match_scores("".join(y.answers or ()), x.answers or ()) for x, y in pairs]
    )
    answerable = np.array([bool(question.answers) for question in gold])
    figures = {"exact_match": scores[:, 0].mean(), "f1": scores[:, 1].mean()}
    if answerable.any() and not answerable.all():
        figures["answerable_f1"] = scores[answerable, 1].mean()
        figures["unanswerable_f1"] = scores[~answerable, 1].mean()
    return {name: float(value) for name, value in figures.items()}


def compare(gold: Document, predicted: Document, context: Context[Any]) -> Iterator[Comparison]:
    ((answer, probability),), wanted = predicted.scores.items(), gold.answers
    correct = None if wanted is None else bool(match_scores(answer, wanted)[0])
    texts = {"question": gold.question, "context": gold.text}
    yield Comparison(texts, wanted and list(dict.fromkeys(wanted)), answer, probability, correct)


def baselines(gold: Documents) -> dict[str, list[Document]]:
    return {
        "answering with the whole passage": [x.replace(answers=(x.text,)) for x in gold],
        "never answering": [x.replace(answers=()) for x in gold],
    }


def match_scores(answer: str, gold: Sequence[str]) -> tuple[float, float]:
    """Exact match and F1, from 0 to 1, each against the gold answer that suits it best."""
    split = _characters if UNSPACED.search("".join(gold)) else _words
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
    return UNSPACED.sub(r" \g<0> ", plain.translate(_NO_PUNCTUATION)).split()


def _overlap(given: list[str], wanted: list[str]) -> float:
    if not given or not wanted:
        return float(given == wanted)
    shared = (collections.Counter(given) & collections.Counter(wanted)).total()
    return 2 * shared / (len(given) + len(wanted))
