"""Finds the entities of a text of any length, and their types."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

from spanbert_jax.config.schema import ModelConfig
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.entities.files import EntityFiles
from spanbert_jax.models.weights import Metadata, Weights
from spanbert_jax.runtime import storage
from spanbert_jax.tasks.arguments import Text, as_text_list, unwrap_if_single
from spanbert_jax.tasks.commands import predict_in_input_format, read_input
from spanbert_jax.tasks.creation import update_context
from spanbert_jax.tasks.defaults import DefaultRules
from spanbert_jax.tasks.features import Features, HeadInput, Prediction
from spanbert_jax.tasks.hub_mapping import HubMapping
from spanbert_jax.tasks.interface import Interface
from spanbert_jax.tasks.metrics import Metrics
from spanbert_jax.tasks.page import checked_page, write_page
from spanbert_jax.tasks.predict import Predictor
from spanbert_jax.tasks.spans.entities import decoding, features, metrics
from spanbert_jax.tasks.spans.entities.features import EntityState
from spanbert_jax.tasks.spans.entities.results import Entities
from spanbert_jax.tasks.thresholds import ThresholdTask

if TYPE_CHECKING:
    from flax import nnx


def tag(predictor: Predictor[EntityState], texts: Text) -> Any:
    items = enumerate(as_text_list(texts))
    documents = [Document(id="", location=f"Text {n}", text=text) for n, text in items]
    predictions = predictor.stream(documents, len(documents))
    return unwrap_if_single([Entities(x.document) for x in predictions], texts)


def predict_files(
    predictor: Predictor[EntityState], source: str, output: storage.Path, flags: dict[str, Any]
) -> None:
    page = checked_page(flags, source, output)
    predicted = predict_in_input_format(predictor, read_input(predictor, source), output)
    if page:
        write_page(page, "Entities", {x.location: Entities(x)._repr_html_() for x in predicted})


class EntityMapping(HubMapping):
    transformers_head, output_module = "TokenClassification", "tagger"
    label_lists: ClassVar = {"entities.output": "labels", "tagger": "tags"}
    example_method = "tag"

    def import_metadata(
        self, hub_config: dict[str, Any], weights: Weights, model_name: str
    ) -> Metadata:
        names, count = hub_config.get("id2label", {}), len(weights["tagger.bias"])
        return {"tags": [str(names.get(str(n), f"LABEL_{n}")) for n in range(count)]}

    def export_config(self, state: EntityState) -> dict[str, Any]:
        tags = dict(enumerate(state.tags or ()))
        return {"id2label": tags, "label2id": {tag: index for index, tag in tags.items()}}


class EntityRecognition(ThresholdTask[EntityState]):
    best_metric = "f1"
    higher_is_better = True
    file_formats = EntityFiles
    state_type = EntityState
    default_rules = DefaultRules(max_length=128)
    user_interface = Interface(
        methods={"tag": tag},
        predict_files=predict_files,
        writes_folders=True,
        keys_in_programs=("entities.max_span_length",),
        compare=metrics.compare,
        baselines=metrics.baselines,
    )
    hub_mapping = EntityMapping()

    @property
    def head_input(self) -> HeadInput:  # type: ignore[override]
        if self.context.state.tags:
            return HeadInput(pooler="TokenClassification")
        return HeadInput(dropout=True)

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

    def head(
        self, config: ModelConfig, rngs: nnx.Rngs, execution: Any = None
    ) -> dict[str, nnx.Module]:
        from spanbert_jax.tasks.spans.entities.head import entity_heads

        return entity_heads(self.context, execution, rngs)

    def loss(self, outputs: Any, targets: dict[str, Any]) -> Any:
        from spanbert_jax.tasks.spans.entities.head import entity_losses

        return entity_losses(outputs, targets["classes"])

    def needs_threshold(self) -> bool:
        return self.context.config.entities.threshold is None

    def apply_threshold(self, prediction: Prediction, threshold: float) -> Prediction:
        return decoding.decide(prediction, threshold, self.context)
