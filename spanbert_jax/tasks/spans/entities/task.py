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
from spanbert_jax.tasks.spans.defaults import DEFAULT_ENCODER, FROZEN_RULES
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
        """Return the tag names of a Hugging Face token classifier, as the model's metadata."""
        names = hub_config.get("id2label", {})
        indices = range(len(weights["tagger.bias"]))
        return {"tags": [str(names.get(str(index), f"LABEL_{index}")) for index in indices]}

    def export_config(self, state: EntityState) -> dict[str, Any]:
        """Return the `id2label` and `label2id` entries for an exported transformers config."""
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
    default_rules = DefaultRules(
        max_length=128, encoder=DEFAULT_ENCODER, frozen=FROZEN_RULES, short_min_steps=95
    )
    user_interface = interface.INTERFACE
    hub_mapping = EntityMapping()

    @property
    def head_input(self) -> HeadInput:  # type: ignore[override]
        """How the encoder's output is prepared for the entity head.

        A token classifier from Hugging Face gets the same layers before it as in transformers. The
        head that classifies spans gets only dropout.
        """
        if self.context.state.tags:
            return HeadInput(pooler=EntityMapping.transformers_head)
        return HeadInput(dropout=True)

    def learn(self, examples: list[Document]) -> None:
        """Record the training data's entity types, how long entities are, and whether they nest."""
        self.metadata = vars(features.learn_entity_state(examples, self.context))

    def encode_documents(self, documents: Documents, with_targets: bool) -> list[Features]:
        """Tokenise each document, and cut it into windows that each become a model input.

        With `with_targets`, each input also has the gold entity class of each of its spans.
        """
        return features.encode_entities(documents, self.context, with_targets)

    def head(
        self, config: ModelConfig, rngs: nnx.Rngs, execution: Any = None
    ) -> dict[str, nnx.Module]:
        """Build the head that classifies spans into entity types, keyed by its weights' name.

        A token classifier that was imported from Hugging Face gets its tagging layer instead.
        """
        from spanbert_jax.tasks.spans.entities.head import entity_heads

        return entity_heads(self.context, execution, rngs)

    def loss(self, outputs: Any, targets: dict[str, Any]) -> Any:
        """Return the entity loss at each token, and a mask of the tokens that count.

        A token's loss is the summed cross-entropy of the candidate spans that start at it.
        """
        from spanbert_jax.tasks.spans.entities.head import entity_losses

        return entity_losses(outputs, targets)

    def decode(self, example: Document, layout: EntityLayout, outputs: Iterator[Any]) -> Prediction:
        """Predict a document's entities: the likeliest spans that do not clash by overlapping.

        `outputs` yields the head's output for each window of tokens that `layout` lists.
        """
        return decoding.decode_entities(example, layout, outputs, self.context)

    def metrics(self, labels: list[Document], predictions: list[Document]) -> Metrics:
        """Return entity F1, precision and recall. A match has the same offsets and type."""
        return metrics.entity_metrics(labels, predictions)

    def needs_threshold(self) -> bool:
        """Return whether training should tune the probability above which a span is an entity.

        It should unless `entities.threshold` is set.
        """
        return self.context.config.entities.threshold is None

    def apply_threshold(self, prediction: Prediction, threshold: float) -> Prediction:
        """Select a prediction's entities again, from the spans more probable than `threshold`."""
        return decoding.choose_entities(prediction, threshold, self.context)
