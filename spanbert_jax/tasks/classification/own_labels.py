"""Classifies texts by a user's own labels, of which each text has one or any number."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from scipy.special import expit

from spanbert_jax.models.weights import EMBEDDINGS, Metadata, Weights
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.classification.cells import LabelSet, members
from spanbert_jax.tasks.classification.formats import Texts, read_texts
from spanbert_jax.tasks.classification.label_sets import class_weights, set_metrics, set_table
from spanbert_jax.tasks.classification.texts import TextClassification
from spanbert_jax.tasks.finetuning.classifier import Classification, Logits
from spanbert_jax.tasks.finetuning.files import DataFile
from spanbert_jax.tasks.finetuning.labels import labels_in
from spanbert_jax.tasks.finetuning.side_by_side import Comparison
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.training.job import Metrics

_MULTI_LABEL = "multi_label_classification"  # As transformers calls it.
_AUTHORS_TACRED = (28_996, 42)  # Its pieces and labels.


@dataclasses.dataclass(frozen=True)
class SeveralLabels(Classification):
    """`labels` are all those that pass the threshold, the likeliest first."""

    labels: list[str]


class OwnLabels(TextClassification):
    """The metadata also says whether it is `multi_label`, and has any `class_weights`."""

    @classmethod
    def imported(cls, theirs: dict[str, Any], weights: Weights, origin: str) -> Metadata | None:
        count, names = len(weights["classifier.bias"]), theirs.get("id2label", {})
        is_undescribed = not {"architectures", "id2label"} & theirs.keys()
        if is_undescribed and (len(weights[EMBEDDINGS]), count) == _AUTHORS_TACRED:
            log.warning(
                f"{origin} looks like the SpanBERT authors' TACRED model. It records neither the "
                "order of its labels nor the ids of its entity placeholders, so only its encoder "
                "is used. Fine-tune that with finetune/relation."
            )
            return None
        problem = theirs.get("problem_type")
        if problem == "regression" and count > 1:
            log.warning(
                f"{origin} gives {count} scores, as no task does. Only its encoder is used."
            )
            return None
        labels = [names.get(str(index), f"LABEL_{index}") for index in range(count)]
        has_sets = problem == _MULTI_LABEL
        return {"labels": labels if count > 1 or has_sets else None, "multi_label": has_sets}

    def exported_config(self) -> dict[str, Any]:
        return super().exported_config() | (
            {"problem_type": _MULTI_LABEL} if self._has_sets else {}
        )

    def parse(self, file: DataFile) -> Iterator[Texts]:
        return read_texts(file, self.options, self.metadata)

    def learn(self, examples: Sequence[Texts], tokenizer: Tokenizer) -> Tokenizer:
        self.metadata["multi_label"] = self._are_sets(examples)
        super().learn(examples, tokenizer)
        if self._has_sets:
            log.info("A text may have any number of them.")
        if setting := self.options.class_weights:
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

    def targets(self, example: Texts) -> tuple[float, ...]:
        return (
            tuple(self._switches(example).tolist()) if self._has_sets else super().targets(example)
        )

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

    def combined(self, logits: Float[np.ndarray, "windows outputs"]) -> Logits:
        """A text has each label that any of its windows has."""
        return logits.max(axis=0) if self._has_sets else super().combined(logits)

    def result(self, logits: Logits) -> Classification:
        if not self._has_sets:
            return super().result(logits)
        own = expit(logits.astype(float)).tolist()
        chances = dict(zip(self.metadata["labels"], own, strict=True))
        ranked = sorted(chances, key=chances.__getitem__, reverse=True)
        chosen = [label for label in ranked if chances[label] > self.options.threshold]
        return SeveralLabels(ranked[0], chances[ranked[0]], chances, chosen)

    def loss_of(self, example: Texts, logits: Logits) -> float:
        if not self._has_sets:
            return super().loss_of(example, logits)
        return float(np.logaddexp(0, np.where(self._switches(example), -logits, logits)).mean())

    def decide(self, example: Texts, prediction: Logits, metadata: Metadata) -> str:
        if isinstance(result := self.result(prediction), SeveralLabels):
            return LabelSet.of(result.labels)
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

    def compare(self, example: Texts, prediction: Logits) -> Iterator[Comparison]:
        """A set's probability is that of its least certain label, in it or not."""
        if not isinstance(result := self.result(prediction), SeveralLabels):
            yield from super().compare(example, prediction)
            return
        gold, given = self._gold(example) if example.label else None, sorted(result.labels)
        chance = min(x if y in given else 1 - x for y, x in result.probabilities.items())
        correct = None if gold is None else gold == given
        yield Comparison(self.shown(example), gold, given, chance, correct)

    @property
    def _has_sets(self) -> bool:
        return self.metadata.get("multi_label", False)

    def _are_sets(self, examples: Sequence[Texts]) -> bool:
        return self.options.multi_label or any(isinstance(x.label, LabelSet) for x in examples)

    def _gold(self, example: Texts) -> list[str]:
        return sorted({self.spelled(example, label) for label in members(example.label or "")})

    def _switches(self, example: Texts) -> Bool[np.ndarray, " labels"]:
        switches = np.zeros(len(self.metadata["labels"]), bool)
        switches[[int(self.target(x)) for x in _for_each_label(example)]] = True
        return switches


def _for_each_label(example: Texts) -> list[Texts]:
    return [dataclasses.replace(example, label=x) for x in members(example.label or "")]
