"""Classifies the relation of two marked entities, with the head of text classification."""

from collections.abc import Iterator
from typing import Any, ClassVar

from spanbert_jax.documents.document import Document
from spanbert_jax.documents.relations import RelationFiles
from spanbert_jax.models.weights import Metadata
from spanbert_jax.runtime import storage
from spanbert_jax.tasks.base import Text
from spanbert_jax.tasks.classification.decoding import likeliest
from spanbert_jax.tasks.classification.head import exported_labels, label_head
from spanbert_jax.tasks.classification.metrics import baselines, compare
from spanbert_jax.tasks.classification.task import classify_files, classify_texts
from spanbert_jax.tasks.finetuning.packed import Packed
from spanbert_jax.tasks.finetuning.parts import Context, Features, Parts, Prediction
from spanbert_jax.tasks.finetuning.task import Finetuning
from spanbert_jax.tasks.relation import features, metrics
from spanbert_jax.tasks.relation.features import RelationState


def _method(context: Context[RelationState]) -> Packed:
    return Packed(context, label_head(context.config.model.hidden_size, context.state.labels))


def _decode(
    document: Document, features: Features, outputs: Iterator[Any], context: Context[Any]
) -> Prediction:
    logits = next(outputs)["classifier"][0]
    return likeliest(document, logits, context.state.labels, features.inputs[0].targets)


class RelationExtraction(Finetuning[RelationState]):
    parts = Parts(
        state=RelationState,
        files=RelationFiles,
        learn=features.learn,
        encode=features.encode,
        method=_method,
        decode=_decode,
        metrics=metrics.metrics,
        compare=compare,
        baselines=baselines,
    )
    methods, chooses_length = ("classify",), True
    transformers_head, output_module = "SequenceClassification", "classifier"
    rows_named_by: ClassVar = {"classifier": "labels"}

    def classify(self, texts: Text, pairs: Text | None = None) -> Any:
        return classify_texts(self, texts, pairs)

    def predict_files(self, source: str, output: storage.Path, flags: dict[str, Any]) -> None:
        classify_files(self, source, output)

    def lasting_metadata(self) -> Metadata:
        return self.stored_state()

    def exported_config(self) -> dict[str, Any]:
        return exported_labels(self.state.labels)
