"""The nine GLUE tasks: their columns, their labels and the names of their metrics."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from spanbert_jax.formats.labels.spelling import known_label
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError


class Benchmark(NamedTuple):
    """One of GLUE's tasks."""

    title: str
    columns: tuple[str, ...]  # The texts and then the label, in the original TSV files.
    features: tuple[str, ...]  # The texts, in TFDS and Hugging Face datasets.
    labels: tuple[str, ...] | None  # In the order of those datasets' label numbers.
    metrics: tuple[str, ...]
    distinctive_columns: tuple[str, ...] = ()  # They set its files apart from the other tasks'.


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
# What published models call the labels "0" and "1", and the second label of RTE and QNLI.
_SYNONYMS = {
    "0": ("negative", "unacceptable", "not_equivalent", "not_duplicate", "not_entailment"),
    "1": ("positive", "acceptable", "equivalent", "duplicate", "entailment"),
    "not_entailment": ("non_entailment",),
}


def official_label(name: str, cell: str | None, location: str) -> str | None:
    """Return the label of the GLUE task `name` that a cell stands for, or None if unlabelled.

    The cell may hold the label itself, its index, or a synonym such as "positive".
    """
    labels = BENCHMARKS[name].labels
    if cell is None or cell in ("-1", "-1.0", "-"):  # It is a test set, or there is no consensus.
        return None
    if labels is None:
        return cell
    if known := known_label(cell, labels):
        return known
    if number := known_label(cell, [str(index) for index in range(len(labels))]):
        return labels[int(number)]
    if label := _labels_by_synonym(name).get(cell.lower()):  # As Hugging Face datasets names them.
        return label
    raise UserError(
        f"{location}: the label {cell!r} is not one of {BENCHMARKS[name].title}'s "
        f"({', '.join(labels)}). Correct it in the file, or use the config finetune/classification "
        "for your own labels."
    )


def official_names(name: str, labels: Sequence[str] | None) -> dict[str, str]:
    """Map each of a model's labels to the official label of the GLUE task `name`.

    The result is empty if `name` is not a GLUE task.
    """
    return _official_names(name, tuple(labels or ())) if name in BENCHMARKS else {}


@functools.cache
def _labels_by_synonym(name: str) -> dict[str, str]:
    """Map words such as "positive" to the official labels of the GLUE task `name`."""
    labels = BENCHMARKS[name].labels or ()
    return {word: label for label in labels for word in (label, *_SYNONYMS.get(label, ()))}


@functools.cache
def _official_names(name: str, labels: tuple[str, ...]) -> dict[str, str]:
    """Map a model's labels to those of the GLUE task `name`, and raise an error if they differ.

    Unnamed labels such as LABEL_0 are taken in the task's order, with a warning.
    """
    title, official = BENCHMARKS[name].title, BENCHMARKS[name].labels or ()
    synonyms = _labels_by_synonym(name)
    names = {label: synonyms.get(re.sub("[ -]", "_", label.lower()), "") for label in labels}
    if sorted(names.values()) == sorted(official):
        return names
    if [label.removeprefix("LABEL_") for label in labels] != list(map(str, range(len(official)))):
        raise UserError(
            f"The model's labels ({', '.join(labels) or 'a score'}) are not {title}'s "
            f"({', '.join(official) or 'a score'}). Use data of the task that the model was "
            "trained on, or correct id2label in the "
            "model's config.json."
        )
    log.warning(f"The model's labels have no names. Taking them as {', '.join(official)}.")
    return dict(zip(labels, official, strict=True))
