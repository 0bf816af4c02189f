"""How a relation model is exported to transformers, and what its model card shows."""

import json
from typing import Any, ClassVar

from spanbert_jax.models.weights import Metadata, Weights
from spanbert_jax.tasks.classification.hub_mapping import ClassifierMapping
from spanbert_jax.tasks.spans.relation.features import ROLES, RelationState


class RelationMapping(ClassifierMapping):
    """Only the head on [CLS] has a counterpart in transformers: the sequence classifier."""

    label_lists: ClassVar = {"classifier": "labels", "relation.output": "labels"}

    def import_metadata(
        self, hub_config: dict[str, Any], weights: Weights, model_name: str
    ) -> None:
        """Return None, so that the classifier in a Hugging Face checkpoint is not imported.

        Such a checkpoint does not say how the entities were marked in its training sentences.
        """

    def example_call(self, state: RelationState) -> str:
        """Return the model card's example code: `classify` on a sentence with two entities."""
        first, second = (f" type={name}" if name else "" for name in _example_types(state))
        text = f"Then <e1{first}>Curie</e1> left <e2{second}>Warsaw</e2>."
        return f"classify({json.dumps(text)})"

    def example_texts(self, state: RelationState) -> tuple[str, ...]:
        """Return an example sentence whose entities are marked with the model's special tokens."""
        entities = zip(ROLES, (" Curie", " Warsaw"), _example_types(state), strict=True)
        first, second = (
            f"[{role}-{entity_type}]" if entity_type else f"[{role}]{words}[/{role}]"
            for role, words, entity_type in entities
        )
        return (f"Then{first} left{second}.",)

    def metadata_after_retraining(self, state: RelationState) -> Metadata:
        """Return the model's metadata with its decision threshold reset to None.

        The threshold for predicting a relation was tuned for the old weights.
        """
        return vars(state) | {"threshold": None}


def _example_types(state: RelationState) -> list[str]:
    """Return a subject type and an object type that the model knows, for an example sentence.

    A type is "" if the model was trained on entities without a type in that position.
    """
    names = [name.strip("[]").partition("-") for name in state.placeholders]
    return [
        min(entity_type for prefix, _, entity_type in names if prefix == role) for role in ROLES
    ]
