"""Imports and exports a classifier as one of transformers' `ForSequenceClassification` models."""

from typing import Any, ClassVar

from spanbert_jax.formats.labels.cells import LabelScheme
from spanbert_jax.models.weights import EMBEDDINGS, Metadata, Weights
from spanbert_jax.runtime.console import log
from spanbert_jax.tasks.hub_mapping import HubMapping

_MULTI_LABEL = "multi_label_classification"
# The vocabulary size and the number of labels of the SpanBERT authors' TACRED model.
_AUTHORS_TACRED_SIZES = (28_996, 42)


class ClassifierMapping(HubMapping):
    """The mapping of a linear layer on the pooled [CLS] vector."""

    transformers_head = "SequenceClassification"
    output_module = "classifier"
    label_lists: ClassVar = {"classifier": "labels", "mean_classifier": "labels"}
    example_method = "classify"

    def import_metadata(
        self, hub_config: dict[str, Any], weights: Weights, model_name: str
    ) -> Metadata | None:
        """Return a published classifier's labels, or None if its head cannot be used."""
        count = len(weights["classifier.bias"])
        is_undescribed = not {"architectures", "id2label"} & hub_config.keys()
        if is_undescribed and (len(weights[EMBEDDINGS]), count) == _AUTHORS_TACRED_SIZES:
            log.warning(
                f"{model_name} looks like the SpanBERT authors' TACRED model. It records neither "
                "the order of its labels nor the ids of its entity placeholders, so only its "
                "encoder is used. Fine-tune that with finetune/relation."
            )
            return None
        problem_type = hub_config.get("problem_type")
        if problem_type == "regression" and count > 1:
            log.warning(
                f"{model_name} gives {count} scores for each text, and our regression gives one. "
                "Only its encoder is used."
            )
            return None
        names = hub_config.get("id2label", {})
        labels = [names.get(str(index), f"LABEL_{index}") for index in range(count)]
        multi_label = problem_type == _MULTI_LABEL
        return {"labels": labels if count > 1 or multi_label else None, "multi_label": multi_label}

    def export_config(self, state: LabelScheme) -> dict[str, Any]:
        """Return the labels and the problem type for transformers' config.json."""
        names = state.labels or ["score"]
        problem_type = "single_label_classification" if state.labels else "regression"
        return {
            "id2label": dict(enumerate(names)),
            "label2id": {name: index for index, name in enumerate(names)},
            "problem_type": _MULTI_LABEL if state.multi_label else problem_type,
        }
