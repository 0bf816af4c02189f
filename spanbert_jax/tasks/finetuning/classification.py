"""A linear layer on the pooled [CLS], for labels or for a score. GLUE and relations share it."""

import abc
import dataclasses
import unicodedata
from collections.abc import Sequence
from typing import Any, TypeVar

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float

from spanbert_jax.config import ModelConfig
from spanbert_jax.data.sequences import Input
from spanbert_jax.data.tokenizer import Tokenizer
from spanbert_jax.errors import UserError
from spanbert_jax.model.blueprint import Weights
from spanbert_jax.model.dropout import DropoutKeys, dropout, fork
from spanbert_jax.model.execution import Execution
from spanbert_jax.model.layers import cross_entropy, dense
from spanbert_jax.model.token_model import TokenModel
from spanbert_jax.tasks.finetuning.packed import Packed
from spanbert_jax.tasks.finetuning.task import Example, log_softmax
from spanbert_jax.training.inference import Forward
from spanbert_jax.training.job import Head


@dataclasses.dataclass(frozen=True)
class Classification:
    """The likeliest label and its probability. For a regression: no label, and the value."""

    label: str | None
    score: float
    probabilities: dict[str, float]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Labelled(Example):
    label: str | None

    @property
    def gold(self) -> str | None:
        return self.label


L = TypeVar("L", bound=Labelled)


class ClassifierModel(TokenModel):
    def __init__(
        self,
        config: ModelConfig,
        vocab_size: int,
        outputs: int,
        execution: Execution,
        rngs: nnx.Rngs,
    ) -> None:
        super().__init__(config, vocab_size, execution, rngs)
        self.pooler = dense(config.hidden_size, config.hidden_size, execution, rngs)
        self.classifier = dense(config.hidden_size, outputs, Execution(), rngs)

    def __call__(
        self, rows: dict[str, Any], dropout_keys: DropoutKeys = None
    ) -> Float[Array, "batch length outputs"]:
        """Any token of a packed row may be a [CLS]; scoring all costs a twelfth of one layer."""
        pooled = jnp.tanh(self.pooler(super().__call__(rows, fork(dropout_keys, 0))))
        return self.classifier(dropout(pooled, self.encoder.config.dropout, fork(dropout_keys, 1)))


class Classifying(Packed[L]):
    """`head["labels"]` lists the labels, or is None for a regression."""

    @abc.abstractmethod
    def encode(self, examples: Sequence[L], tokenizer: Tokenizer) -> list[Input]:
        """One input for each example, without targets."""

    def check(self, examples: Sequence[L]) -> None:
        for example in examples:
            self.target(example)

    def target(self, example: L) -> float:
        labels, label = self.head["labels"], example.label
        assert label is not None
        if labels is None:
            return as_number(label, example.place)
        if (known := known_label(label, labels)) is None:
            raise UserError(
                f"{example.place}: the label {label!r} was not seen in training, which had "
                f"{', '.join(labels)}. Correct it, or add examples of it to data.train."
            )
        return labels.index(known)

    def training_inputs(self, examples: Sequence[L], tokenizer: Tokenizer) -> list[Input]:
        pairs = zip(self.encode(examples, tokenizer), examples, strict=True)
        return [each._replace(targets=(self.target(example),)) for each, example in pairs]

    def build_model(self, vocab_size: int, execution: Execution, rngs: nnx.Rngs) -> ClassifierModel:
        outputs = len(self.head["labels"]) if self.head["labels"] else 1
        return ClassifierModel(self.config.model, vocab_size, outputs, execution, rngs)

    def losses(
        self, outputs: Float[Array, "batch length outputs"], rows: dict[str, Array]
    ) -> Float[Array, "batch length"]:
        targets = rows["targets"][..., 0]
        if self.head["labels"] is None:
            return jnp.square(outputs[..., 0] - targets)
        return cross_entropy(outputs, targets.astype(jnp.int32))

    def new_weights(self) -> Weights:
        # Pre-training without NSP has no pooler. The identity passes [CLS] on unscrambled.
        return {"pooler.kernel": np.eye(self.config.model.hidden_size, dtype=np.float32)}

    def predict(
        self, forward: Forward, tokenizer: Tokenizer, examples: Sequence[L]
    ) -> list[Classification]:
        labels = self.head["labels"]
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
        if self.head["labels"] is None:
            return float(np.mean(np.square(np.subtract([x.score for x in predictions], targets))))
        chances = [
            list(x.probabilities.values())[int(t)]
            for x, t in zip(predictions, targets, strict=True)
        ]
        return float(-np.mean(np.log(np.maximum(chances, np.finfo(float).tiny))))

    def decide(self, example: L, prediction: Classification, head: Head) -> str:
        return prediction.label or repr(prediction.score)


def known_label(label: str, labels: Sequence[str]) -> str | None:
    """Allows for letter case, and for a spreadsheet's "1.0"."""
    if label in labels:
        return label
    return next((known for known in labels if same_label(known) == same_label(label)), None)


def same_label(label: str) -> str:
    plain = unicodedata.normalize("NFKC", label).strip().casefold()
    return plain.removesuffix(".0") if plain[:-2].lstrip("-").isdecimal() else plain


def number_in(text: str) -> float | None:
    try:
        # "1,234" could be a decimal comma or a thousands mark, unless it cannot be the latter.
        whole, comma, rest = text.partition(",")
        number = float(f"{whole}.{rest}" if comma and (len(rest) != 3 or whole == "0") else text)
    except ValueError:
        return None
    return number if np.isfinite(number) else None


def as_number(text: str, place: str) -> float:
    if (number := number_in(text)) is None:
        raise UserError(f"{place}: {text!r} is not a plain number. Write a score such as 3.25.")
    return number
