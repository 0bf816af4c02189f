"""From labelled texts to inputs and targets."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Bool, Int

from spanbert_jax.config.formats import LabelOptions
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.labels.cells import LabelScheme, LabelSet, members
from spanbert_jax.formats.labels.glue import BENCHMARKS, official_names
from spanbert_jax.formats.labels.spelling import (
    as_number,
    distinct_labels,
    known_label,
    number_in,
)
from spanbert_jax.runtime.console import counted, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.finetuning.parts import Context, Features
from spanbert_jax.tokenizers.base import Ids, Tokenizer

_MOST_LABELS = 1000


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassifierState(LabelScheme):
    class_weights: list[float] | None = None
    threshold: float = 0.5


def learn(
    documents: Documents, context: Context[ClassifierState], tokenizer: Tokenizer
) -> tuple[ClassifierState, Tokenizer]:
    first, options = documents[0], context.config.classification
    if other := next((x for x in documents if x.benchmark != first.benchmark), None):
        raise UserError(f"{other.location} is of another task than {first.location}. Train on one.")
    benchmark, has_sets = BENCHMARKS.get(first.benchmark), are_sets(documents, options)
    if benchmark:
        labels = list(benchmark.labels) if benchmark.labels else None
    elif not has_sets and is_regression([x.label for x in documents], options):
        labels = None
    else:
        labels = _classes(documents, options)
    state = ClassifierState(
        labels=labels, multi_label=has_sets, texts=len(first.texts), benchmark=first.benchmark
    )
    title = benchmark.title if benchmark else "your own task"
    log.info(f"Fine-tuning for {title}: {', '.join(labels or ['a score'])[:300]}.")
    if has_sets:
        log.info("A text may have any number of them.")
    if options.class_weights:
        if not labels:
            raise UserError("The labels are scores. Unset classification.class_weights.")
        counts = np.sum([_switches(document, labels) for document in documents], axis=0)
        weights = _class_weights(
            options.class_weights, labels, counts, len(documents) if has_sets else None
        )
        state = dataclasses.replace(state, class_weights=weights)
    return state, tokenizer


def encode(
    documents: Documents,
    context: Context[ClassifierState],
    tokenizer: Tokenizer,
    with_targets: bool,
) -> list[Features]:
    config, state, template = context.config, context.state, context.template(tokenizer)
    cuts = config.task == "glue" or config.classification.long_texts == "cut"
    encoded = iter(tokenizer.encode([text for document in documents for text in document.texts]))
    features, cut = [], 0
    for document in documents:
        if state.texts not in (None, len(document.texts)):
            wanted = "single texts. Leave out the second"
            if state.texts == 2:
                wanted = "pairs of texts. Give a table of both, or `pairs` in Python"
            raise UserError(f"{document.location}: this model takes {wanted}.")
        texts = [next(encoded) for _ in document.texts]
        room = template.room(config.data.max_length, len(texts))
        if cuts:
            cut += sum(map(len, texts)) > room
            texts = _cut_longer_first(texts, room)
        targets = _targets(document, state) if with_targets else ()
        inputs = [template.frame(*window) for window in in_windows(texts, room)]
        features.append(Features([each._replace(targets=targets) for each in inputs]))
    if cut:
        context.warn(
            f"Cut {cut:,} of {counted(len(documents), 'example')} to data.max_length "
            f"({config.data.max_length} pieces)."
        )
    return features


def in_windows(texts: list[Ids], room: int) -> list[list[Ids]]:
    """Windows of equal size that hold every piece. Each has the whole of a short partner."""
    sizes = list(map(len, texts))
    if sum(sizes) <= room:
        return [texts]
    whole = [len(texts) > 1 and size <= room // 2 for size in sizes]
    kept = sum(size for size, is_whole in zip(sizes, whole, strict=True) if is_whole)
    # Where both texts are divided, the share of each may be rounded up.
    left = max(room - kept - (whole.count(False) - 1), 1)
    count = -(-(sum(sizes) - kept) // left)
    parts = (
        [text] * count if is_whole else np.array_split(text, count)
        for text, is_whole in zip(texts, whole, strict=True)
    )
    return list(map(list, zip(*parts, strict=True)))


def _cut_longer_first(texts: list[Ids], room: int) -> list[Ids]:
    if len(texts) == 1:
        return [texts[0][:room]]
    first, second = texts
    first = first[: max(room - len(second), (room + 1) // 2)]
    return [first, second[: room - len(first)]]


def class_of(label: str, labels: Sequence[str], location: str) -> int:
    if (known := known_label(label, labels)) is None:
        raise UserError(
            f"{location}: the label {label!r} was not seen in training, which had "
            f"{', '.join(labels)}. Correct it, or add examples of it to data.train."
        )
    return labels.index(known)


def are_sets(documents: Documents, options: LabelOptions) -> bool:
    return bool(options.multi_label) or any(isinstance(x.label, LabelSet) for x in documents)


def is_regression(labels: list[str], options: LabelOptions) -> bool:
    if options.regression is not None:
        return options.regression
    numbers = list(map(number_in, labels))
    return None not in numbers and _has_a_fraction(numbers)


def _has_a_fraction(numbers: Iterable[float | None]) -> bool:
    return any(number % 1 for number in numbers if number)


def _classes(documents: Documents, options: LabelOptions) -> list[str]:
    numbers = [number_in(document.label) for document in documents]
    if options.regression is None and None in numbers and _has_a_fraction(numbers):
        odd = documents[numbers.index(None)]
        log.warning(
            f"{odd.location}: {odd.label!r} is no number, so all the labels are taken as classes. "
            "If they are scores, repair that row."
        )
    labels = distinct_labels(x for document in documents for x in members(document.label))
    if not 2 <= len(labels) <= _MOST_LABELS:
        raise UserError(
            f"data.train has {counted(len(labels), 'label')}, and needs from 2 to "
            f"{_MOST_LABELS:,}. Check classification.label_column, or set "
            "classification.regression=true."
        )
    return labels


def _targets(document: Document, state: ClassifierState) -> tuple[float, ...]:
    ours = {y: x for x, y in official_names(document.benchmark, state.labels).items()}
    if state.labels is None:
        return (as_number(document.label, document.location),)
    if state.multi_label:
        return tuple(_switches(document, state.labels).tolist())
    return (class_of(ours.get(document.label, document.label), state.labels, document.location),)


def _switches(document: Document, labels: list[str]) -> Bool[np.ndarray, " labels"]:
    switches = np.zeros(len(labels), bool)
    switches[[class_of(x, labels, document.location) for x in members(document.label)]] = True
    return switches


def _class_weights(
    setting: str, labels: Sequence[str], counts: Int[np.ndarray, " labels"], texts: int | None
) -> list[float]:
    """`texts` is their number, where each may have several labels."""
    if setting.strip().lower() == "balanced":
        others = counts.mean() if texts is None else np.maximum(texts - counts, 1)
        return (others / counts).tolist()
    weights = dict.fromkeys(labels, 1.0)
    for item in setting.split(","):
        name, _, number = item.rpartition(":")
        label, weight = known_label(name.strip(), labels), number_in(number)
        if label is None or weight is None or weight < 0:
            raise UserError(
                f"classification.class_weights has {item!r}. Write balanced, or weights of 0 or "
                f"more as in {labels[0]}:2,{labels[1]}:0.5. The labels are "
                f"{', '.join(labels)[:300]}."
            )
        weights[label] = weight
    return list(weights.values())
