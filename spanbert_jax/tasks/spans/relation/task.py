"""Classifies the relation of two marked entities."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

from spanbert_jax.config.schema import ModelConfig
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.relations import RelationFiles
from spanbert_jax.models.weights import Metadata, Weights
from spanbert_jax.tasks.classification import interface
from spanbert_jax.tasks.classification.hub_mapping import ClassifierMapping
from spanbert_jax.tasks.creation import update_context
from spanbert_jax.tasks.defaults import DefaultRules
from spanbert_jax.tasks.features import Features, HeadInput, Prediction
from spanbert_jax.tasks.interface import Interface
from spanbert_jax.tasks.metrics import Metrics
from spanbert_jax.tasks.spans.relation import decoding, features, metrics
from spanbert_jax.tasks.spans.relation.features import RelationState
from spanbert_jax.tasks.thresholds import ThresholdTask

if TYPE_CHECKING:
    from flax import nnx


class RelationMapping(ClassifierMapping):
    label_lists: ClassVar = {"classifier": "labels", "relation.output": "labels"}

    def import_metadata(
        self, hub_config: dict[str, Any], weights: Weights, model_name: str
    ) -> None:
        return None

    def example_call(self, state: RelationState) -> str:
        first, second = (f" type={x}" if x else "" for x in self._example_types(state))
        text = f"Then <e1{first}>Curie</e1> left <e2{second}>Warsaw</e2>."
        return f"classify({json.dumps(text)})"

    def example_texts(self, state: RelationState) -> tuple[str, ...]:
        """A typed entity is replaced by its placeholder, and any other stands between markers."""
        entities = zip(
            ("SUBJ", "OBJ"), (" Curie", " Warsaw"), self._example_types(state), strict=True
        )
        first, second = (
            f"[{role}-{kind}]" if kind else f"[{role}]{words}[/{role}]"
            for role, words, kind in entities
        )
        return (f"Then{first} left{second}.",)

    def _example_types(self, state: RelationState) -> list[str]:
        """Of the subject and the object. One is empty where the model has markers."""
        names = [name.strip("[]").partition("-") for name in state.placeholders]
        return [min(kind for own, _, kind in names if own == role) for role in ("SUBJ", "OBJ")]

    def metadata_after_retraining(self, state: RelationState) -> Metadata:
        return vars(state) | {"threshold": None}


class RelationExtraction(ThresholdTask[RelationState]):
    best_metric = "f1"
    higher_is_better = True
    unit = "first_token"
    file_formats = RelationFiles
    state_type = RelationState
    default_rules = DefaultRules(freeze_embeddings=True, max_length=math.inf)
    user_interface = Interface(
        methods={"classify": interface.classify},
        predict_files=interface.predict_files,
        compare=interface.compare_labels,
        baselines=interface.constant_predictions,
    )
    hub_mapping = RelationMapping()

    @property
    def head_input(self) -> HeadInput:  # type: ignore[override]
        reads_cls = self.context.config.relation.head == "cls"
        return HeadInput("SequenceClassification" if reads_cls else None, dropout=True)

    def learn(self, examples: list[Document]) -> None:
        state, tokenizer = features.learn(examples, self.context, self.context.tokenizer)
        self.metadata = vars(state)
        update_context(self, known_tokenizer=tokenizer)

    def encode_documents(self, documents: Documents, with_targets: bool) -> list[Features]:
        return features.encode(documents, self.context, self.context.tokenizer, with_targets)

    def decode(self, example: Document, offsets: Any, outputs: Iterator[Any]) -> Prediction:
        return decoding.decode(example, offsets, outputs, self.context)

    def metrics(self, labels: list[Document], predictions: list[Document]) -> Metrics:
        return metrics.metrics(labels, predictions, self.context)

    def head(self, config: ModelConfig, rngs: nnx.Rngs) -> dict[str, nnx.Module]:
        from spanbert_jax.tasks.classification.head import classifier_head
        from spanbert_jax.tasks.spans.relation.head import PairHead

        size, state = config.hidden_size, self.context.state
        if self.context.config.relation.head == "cls":
            return {"classifier": classifier_head(size, state.labels, rngs)}
        return {"relation": PairHead(size, len(state.labels or []), state.placeholders, rngs)}

    def loss(self, outputs: Any, targets: dict[str, Any]) -> Any:
        from spanbert_jax.models.layers import cross_entropy

        return cross_entropy(outputs, targets["of_input"][..., 0].astype("int32")), True

    def needs_threshold(self) -> bool:
        options, labels = self.context.config.relation, tuple(self.context.state.labels or ())
        is_relation = decoding.are_relations(labels, options.negative_label)
        return options.threshold is None and not is_relation.all()

    def apply_threshold(self, prediction: Prediction, threshold: float) -> Prediction:
        return decoding.decide(prediction, threshold, self.context)
