"""Classifies texts by a user's own labels, of which each text has one or any number."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from scipy.special import expit

from spanbert_jax.config.keys import Settings
from spanbert_jax.models.weights import Metadata, Weights
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.classification import ClassificationConfig, GlueConfig
from spanbert_jax.tasks.classification.cells import LabelSet, members
from spanbert_jax.tasks.classification.formats import Texts
from spanbert_jax.tasks.classification.label_sets import class_weights, set_metrics, set_table
from spanbert_jax.tasks.classification.texts import TextClassification
from spanbert_jax.tasks.finetuning.classifier import Classification
from spanbert_jax.tasks.finetuning.files import DataFile
from spanbert_jax.tasks.finetuning.labels import labels_in
from spanbert_jax.tasks.finetuning.side_by_side import Comparison
from spanbert_jax.tokenizers.backends import Tokenizer
from spanbert_jax.tokenizers.template import Input
from spanbert_jax.training.inference import Forward
from spanbert_jax.training.job import Metrics

_MULTI_LABEL = "multi_label_classification"  # As transformers calls it.


@dataclasses.dataclass(frozen=True)
class SeveralLabels(Classification):
    """`labels` are all those that pass the threshold, the likeliest first."""

    labels: list[str]


class OwnLabels(TextClassification):
    """The metadata also says whether it is `multi_label`, and has any `class_weights`."""

    @property
    def columns(self) -> ClassificationConfig:
        return self.config.classification

    @classmethod
    def variants(cls) -> dict[str, Settings]:
        return {}

    @classmethod
    def imported(cls, theirs: dict[str, Any], weights: Weights, origin: str) -> Metadata | None:
        if theirs.get("problem_type") != _MULTI_LABEL:
            return None
        names, count = theirs.get("id2label", {}), len(weights["classifier.bias"])
        labels = [names.get(str(index), f"LABEL_{index}") for index in range(count)]
        return {"labels": labels, "multi_label": True}

    def exported_config(self) -> dict[str, Any]:
        return super().exported_config() | (
            {"problem_type": _MULTI_LABEL} if self._has_sets else {}
        )

    def parse(self, file: DataFile) -> Iterator[Texts]:
        for name, value in vars(self.config.glue).items():
            if value != getattr(GlueConfig, name) and name != "name":
                raise UserError(f"glue.{name} is for finetune/glue. Set classification.{name}.")
        yield from super().parse(file)

    def learn(self, examples: Sequence[Texts], tokenizer: Tokenizer) -> Tokenizer:
        self.metadata["multi_label"] = self._are_sets(examples)
        super().learn(examples, tokenizer)
        if self._has_sets:
            log.info("A text may have any number of them.")
        if setting := self.columns.class_weights:
            if not (labels := self.metadata["labels"]):
                raise UserError("The labels are scores. Unset classification.class_weights.")
            counts = np.sum([self._switches(example) for example in examples], axis=0)
            total = len(examples) if self._has_sets else None
            self.metadata["class_weights"] = class_weights(setting, labels, counts, total)
        return tokenizer

    def is_regression(self, benchmark: str, values: list[str]) -> bool:
        return not self._has_sets and super().is_regression(benchmark, values)

    def check(self, examples: Sequence[Texts]) -> None:
        super().check([x for example in examples for x in _for_each_label(example)])

    def training_inputs(self, examples: Sequence[Texts], tokenizer: Tokenizer) -> list[Input]:
        if not self._has_sets:
            return super().training_inputs(examples, tokenizer)
        pairs = zip(self.encode(examples, tokenizer), examples, strict=True)
        return [each._replace(targets=tuple(self._switches(x).tolist())) for each, x in pairs]

    def losses(
        self, outputs: Float[Array, "batch length outputs"], rows: dict[str, Array]
    ) -> tuple[Float[Array, "batch length"], Bool[Array, "batch length"]]:
        """With sets, a label's weight is that of the texts that have it, against the others."""
        weights = jnp.array(self.metadata.get("class_weights") or [1.0] * outputs.shape[-1])
        if self._has_sets:
            present, absent = -jax.nn.log_sigmoid(outputs), -jax.nn.log_sigmoid(-outputs)
            each = jnp.where(rows["targets"] > 0, weights * present, absent)
            return each.mean(axis=-1), rows["is_first"]
        losses, counted = super().losses(outputs, rows)
        if "class_weights" in self.metadata:
            losses *= weights[rows["targets"][..., 0].astype(jnp.int32)]
        return losses, counted

    def predictions(
        self, forward: Forward, tokenizer: Tokenizer, examples: Sequence[Texts]
    ) -> list[Classification]:
        if not self._has_sets:
            return super().predictions(forward, tokenizer, examples)
        predictions: list[Classification] = []
        for output in forward(self.encode(examples, tokenizer)):
            own = expit(output[0].astype(float)).tolist()
            chances = dict(zip(self.metadata["labels"], own, strict=True))
            ranked = sorted(chances, key=chances.__getitem__, reverse=True)
            chosen = [label for label in ranked if chances[label] > self.columns.threshold]
            predictions.append(SeveralLabels(ranked[0], chances[ranked[0]], chances, chosen))
        return predictions

    def validation_loss(self, examples: Sequence[Texts], predictions: list[Any]) -> float:
        if not self._has_sets:
            return super().validation_loss(examples, predictions)
        chances = np.array([list(x.probabilities.values()) for x in predictions])
        of_gold = np.where(list(map(self._switches, examples)), chances, 1 - chances)
        return float(-np.log(np.maximum(of_gold, np.finfo(float).eps)).mean())

    def decide(self, example: Texts, prediction: Classification, metadata: Metadata) -> str:
        if isinstance(prediction, SeveralLabels):
            return LabelSet.of(prediction.labels)
        return super().decide(example, prediction, metadata)

    def main_metric(self) -> str:
        return "macro_f1" if self.metadata["labels"] else super().main_metric()

    def metrics(self, examples: Sequence[Texts], answers: list[str]) -> Metrics:
        # Without a model, as in `score`, the two files must tell.
        are_lists = not self.metadata and all(labels_in(x) != [x] for x in answers)
        if not (self._has_sets or are_lists or (not self.metadata and self._are_sets(examples))):
            return super().metrics(examples, answers)
        return set_metrics([members(x.label or "") for x in examples], map(labels_in, answers))

    def breakdown(self, examples: Sequence[Texts], answers: list[str]) -> Metrics:
        if not self._has_sets:
            return super().breakdown(examples, answers)
        return {"by_class": set_table(map(self._gold, examples), map(members, answers))}

    def compare(self, example: Texts, prediction: Classification) -> Iterator[Comparison]:
        """A set's probability is that of its least certain label, in it or not."""
        if not isinstance(prediction, SeveralLabels):
            yield from super().compare(example, prediction)
            return
        gold, given = self._gold(example) if example.label else None, sorted(prediction.labels)
        chance = min(x if y in given else 1 - x for y, x in prediction.probabilities.items())
        correct = None if gold is None else gold == given
        yield Comparison(self.shown(example), gold, given, chance, correct)

    def separator_in(self, path: storage.Path) -> str:
        return "," if path.suffix.lower() == ".csv" else "\t"

    @property
    def _has_sets(self) -> bool:
        return self.metadata.get("multi_label", False)

    def _are_sets(self, examples: Sequence[Texts]) -> bool:
        return self.columns.multi_label or any(isinstance(x.label, LabelSet) for x in examples)

    def _gold(self, example: Texts) -> list[str]:
        return sorted({self.spelled(example, label) for label in members(example.label or "")})

    def _switches(self, example: Texts) -> Bool[np.ndarray, " labels"]:
        switches = np.zeros(len(self.metadata["labels"]), bool)
        switches[[int(self.target(x)) for x in _for_each_label(example)]] = True
        return switches


def _for_each_label(example: Texts) -> list[Texts]:
    return [dataclasses.replace(example, label=x) for x in members(example.label or "")]
