"""How a task's head corresponds to a head in transformers, for import and export."""

import json
from collections.abc import Mapping
from typing import Any, ClassVar

from spanbert_jax.models.weights import Metadata, Weights

EXAMPLE_TEXT = "Marie Curie left Warsaw, and she founded an institute in Paris."


class HubMapping:
    """The mapping of a head that transformers lacks, which is exported under our own names.

    A task whose head does exist in transformers subclasses this.

    Attributes:
      transformers_head: The end of the name of transformers' class, such as "QuestionAnswering".
      output_module: The name of our module that holds that head's last layer.
      label_lists: For each module that has one row of weights per label, the key of the metadata
        that lists those labels. Such weights are only reused for the very same list.
      example_method: The method of a loaded model that the model card shows.
    """

    transformers_head: ClassVar[str | None] = None
    output_module: ClassVar[str | None] = None
    label_lists: ClassVar[Mapping[str, str]] = {}
    example_method: ClassVar[str] = "predict"

    def import_metadata(
        self, hub_config: dict[str, Any], weights: Weights, model_name: str
    ) -> Metadata | None:
        """Return the task's metadata for a transformers model, or None to leave its head unused.

        Args:
          hub_config: The content of the model's config.json.
          weights: The model's weights, under our names.
          model_name: The name of the model, for messages.
        """
        return None

    def metadata_after_retraining(self, state: Any) -> Metadata:
        """Return the metadata that still holds after the head was trained in another library."""
        return {}

    def export_config(self, state: Any) -> dict[str, Any]:
        """Return the keys that the head adds to transformers' config.json."""
        return {}

    def example_texts(self, state: Any) -> tuple[str, ...]:
        """Return the texts that the model card passes to transformers' tokenizer."""
        return (EXAMPLE_TEXT,)

    def example_call(self, state: Any) -> str:
        """Return the Python code with which the model card calls a method of the loaded model."""
        return f"{self.example_method}({', '.join(map(json.dumps, self.example_texts(state)))})"
