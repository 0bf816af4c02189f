"""Classifies or scores a text or a pair of texts."""

import dataclasses
from collections.abc import Iterable, Sequence

import numpy as np

from spanbert_jax.models.weights import Metadata
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import counted, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.classification import ClassificationConfig
from spanbert_jax.tasks.classification.benchmarks import BENCHMARKS, METRICS, official_names
from spanbert_jax.tasks.classification.cells import members
from spanbert_jax.tasks.classification.columns import is_header
from spanbert_jax.tasks.classification.formats import FORMATS, Texts
from spanbert_jax.tasks.classification.windows import cut_longer_first, in_windows
from spanbert_jax.tasks.finetuning.classifier import Classifying, Logits
from spanbert_jax.tasks.finetuning.examples import (
    match_answers,
    read_answer_table,
    write_answer_table,
)
from spanbert_jax.tasks.finetuning.labels import (
    as_number,
    distinct_labels,
    known_label,
    number_in,
    same_label,
)
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.template import Input
from spanbert_jax.training.job import Metrics

_MOST_LABELS = 1000
_STSB_RANGE = (0.0, 5.0)


class TextClassification(Classifying[Texts]):
    """The metadata has `labels` and, unless imported, `benchmark` and the number of `texts`."""

    formats = FORMATS

    @property
    def options(self) -> ClassificationConfig:
        return self.config.classification

    def from_text(self, texts: tuple[str, ...], location: str) -> Texts:
        return Texts(id=location, location=location, label=None, texts=texts, benchmark="custom")

    def is_header(self, line: str) -> bool:
        return super().is_header(line) or is_header(line, self.options)

    def learn(self, examples: Sequence[Texts], tokenizer: Tokenizer) -> Tokenizer:
        name = examples[0].benchmark
        if other := next((x for x in examples if x.benchmark != name), None):
            raise UserError(
                f"{other.location} is of another task than {examples[0].location}. Train on one."
            )
        labels = self._labels_of(examples)
        self.metadata.update(benchmark=name, texts=len(examples[0].texts), labels=labels)
        title = BENCHMARKS[name].title if name in BENCHMARKS else "your own task"
        log.info(f"Fine-tuning for {title}: {', '.join(labels or ['a score'])[:300]}.")
        return tokenizer

    def windows(self, examples: Sequence[Texts], tokenizer: Tokenizer) -> list[list[Input]]:
        encoded = iter(tokenizer.encode([text for example in examples for text in example.texts]))
        template, inputs, cut = self.architecture.template(tokenizer), [], 0
        for example in examples:
            if len(example.texts) != self.metadata.get("texts", len(example.texts)):
                wanted = "single texts. Leave out the second"
                if self.metadata["texts"] == 2:
                    wanted = "pairs of texts. Give a table of both, or `pairs` in Python"
                raise UserError(f"{example.location}: this model takes {wanted}.")
            parts = [next(encoded) for _ in example.texts]
            room = template.room(self.config.data.max_length, len(parts))
            if self.options.long_texts == "cut":
                cut += sum(map(len, parts)) > room
                parts = cut_longer_first(parts, room)
            inputs.append([template.frame(*window) for window in in_windows(parts, room)])
        if cut:
            log.warning(
                f"Cut {cut:,} of {counted(len(examples), 'example')} to data.max_length "
                f"({self.config.data.max_length} pieces)."
            )
        return inputs

    def target(self, example: Texts) -> float:
        ours = {official: own for own, official in self._official_names(example.benchmark).items()}
        return super().target(
            dataclasses.replace(example, label=ours.get(example.label or "", example.label))
        )

    def decide(self, example: Texts, prediction: Logits, metadata: Metadata) -> str:
        if example.benchmark == "stsb":  # GLUE's server refuses scores out of range.
            return repr(float(np.clip(prediction[0], *_STSB_RANGE)))
        answer = super().decide(example, prediction, metadata)
        return self._official_names(example.benchmark).get(answer, answer)

    def spelled(self, example: Texts, label: str) -> str:
        return label if example.benchmark in BENCHMARKS else super().spelled(example, label)

    def shown(self, example: Texts) -> dict[str, str]:
        return dict(zip(("text", "text_pair"), example.texts, strict=False))

    def main_metric(self) -> str:
        return _metric_names(self.metadata["benchmark"], self.metadata["labels"] is None)[0]

    def metrics(self, examples: Sequence[Texts], answers: list[str]) -> Metrics:
        columns = [[example.label or "" for example in examples], answers]
        if self.metadata:
            is_regression = self.metadata["labels"] is None
        else:
            is_regression = self.is_regression(examples[0].benchmark, [*columns[0], *answers])
        if is_regression:
            locations = [f"For {example.location}" for example in examples]
            gold, predicted = (np.array(list(map(as_number, x, locations))) for x in columns)
        else:
            gold, predicted = (np.array(list(map(same_label, x))) for x in columns)
        names = _metric_names(examples[0].benchmark, is_regression)
        return {name: METRICS[name](gold, predicted) for name in names}

    def write_answers(
        self, path: storage.Path, examples: Sequence[Texts], answers: list[str]
    ) -> None:
        write_answer_table(path, examples, answers)

    def read_answers(self, path: storage.Path, examples: Sequence[Texts]) -> list[str]:
        rows = read_answer_table(path)
        official = examples[0].benchmark in BENCHMARKS and BENCHMARKS[examples[0].benchmark].labels
        for line, _, answer in rows:
            if official and not known_label(answer, official):
                raise UserError(
                    f"{path}, line {line}: {answer!r} is not a label. Use {', '.join(official)}."
                )
        return match_answers(path, (row[1:] for row in rows), examples)

    def _labels_of(self, examples: Sequence[Texts]) -> list[str] | None:
        if self.is_regression(examples[0].benchmark, [x.label or "" for x in examples]):
            return None
        if benchmark := BENCHMARKS.get(examples[0].benchmark):
            return list(benchmark.labels or ())
        numbers = [number_in(example.label or "") for example in examples]
        if self.options.regression is None and _has_a_fraction(numbers):
            odd = examples[numbers.index(None)]
            log.warning(
                f"{odd.location}: {odd.label!r} is no number, so all the labels are taken as "
                "classes. If they are scores, repair that row."
            )
        labels = distinct_labels(x for example in examples for x in members(example.label or ""))
        if not 2 <= len(labels) <= _MOST_LABELS:
            raise UserError(
                f"data.train has {counted(len(labels), 'label')}, and needs from 2 to "
                f"{_MOST_LABELS:,}. Check classification.label_column, or set "
                "classification.regression=true."
            )
        return labels

    def is_regression(self, benchmark: str, values: list[str]) -> bool:
        if benchmark in BENCHMARKS:
            return BENCHMARKS[benchmark].labels is None
        if self.options.regression is not None:
            return self.options.regression
        numbers = list(map(number_in, values))
        return None not in numbers and _has_a_fraction(numbers)

    def _official_names(self, benchmark: str) -> dict[str, str]:
        labels = self.metadata["labels"]
        return (
            official_names(benchmark, labels and tuple(labels)) if benchmark in BENCHMARKS else {}
        )


def _has_a_fraction(numbers: Iterable[float | None]) -> bool:
    return any(number % 1 for number in numbers if number)


def _metric_names(benchmark: str, is_regression: bool) -> tuple[str, ...]:
    if benchmark in BENCHMARKS:
        return BENCHMARKS[benchmark].metrics
    return ("pearson", "spearman") if is_regression else ("accuracy", "macro_f1")
