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
        """Leave a published classifier unused, since it does not say how entities were marked."""

    def example_call(self, state: RelationState) -> str:
        """Return a call of `classify` on a sentence with two marked entities."""
        first, second = (f" type={name}" if name else "" for name in _example_types(state))
        text = f"Then <e1{first}>Curie</e1> left <e2{second}>Warsaw</e2>."
        return f"classify({json.dumps(text)})"

    def example_texts(self, state: RelationState) -> tuple[str, ...]:
        """Return the example sentence with the placeholders or markers that the model reads."""
        entities = zip(ROLES, (" Curie", " Warsaw"), _example_types(state), strict=True)
        first, second = (
            f"[{role}-{entity_type}]" if entity_type else f"[{role}]{words}[/{role}]"
            for role, words, entity_type in entities
        )
        return (f"Then{first} left{second}.",)

    def metadata_after_retraining(self, state: RelationState) -> Metadata:
        """Return the metadata without the threshold, which was tuned for the old weights."""
        return vars(state) | {"threshold": None}


def _example_types(state: RelationState) -> list[str]:
    """Return a subject type and an object type that the model knows, or "" where it has markers."""
    names = [name.strip("[]").partition("-") for name in state.placeholders]
    return [
        min(entity_type for prefix, _, entity_type in names if prefix == role) for role in ROLES
    ]
