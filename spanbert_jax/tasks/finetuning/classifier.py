"""A linear layer on the pooled [CLS], for labels or for a score. Several tasks share it."""

import abc
import collections
import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, TypeVar

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import Mesh
from jaxtyping import Array, Bool, Float

from spanbert_jax.config import keys
from spanbert_jax.data import records
from spanbert_jax.data.listing import split_half
from spanbert_jax.models.architecture import Architecture, EncoderModel
from spanbert_jax.models.dropout import DropoutKeys, dropout, fork
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.layers import cross_entropy, dense, log_softmax
from spanbert_jax.models.weights import Metadata
from spanbert_jax.runtime import storage, text_files
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile
from spanbert_jax.tasks.base import Text, paired, shaped_like
from spanbert_jax.tasks.finetuning.counting import by_class, confusion
from spanbert_jax.tasks.finetuning.examples import Example
from spanbert_jax.tasks.finetuning.files import has_distinctive_format
from spanbert_jax.tasks.finetuning.labels import as_number, known_label, number_in
from spanbert_jax.tasks.finetuning.packed import Packed
from spanbert_jax.tasks.finetuning.side_by_side import Comparison
from spanbert_jax.tasks.plain_text import files_of, in_parts, read_plain_texts, write_predictions
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.template import Input
from spanbert_jax.training.inference import Forward, PackedInference
from spanbert_jax.training.job import Metrics

Logits = Float[np.ndarray, " outputs"]

_SURVEYED_EXAMPLES, _SHARE_THAT_FITS, _LENGTH_STEP = 10_000, 0.99, 128


@dataclasses.dataclass(frozen=True)
class Classification:
    """The likeliest label and its probability. For a regression: no label, and the value."""

    label: str | None
    score: float
    probabilities: dict[str, float]


@dataclasses.dataclass(frozen=True, kw_only=True, slots=True)
class Labelled(Example):
    label: str | None

    @property
    def gold(self) -> str | None:
        return self.label


L = TypeVar("L", bound=Labelled)


class ClassifierModel(EncoderModel):
    def __init__(
        self,
        architecture: Architecture,
        vocab_size: int,
        outputs: int,
        execution: Execution,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(architecture, vocab_size, execution, rngs)
        self.pooler = architecture.pooler("SequenceClassification", execution, rngs)
        self.classifier = dense(architecture.config.hidden_size, outputs, Execution(), rngs)

    def __call__(
        self, rows: dict[str, Any], dropout_keys: DropoutKeys = None
    ) -> Float[Array, "batch length outputs"]:
        """Any token of a packed row may be a [CLS]; scoring all costs a twelfth of one layer."""
        pooled = self.pooler(super().__call__(rows, fork(dropout_keys, 0)), rows["segment_ids"])
        return self.classifier(dropout(pooled, self.encoder.config.dropout, fork(dropout_keys, 1)))


class Classifying(Packed[L]):
    """The metadata's `labels` lists the labels, or is None for a regression."""

    methods, skips_unlabelled = ("classify",), True
    transformers_head, output_module = "SequenceClassification", "classifier"
    rows_named_by: ClassVar = {"classifier": "labels"}

    @abc.abstractmethod
    def from_text(self, texts: tuple[str, ...], location: str) -> L:
        """An unlabelled example."""

    def is_header(self, line: str) -> bool:
        """Whether a file that starts with this line is a table, as opposed to plain text."""
        return "\t" in line

    @abc.abstractmethod
    def windows(self, examples: Sequence[L], tokenizer: Tokenizer) -> list[list[Input]]:
        """The inputs of each example, without targets. Only a long one has several."""

    def check(self, examples: Sequence[L]) -> None:
        for example in examples:
            self.target(example)

    def target(self, example: L) -> float:
        labels, label = self.metadata["labels"], example.label
        assert label is not None
        if labels is None:
            return as_number(label, example.location)
        if (known := known_label(label, labels)) is None:
            raise UserError(
                f"{example.location}: the label {label!r} was not seen in training, which had "
                f"{', '.join(labels)}. Correct it, or add examples of it to data.train."
            )
        return labels.index(known)

    def targets(self, example: L) -> tuple[float, ...]:
        return (self.target(example),)

    def training_inputs(self, examples: Sequence[L], tokenizer: Tokenizer) -> list[Input]:
        if "data.max_length" in self.unset and examples:
            self._choose_length(examples, tokenizer)
        pairs = zip(self.windows(examples, tokenizer), map(self.targets, examples), strict=True)
        return [each._replace(targets=targets) for inputs, targets in pairs for each in inputs]

    def inference(self, vocab_size: int, mesh: Mesh) -> PackedInference:
        build = functools.partial(self.build_model, vocab_size)
        return PackedInference(build, self.config.data.max_length, mesh, first_tokens=1)

    def build_model(self, vocab_size: int, execution: Execution, rngs: nnx.Rngs) -> ClassifierModel:
        outputs = len(self.metadata["labels"]) if self.metadata["labels"] else 1
        return ClassifierModel(self.architecture, vocab_size, outputs, execution, rngs)

    def losses(
        self, outputs: Float[Array, "batch length outputs"], rows: dict[str, Array]
    ) -> tuple[Float[Array, "batch length"], Bool[Array, "batch length"]]:
        targets = rows["targets"][..., 0]
        if self.metadata["labels"] is None:
            return jnp.square(outputs[..., 0] - targets), rows["is_first"]
        return cross_entropy(outputs, targets.astype(jnp.int32)), rows["is_first"]

    def predictions(
        self, forward: Forward, tokenizer: Tokenizer, examples: Sequence[L]
    ) -> list[Logits]:
        def predicted(part: list[L]) -> list[Logits]:
            windows = self.windows(part, tokenizer)
            outputs = iter(forward([each for inputs in windows for each in inputs]))
            return [self.combined(np.concatenate([next(outputs) for _ in x])) for x in windows]

        return list(in_parts(predicted, examples, len(examples)))

    def combined(self, logits: Float[np.ndarray, "windows outputs"]) -> Logits:
        return logits.mean(axis=0)

    def result(self, logits: Logits) -> Classification:
        if (labels := self.metadata["labels"]) is None:
            return Classification(None, float(logits[0]), {})
        probabilities = dict(zip(labels, np.exp(log_softmax(logits)).tolist(), strict=True))
        best = labels[logits.argmax()]
        return Classification(best, probabilities[best], probabilities)

    def results_for(self, examples: Sequence[L]) -> list[Classification]:
        return list(map(self.result, self.predictions_for(examples)))

    def loss_of(self, example: L, logits: Logits) -> float:
        if self.metadata["labels"] is None:
            return (float(logits[0]) - self.target(example)) ** 2
        return -float(log_softmax(logits)[int(self.target(example))])

    def validation_loss(self, examples: Sequence[L], predictions: list[Logits]) -> float:
        return float(np.mean(list(map(self.loss_of, examples, predictions))))

    def decide(self, example: L, prediction: Logits, metadata: Metadata) -> str:
        labels = self.metadata["labels"]
        return labels[prediction.argmax()] if labels else repr(float(prediction[0]))

    def check_answers(self, path: storage.Path, examples: Sequence[L], answers: list[str]) -> None:
        gold = {example.label or "" for example in examples}
        if all(x.isdecimal() for x in answers) and all(number_in(x) is None for x in gold):
            raise UserError(
                f"{path} has only numbers, but the gold labels are names, such as {min(gold)!r}. "
                "Write each prediction as its label's name."
            )

    def trivial_answers(self, examples: Sequence[L]) -> dict[str, list[str | None]]:
        """Two labels, since an F1 may count only the rarer one."""
        commonest = collections.Counter(example.label for example in examples).most_common(2)
        return {f"always answering {x!r}": [x] * len(examples) for x, _ in commonest}

    def breakdown(self, examples: Sequence[L], answers: list[str]) -> Metrics:
        if not self.metadata["labels"]:
            return {}
        gold = [self.spelled(example, example.label or "") for example in examples]
        correct = [a for a, b in zip(gold, answers, strict=True) if a == b]
        return {"by_class": by_class(correct, answers, gold), "confusion": confusion(gold, answers)}

    def spelled(self, example: L, label: str) -> str:
        """As `decide` would have it."""
        return known_label(label, self.metadata["labels"]) or label

    @abc.abstractmethod
    def shown(self, example: L) -> dict[str, str]:
        """The input, for a reader."""

    def compare(self, example: L, prediction: Logits) -> Iterator[Comparison]:
        gold, answer = example.label, self.decide(example, prediction, self.metadata)
        if (result := self.result(prediction)).label is None:
            yield Comparison(
                self.shown(example), gold and number_in(gold), float(answer), None, None
            )
            return
        correct = None if gold is None else self.spelled(example, gold) == answer
        yield Comparison(self.shown(example), gold, answer, result.score, correct)

    def plain_examples(self, source: str) -> list[L] | None:
        if not self._is_plain(source):
            return None
        texts = read_plain_texts(source, self.config.data, by_line=True)
        return [self.from_text((text,), location) for location, text in texts]

    def classify(self, texts: Text, pairs: Text | None = None) -> Any:
        examples = [self.from_text(x, f"Text {n}") for n, x in enumerate(paired(texts, pairs))]
        return shaped_like(texts, self.results_for(examples), pairs)

    def predict_files(self, source: str, output: storage.Path, flags: dict[str, Any]) -> None:
        if not self._is_plain(source):
            super().predict_files(source, output, flags)
            return
        texts = functools.partial(read_plain_texts, source, self.config.data, by_line=True)
        # A first pass finds a bad line before the costly work.
        count = sum(1 for location, text in texts() if self.from_text((text,), location))

        def classified(part: list[tuple[str, str]]) -> Iterator[dict[str, Any]]:
            results = self.results_for([self.from_text((x,), location) for location, x in part])
            return ({"text": x, **vars(y)} for (_, x), y in zip(part, results, strict=True))

        write_predictions(output, in_parts(classified, texts(), count), count)

    def exported_config(self) -> dict[str, Any]:
        labels = self.metadata["labels"] or ["score"]
        return {
            "id2label": dict(enumerate(labels)),
            "label2id": {label: index for index, label in enumerate(labels)},
            "problem_type": "single_label_classification" if labels[1:] else "regression",
        }

    def _choose_length(self, examples: Sequence[L], tokenizer: Tokenizer) -> None:
        """Room for nearly all the examples, as far as the model allows."""
        self.config = keys.changed(self.config, {"data.max_length": self.longest_input})
        sample = examples[:: -(-len(examples) // _SURVEYED_EXAMPLES)]
        sizes = [sum(len(x.ids) for x in inputs) for inputs in self.windows(sample, tokenizer)]
        steps = math.ceil(np.quantile(sizes, _SHARE_THAT_FITS, method="higher") / _LENGTH_STEP)
        length = min(steps * _LENGTH_STEP, self.longest_input)
        self.config = keys.changed(self.config, {"data.max_length": length})
        log.info(f"data.max_length: {length} pieces, from the lengths of the texts.")

    def _is_plain(self, source: str) -> bool:
        files = files_of(source, self.config.data)
        return bool(files) and not split_half(source)[1] and all(map(self._holds_lines, files))

    def _holds_lines(self, path: InputFile) -> bool:
        if path.format:
            return path.format == "text"
        if text_files.plain_suffix(path) not in ("", ".txt") or records.container_of(path):
            return False
        first = text_files.read_beginning(path).strip().partition("\n")[0]
        return bool(first) and not (
            self.is_header(first) or has_distinctive_format(path, self.formats)
        )
