"""Classifies the relation of two marked entities."""

import math
from typing import Any, ClassVar

from spanbert_jax.documents.relations import RelationFiles
from spanbert_jax.models.weights import Metadata
from spanbert_jax.runtime import storage
from spanbert_jax.tasks.base import Text
from spanbert_jax.tasks.classification.head import exported_labels, label_head
from spanbert_jax.tasks.classification.metrics import baselines, compare
from spanbert_jax.tasks.classification.task import classify_files, classify_texts
from spanbert_jax.tasks.finetuning.packed import Packed
from spanbert_jax.tasks.finetuning.parts import Context, Parts
from spanbert_jax.tasks.finetuning.recipe import Recipe
from spanbert_jax.tasks.finetuning.task import Finetuning
from spanbert_jax.tasks.relation import decoding, features, metrics
from spanbert_jax.tasks.relation.features import RelationState
from spanbert_jax.tasks.relation.head import pair_head


def _method(context: Context[RelationState]) -> Packed:
    size, state = context.config.model.hidden_size, context.state
    if context.config.relation.head == "cls":
        return Packed(context, label_head(size, state.labels))
    return Packed(context, pair_head(size, state.labels or [], state.placeholders))


class RelationExtraction(Finetuning[RelationState]):
    parts = Parts(
        state=RelationState,
        files=RelationFiles,
        learn=features.learn,
        encode=features.encode,
        method=_method,
        decode=decoding.decode,
        metrics=metrics.metrics,
        compare=compare,
        baselines=baselines,
        decide=decoding.decide,
    )
    recipe, methods = Recipe(spares_embeddings=True, longest_row=math.inf), ("classify",)
    transformers_head, output_module = "SequenceClassification", "classifier"
    rows_named_by: ClassVar = {"classifier": "labels", "relation.output": "labels"}

    def lacks_threshold(self) -> bool:
        options, labels = self.config.relation, tuple(self.state.labels or ())
        is_relation = decoding.are_relations(labels, options.negative_label)
        return options.threshold is None and not is_relation.all()

    def classify(self, texts: Text, pairs: Text | None = None) -> Any:
        return classify_texts(self, texts, pairs)

    def predict_files(self, source: str, output: storage.Path, flags: dict[str, Any]) -> None:
        classify_files(self, source, output)

    def lasting_metadata(self) -> Metadata:
        return self.stored_state() | {"threshold": None}

    def exported_config(self) -> dict[str, Any]:
        return exported_labels(self.state.labels)
