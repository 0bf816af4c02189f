"""Finds out what kind of labels a data set has, and turns a text's label into its targets."""

import dataclasses
import re
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Bool, Int

from spanbert_jax.config.formats import LabelOptions
from spanbert_jax.config.tasks import ClassificationConfig
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.labels.cells import LabelScheme, LabelSet, members
from spanbert_jax.formats.labels.glue import BENCHMARKS, official_names
from spanbert_jax.formats.labels.spelling import (
    as_number,
    distinct_labels,
    known_label,
    name_as_words,
    number_in,
)
from spanbert_jax.runtime.console import format_count, log
from spanbert_jax.runtime.errors import UserError

_MAX_LABELS = 1000


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifierState(LabelScheme):
    """The metadata of a text classifier.

    Attributes:
      class_weights: The weight of each label in the loss, or None for equal weights.
      threshold: If a text may have several labels, the probability above which a label applies.
    """

    class_weights: list[float] | None = None
    threshold: float = 0.5


def learn_state(
    documents: Documents, options: ClassificationConfig, is_soft: bool = False
) -> ClassifierState:
    """Return the labels and class weights that follow from the training documents.

    With `is_soft`, a class also counts if documents only give it a probability.
    """
    first = documents[0]
    for document in documents:
        if document.corpus.benchmark != first.corpus.benchmark:
            raise UserError(
                f"{document.location} belongs to another GLUE task than {first.location}. Name the "
                "files of just one task in data.train."
            )
    benchmark, multi_label = (
        BENCHMARKS.get(first.corpus.benchmark),
        is_multi_label(documents, options),
    )
    if benchmark:
        labels = list(benchmark.labels) if benchmark.labels else None
    elif not multi_label and is_regression([document.label for document in documents], options):
        labels = None
    else:
        labels = _collect_classes(documents, options, is_soft)
    title = benchmark.title if benchmark else "your own task"
    log.info(f"Fine-tuning for {title}: {', '.join(labels or ['a score'])[:300]}.")
    if multi_label:
        log.info("A text may have any number of these labels.")

    class_weights = None
    if options.class_weights:
        if not labels:
            raise UserError(
                "classification.class_weights is set, but the labels are scores and not classes. "
                "Unset it."
            )
        counts = np.sum([_label_indicators(document, labels) for document in documents], axis=0)
        text_count = len(documents) if multi_label else None
        class_weights = _parse_class_weights(options.class_weights, labels, counts, text_count)
    return ClassifierState(
        labels=labels,
        multi_label=multi_label,
        texts=len(first.texts),
        benchmark=first.corpus.benchmark,
        class_weights=class_weights,
    )


def targets_of(document: Document, state: ClassifierState) -> tuple[float, ...]:
    """Return a document's score, its class's index, or a 0 or 1 for each of several labels."""
    if state.labels is None:
        return (as_number(document.label, document.location),)
    if state.multi_label:
        return tuple(_label_indicators(document, state.labels).tolist())
    official = official_names(document.corpus.benchmark, state.labels)
    model_labels = {official_name: label for label, official_name in official.items()}
    label = model_labels.get(document.label, document.label)
    return (class_index(label, state.labels, document.location),)


def soft_targets_of(document: Document, state: ClassifierState) -> tuple[float, ...]:
    """Return the probability of each class: the document's scores if it has any, or else 0 or 1."""
    labels = state.labels or []
    if not document.scores:
        return tuple(_label_indicators(document, labels).tolist())
    by_label = {known_label(str(label), labels): p for label, p in document.scores.items()}
    return tuple(by_label.get(label, 0.0) for label in labels)


def names_as_examples(state: ClassifierState) -> list[Document]:
    """Return each class's name, such as "card_arrival" or "CardArrival", as an example of it.

    There are none for scores or for pairs of texts, nor if any name is a mere code such as "3",
    "B" or "LABEL_0".
    """
    labels = state.labels or []
    texts = list(map(name_as_words, labels))
    is_code = re.compile(r"[\W\d]*|[a-z]|[a-z]* ?\d+", re.IGNORECASE).fullmatch
    if state.texts == 2 or any(map(is_code, texts)):
        return []
    return [
        Document(
            id=label,
            location=f"The name of the class {label}",
            text=text,
            label=LabelSet.of([label]) if state.multi_label else label,
        )
        for label, text in zip(labels, texts, strict=True)
    ]


def class_index(label: str, labels: Sequence[str], location: str) -> int:
    """Return a label's index among the model's labels, or raise an error that names `location`."""
    if (known := known_label(label, labels)) is None:
        raise UserError(
            f"{location}: the label {label!r} was not seen in training, which had "
            f"{', '.join(labels)}. Correct it, or add examples of it to data.train."
        )
    return labels.index(known)


def is_multi_label(documents: Documents, options: LabelOptions) -> bool:
    """Return whether a text may have several labels, according to the config or else the data."""
    has_sets = any(isinstance(document.label, LabelSet) for document in documents)
    return bool(options.multi_label) or has_sets


def is_regression(labels: list[str], options: LabelOptions) -> bool:
    """Return whether labels are scores: the config says so, or they are numbers, not all whole."""
    if options.regression is not None:
        return options.regression
    numbers = list(map(number_in, labels))
    return None not in numbers and _has_fractional_number(numbers)


def _has_fractional_number(numbers: Iterable[float | None]) -> bool:
    """Return whether any of the numbers is not a whole number."""
    return any(number % 1 for number in numbers if number)


def _collect_classes(documents: Documents, options: LabelOptions, is_soft: bool) -> list[str]:
    """Return the distinct labels of the documents, and check that there is a sensible number."""
    numbers = [number_in(document.label) for document in documents]
    if options.regression is None and None in numbers and _has_fractional_number(numbers):
        document = documents[numbers.index(None)]
        log.warning(
            f"{document.location}: {document.label!r} is not a number, so all the labels are taken "
            "as classes. If they are meant to be scores, correct that row."
        )
    scored = {str(label) for document in documents if is_soft for label in document.scores}
    given = (label for document in documents for label in members(document.label))
    labels = distinct_labels([*given, *sorted(scored)])
    if not 2 <= len(labels) <= _MAX_LABELS:
        raise UserError(
            f"data.train has {format_count(len(labels), 'label')}, but a classifier needs from 2 "
            "to "
            f"{_MAX_LABELS:,}. Check that classification.label_column names the right column or, "
            "if the labels are scores, set classification.regression=true."
        )
    return labels


def _label_indicators(document: Document, labels: list[str]) -> Bool[np.ndarray, " labels"]:
    """Return, for each of the model's labels, whether the document has it."""
    indicators = np.zeros(len(labels), bool)
    for label in members(document.label):
        indicators[class_index(label, labels, document.location)] = True
    return indicators


def _parse_class_weights(
    setting: str, labels: Sequence[str], counts: Int[np.ndarray, " labels"], text_count: int | None
) -> list[float]:
    """Return a weight for each label from the value of `classification.class_weights`.

    Args:
      setting: Either "balanced", or a list such as "spam:3,ham:1".
      labels: The model's labels.
      counts: How many training texts have each label.
      text_count: The number of training texts if each may have several labels, and otherwise None.
    """
    if setting.strip().lower() == "balanced":
        others = counts.mean() if text_count is None else np.maximum(text_count - counts, 1)
        return (others / counts).tolist()
    weights = dict.fromkeys(labels, 1.0)
    for item in setting.split(","):
        name, _, number = item.rpartition(":")
        label, weight = known_label(name.strip(), labels), number_in(number)
        if label is None or weight is None or weight < 0:
            raise UserError(
                f"classification.class_weights has {item!r}, which is not a label with a weight. "
                f"Write balanced, or weights of 0 or more as in {labels[0]}:2,{labels[1]}:0.5. The "
                f"labels are {', '.join(labels)[:300]}."
            )
        weights[label] = weight
    return list(weights.values())
