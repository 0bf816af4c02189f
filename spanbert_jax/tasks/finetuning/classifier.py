"""A linear layer on the pooled [CLS], for labels or for a score. Several tasks share it."""

import abc
import collections
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, TypeVar

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Bool, Float

from spanbert_jax.data import records
from spanbert_jax.data.listing import split_half
from spanbert_jax.models.architecture import Architecture, EncoderModel
from spanbert_jax.models.dropout import DropoutKeys, dropout, fork
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.layers import cross_entropy, dense, log_softmax
from spanbert_jax.models.weights import Metadata
from spanbert_jax.runtime import storage, text_files
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile
from spanbert_jax.tasks.base import Text, paired, shaped_like
from spanbert_jax.tasks.finetuning.counting import by_class, confusion
from spanbert_jax.tasks.finetuning.examples import Example
from spanbert_jax.tasks.finetuning.files import has_distinctive_format
from spanbert_jax.tasks.finetuning.labels import as_number, known_label, number_in
from spanbert_jax.tasks.finetuning.packed import Packed
from spanbert_jax.tasks.finetuning.side_by_side import Comparison
from spanbert_jax.tasks.plain_text import files_of, in_parts, read_plain_texts, write_records
from spanbert_jax.tokenizers.backends import Tokenizer
from spanbert_jax.tokenizers.template import Input
from spanbert_jax.training.inference import Forward
from spanbert_jax.training.job import Metrics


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
    def encode(self, examples: Sequence[L], tokenizer: Tokenizer) -> list[Input]:
        """One input for each example, without targets."""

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

    def training_inputs(self, examples: Sequence[L], tokenizer: Tokenizer) -> list[Input]:
        pairs = zip(self.encode(examples, tokenizer), examples, strict=True)
        return [each._replace(targets=(self.target(example),)) for each, example in pairs]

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
    ) -> list[Classification]:
        labels = self.metadata["labels"]
        predictions = []
        for output in forward(self.encode(examples, tokenizer)):
            if labels is None:
                predictions.append(Classification(None, float(output[0, 0]), {}))
                continue
            probabilities = dict(zip(labels, np.exp(log_softmax(output[0])).tolist(), strict=True))
            best = labels[output[0].argmax()]
            predictions.append(Classification(best, probabilities[best], probabilities))
        return predictions

    def validation_loss(self, examples: Sequence[L], predictions: list[Classification]) -> float:
        targets = [self.target(example) for example in examples]
        if self.metadata["labels"] is None:
            return float(np.mean(np.square(np.subtract([x.score for x in predictions], targets))))
        chances = [
            list(x.probabilities.values())[int(t)]
            for x, t in zip(predictions, targets, strict=True)
        ]
        return float(-np.mean(np.log(np.maximum(chances, np.finfo(float).tiny))))

    def decide(self, example: L, prediction: Classification, metadata: Metadata) -> str:
        return prediction.label or repr(prediction.score)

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

    def compare(self, example: L, prediction: Classification) -> Iterator[Comparison]:
        gold, answer = example.label, self.decide(example, prediction, self.metadata)
        if prediction.label is None:
            yield Comparison(
                self.shown(example), gold and number_in(gold), float(answer), None, None
            )
            return
        correct = None if gold is None else self.spelled(example, gold) == answer
        yield Comparison(self.shown(example), gold, answer, prediction.score, correct)

    def plain_examples(self, source: str) -> list[L] | None:
        if not self._is_plain(source):
            return None
        texts = read_plain_texts(source, self.config.data, by_line=True)
        return [self.from_text((text,), location) for location, text in texts]

    def classify(self, texts: Text, pairs: Text | None = None) -> Any:
        """Gives the label or the score of a text, or of a pair of texts.

        Args:
          texts: A string or a list. Entities are marked as in `<e1>Ann</e1> runs <e2>Acme</e2>`.
          pairs: The second text of each pair, or one for all.

        Returns:
          A `Classification` for a string, and a list of them for a list.
        """
        examples = [self.from_text(x, f"Text {n}") for n, x in enumerate(paired(texts, pairs))]
        return shaped_like(texts, self.predictions_for(examples))

    def predict_files(self, source: str, output: storage.Path, flags: dict[str, Any]) -> None:
        if not self._is_plain(source):
            super().predict_files(source, output, flags)
            return
        texts = functools.partial(read_plain_texts, source, self.config.data, by_line=True)
        # A first pass finds a bad line before the costly work.
        count = sum(1 for location, text in texts() if self.from_text((text,), location))

        def classified(part: list[tuple[str, str]]) -> Iterator[dict[str, Any]]:
            results = self.predictions_for([self.from_text((x,), location) for location, x in part])
            return ({"text": x, **vars(y)} for (_, x), y in zip(part, results, strict=True))

        write_records(output, in_parts(classified, texts(), count), count)

    def exported_config(self) -> dict[str, Any]:
        labels = self.metadata["labels"] or ["score"]
        return {
            "id2label": dict(enumerate(labels)),
            "label2id": {label: index for index, label in enumerate(labels)},
            "problem_type": "single_label_classification" if labels[1:] else "regression",
        }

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
