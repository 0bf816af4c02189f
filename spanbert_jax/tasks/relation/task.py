"""Classifies the relation of two marked entities."""

import json
import math
from typing import Any, ClassVar

from spanbert_jax.formats.relations import RelationFiles
from spanbert_jax.models.weights import Metadata
from spanbert_jax.runtime import storage
from spanbert_jax.tasks.base import Text
from spanbert_jax.tasks.classification.metrics import baselines, compare
from spanbert_jax.tasks.classification.task import classify_files, classify_texts, exported_labels
from spanbert_jax.tasks.finetuning.parts import Parts, deferred
from spanbert_jax.tasks.finetuning.recipe import Recipe
from spanbert_jax.tasks.finetuning.task import Finetuning
from spanbert_jax.tasks.relation import decoding, features, metrics
from spanbert_jax.tasks.relation.features import RelationState


class RelationExtraction(Finetuning[RelationState]):
    parts = Parts(
        state=RelationState,
        files=RelationFiles,
        learn=features.learn,
        encode=features.encode,
        method=deferred(f"{__package__}.head:method"),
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

    def example_call(self) -> str:
        first, second = (f" type={x}" if x else "" for x in self._example_types())
        text = f"Then <e1{first}>Curie</e1> left <e2{second}>Warsaw</e2>."
        return f"classify({json.dumps(text)})"

    def example_texts(self) -> tuple[str, ...]:
        """A typed entity is replaced by its placeholder, and any other stands between markers."""
        entities = zip(("SUBJ", "OBJ"), (" Curie", " Warsaw"), self._example_types(), strict=True)
        first, second = (
            f"[{role}-{kind}]" if kind else f"[{role}]{words}[/{role}]"
            for role, words, kind in entities
        )
        return (f"Then{first} left{second}.",)

    def _example_types(self) -> list[str]:
        """Of the subject and the object. One is empty where the model has markers."""
        names = [name.strip("[]").partition("-") for name in self.state.placeholders]
        return [min(kind for own, _, kind in names if own == role) for role in ("SUBJ", "OBJ")]

    def lasting_metadata(self) -> Metadata:
        return self.stored_state() | {"threshold": None}

    def exported_config(self) -> dict[str, Any]:
        return exported_labels(self.state.labels)
