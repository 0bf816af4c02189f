"""The nine GLUE tasks, and their metrics in percent. A correlation with a constant is 0."""

import functools
import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError


class Benchmark(NamedTuple):
    title: str
    columns: tuple[str, ...]  # The texts and then the label, in the original TSV files.
    features: tuple[str, ...]  # The texts, in TFDS and Hugging Face datasets.
    labels: tuple[str, ...] | None  # In the order of those datasets' label numbers.
    metrics: tuple[str, ...]
    telltales: tuple[str, ...] = ()  # Columns that set its files apart from others'.


_BINARY = ("0", "1")
_ENTAILMENT = ("entailment", "not_entailment")
_PAIR = ("sentence1", "sentence2")
_QUESTIONS = ("question1", "question2")

BENCHMARKS = {
    "mnli": Benchmark(
        "MNLI",
        (*_PAIR, "gold_label"),
        ("premise", "hypothesis"),
        ("entailment", "neutral", "contradiction"),
        ("accuracy",),
        ("promptid",),
    ),
    "stsb": Benchmark(
        "STS-B", (*_PAIR, "score"), _PAIR, None, ("pearson", "spearman"), ("old_index",)
    ),
    "mrpc": Benchmark(
        "MRPC",
        ("#1 string", "#2 string", "quality"),
        _PAIR,
        _BINARY,
        ("f1", "accuracy"),
        ("#1 id",),
    ),
    "qqp": Benchmark(
        "QQP", (*_QUESTIONS, "is_duplicate"), _QUESTIONS, _BINARY, ("f1", "accuracy"), ("qid1",)
    ),
    "qnli": Benchmark(
        "QNLI",
        ("question", "sentence", "label"),
        ("question", "sentence"),
        _ENTAILMENT,
        ("accuracy",),
    ),
    "rte": Benchmark("RTE", (*_PAIR, "label"), _PAIR, _ENTAILMENT, ("accuracy",)),
    "wnli": Benchmark("WNLI", (*_PAIR, "label"), _PAIR, _BINARY, ("accuracy",)),
    "cola": Benchmark(
        "CoLA",
        ("sentence", "label"),
        ("sentence",),
        _BINARY,
        ("matthews", "accuracy"),
        ("source", "mark"),
    ),
    "sst2": Benchmark("SST-2", ("sentence", "label"), ("sentence",), _BINARY, ("accuracy",)),
}
# CoLA's labelled files have no header.
COLA_COLUMNS = ["source", "label", "mark", "sentence"]
# What heads from elsewhere call the labels "0" and "1", and RTE's and QNLI's second one.
_SYNONYMS = {
    "0": ("negative", "unacceptable", "not_equivalent", "not_duplicate", "not_entailment"),
    "1": ("positive", "acceptable", "equivalent", "duplicate", "entailment"),
    "not_entailment": ("non_entailment",),
}


@functools.cache
def meanings(name: str) -> dict[str, str]:
    """Which of a benchmark's labels each usual word stands for."""
    labels = BENCHMARKS[name].labels or ()
    return {word: label for label in labels for word in (label, *_SYNONYMS.get(label, ()))}


@functools.cache
def official_names(name: str, labels: tuple[str, ...] | None) -> dict[str, str]:
    """Maps a head's labels to a benchmark's, one to one."""
    title, official = BENCHMARKS[name].title, BENCHMARKS[name].labels or ()
    labels = labels or ()
    names = {label: meanings(name).get(re.sub("[ -]", "_", label.lower()), "") for label in labels}
    if sorted(names.values()) == sorted(official):
        return names
    if [label.removeprefix("LABEL_") for label in labels] != list(map(str, range(len(official)))):
        raise UserError(
            f"The model's labels ({', '.join(labels) or 'a score'}) are not {title}'s "
            f"({', '.join(official) or 'a score'}). Check the data, or correct id2label in the "
            "model's config.json."
        )
    log.warning(f"The model's labels have no names. Taking them as {', '.join(official)}.")
    return dict(zip(labels, official, strict=True))


def accuracy(gold: np.ndarray, predicted: np.ndarray) -> float:
    return 100 * float(np.mean(gold == predicted))


def f1(gold: np.ndarray, predicted: np.ndarray) -> float:
    """Of the label "1"."""
    wanted, given = gold == "1", predicted == "1"
    return 200 * float(np.sum(wanted & given) / max(wanted.sum() + given.sum(), 1))


def macro_f1(gold: np.ndarray, predicted: np.ndarray) -> float:
    def as_binary(labels: np.ndarray, label: str) -> np.ndarray:
        return np.where(labels == label, "1", "0")

    labels = np.union1d(gold, predicted)
    return float(np.mean([f1(as_binary(gold, x), as_binary(predicted, x)) for x in labels]))


def pearson(gold: np.ndarray, predicted: np.ndarray) -> float:
    if np.ptp(gold) == 0 or np.ptp(predicted) == 0:
        return 0.0
    return 100 * float(np.corrcoef(gold, predicted)[0, 1])


def spearman(gold: np.ndarray, predicted: np.ndarray) -> float:
    return pearson(_ranks(gold), _ranks(predicted))


def matthews(gold: np.ndarray, predicted: np.ndarray) -> float:
    return pearson((gold == "1").astype(float), (predicted == "1").astype(float))


def _ranks(values: np.ndarray) -> np.ndarray:
    """Tied values share the mean of their ranks."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[which]


METRICS: dict[str, Callable[[np.ndarray, np.ndarray], float]] = {
    metric.__name__: metric for metric in (accuracy, f1, macro_f1, pearson, spearman, matthews)
}
