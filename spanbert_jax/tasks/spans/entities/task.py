"""Named entity recognition: finds the entities of a text of any length, and their types."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

from spanbert_jax.config.schema import ModelConfig
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.entities.files import EntityFiles
from spanbert_jax.models.weights import Metadata, Weights
from spanbert_jax.tasks.defaults import DefaultRules
from spanbert_jax.tasks.features import Features, HeadInput, Prediction
from spanbert_jax.tasks.hub_mapping import HubMapping
from spanbert_jax.tasks.metrics import Metrics
from spanbert_jax.tasks.spans.entities import decoding, features, interface, metrics
from spanbert_jax.tasks.spans.entities.features import EntityLayout, EntityState
from spanbert_jax.tasks.thresholds import ThresholdTask

if TYPE_CHECKING:
    from flax import nnx


class EntityMapping(HubMapping):
    """Only the tagger of a published model has a counterpart among transformers' classes."""

    transformers_head = "TokenClassification"
    output_module = "tagger"
    label_lists: ClassVar = {"entities.output": "labels", "tagger": "tags"}
    example_method = "tag"

    def import_metadata(
        self, hub_config: dict[str, Any], weights: Weights, model_name: str
    ) -> Metadata:
        """Return the tags of a published token classifier."""
        names = hub_config.get("id2label", {})
        indices = range(len(weights["tagger.bias"]))
        return {"tags": [str(names.get(str(index), f"LABEL_{index}")) for index in indices]}

    def export_config(self, state: EntityState) -> dict[str, Any]:
        """Return the entries of transformers' config that name the tags."""
        tags = dict(enumerate(state.tags or ()))
        return {"id2label": tags, "label2id": {tag: index for index, tag in tags.items()}}


class EntityRecognition(ThresholdTask[EntityState]):
    """Classifies every short run of words as an entity of some type, or as no entity.

    Because whole spans are classified, entities may nest. A token classifier that was published
    for transformers also loads as this task, and predicts with its tags.
    """

    best_metric = "f1"
    higher_is_better = True
    file_formats = EntityFiles
    state_type = EntityState
    default_rules = DefaultRules(max_length=128)
    user_interface = interface.INTERFACE
    hub_mapping = EntityMapping()

    @property
    def head_input(self) -> HeadInput:  # type: ignore[override]
        """A published tagger gets the same input as in transformers, and the span head dropout."""
        if self.context.state.tags:
            return HeadInput(pooler=EntityMapping.transformers_head)
        return HeadInput(dropout=True)

    def learn(self, examples: list[Document]) -> None:
        """Note the entity types, how long entities are, and whether they nest."""
        self.metadata = vars(features.learn_entity_state(examples, self.context))

    def encode_documents(self, documents: Documents, with_targets: bool) -> list[Features]:
        """Return an input for each window of each document."""
        return features.encode_entities(documents, self.context, with_targets)

    def head(
        self, config: ModelConfig, rngs: nnx.Rngs, execution: Any = None
    ) -> dict[str, nnx.Module]:
        """Build the span head, or the last layer of a published tagger."""
        from spanbert_jax.tasks.spans.entities.head import entity_heads

        return entity_heads(self.context, execution, rngs)

    def loss(self, outputs: Any, targets: dict[str, Any]) -> Any:
        """Return, for each word, the summed cross-entropy of the candidates that it starts."""
        from spanbert_jax.tasks.spans.entities.head import entity_losses

        return entity_losses(outputs, targets)

    def decode(
        self, example: Document, offsets: EntityLayout, outputs: Iterator[Any]
    ) -> Prediction:
        """Return the most likely entities that do not clash with each other."""
        return decoding.decode_entities(example, offsets, outputs, self.context)

    def metrics(self, labels: list[Document], predictions: list[Document]) -> Metrics:
        """Return F1, precision and recall over exact matches."""
        return metrics.entity_metrics(labels, predictions)

    def needs_threshold(self) -> bool:
        """Return whether the config leaves the threshold open."""
        return self.context.config.entities.threshold is None

    def apply_threshold(self, prediction: Prediction, threshold: float) -> Prediction:
        """Choose the entities anew from the prediction's candidates."""
        return decoding.choose_entities(prediction, threshold, self.context)
