"""Finds the entities of a text of any length, and their types."""

from typing import Any, ClassVar

from spanbert_jax.document import Document
from spanbert_jax.formats.entities.files import EntityFiles
from spanbert_jax.models.weights import Metadata, Weights
from spanbert_jax.runtime import storage
from spanbert_jax.tasks.base import Text, listed, shaped_like
from spanbert_jax.tasks.entities import decoding, features, metrics
from spanbert_jax.tasks.entities.features import EntityState
from spanbert_jax.tasks.entities.results import Entities
from spanbert_jax.tasks.finetuning.parts import Parts, deferred
from spanbert_jax.tasks.finetuning.recipe import Recipe
from spanbert_jax.tasks.finetuning.task import Finetuning
from spanbert_jax.tasks.page import checked_page, write_page


class EntityRecognition(Finetuning[EntityState]):
    parts = Parts(
        state=EntityState,
        files=EntityFiles,
        learn=features.learn,
        encode=features.encode,
        method=deferred(f"{__package__}.head:method"),
        decode=decoding.decode,
        metrics=metrics.metrics,
        compare=metrics.compare,
        baselines=metrics.baselines,
        decide=decoding.decide,
    )
    recipe = Recipe(longest_row=128)
    methods, writes_folders = ("tag",), True
    transformers_head, output_module = "TokenClassification", "tagger"
    keys_in_programs = ("entities.max_span_length",)
    rows_named_by: ClassVar = {"entities.output": "labels", "tagger": "tags"}

    @classmethod
    def imported(cls, theirs: dict[str, Any], weights: Weights, origin: str) -> Metadata:
        names, count = theirs.get("id2label", {}), len(weights["tagger.bias"])
        return {"tags": [str(names.get(str(n), f"LABEL_{n}")) for n in range(count)]}

    def exported_config(self) -> dict[str, Any]:
        tags = dict(enumerate(self.state.tags or ()))
        return {"id2label": tags, "label2id": {tag: index for index, tag in tags.items()}}

    def lacks_threshold(self) -> bool:
        return self.config.entities.threshold is None

    def tag(self, texts: Text) -> Any:
        items = enumerate(listed(texts))
        documents = [Document(id="", location=f"Text {n}", text=text) for n, text in items]
        predictions = self.predictor.stream(documents, len(documents))
        return shaped_like(texts, [Entities(x.document) for x in predictions])

    def predict_files(self, source: str, output: storage.Path, flags: dict[str, Any]) -> None:
        page = checked_page(flags, source, output)
        predicted = self.write_predicted(source, output)
        if page:
            write_page(page, "Entities", {x.location: Entities(x)._repr_html_() for x in predicted})
