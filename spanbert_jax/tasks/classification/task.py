"""Classifies or scores a text or a pair of texts. GLUE's tasks are presets of this one."""

import math
from typing import Any, ClassVar, cast

from spanbert_jax.config.keys import Settings
from spanbert_jax.config.schema import Config
from spanbert_jax.config.tasks import ClassificationConfig
from spanbert_jax.formats.labels.files import TextFiles
from spanbert_jax.formats.labels.glue import BENCHMARKS
from spanbert_jax.formats.labels.lines import LabelledFiles
from spanbert_jax.formats.plain_text import note_whole_files, write_predictions
from spanbert_jax.models.weights import EMBEDDINGS, Metadata, Weights
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.base import Text, paired, shaped_like
from spanbert_jax.tasks.classification import decoding, features, metrics
from spanbert_jax.tasks.classification.decoding import result
from spanbert_jax.tasks.classification.features import ClassifierState
from spanbert_jax.tasks.finetuning.parts import Parts, deferred
from spanbert_jax.tasks.finetuning.recipe import Recipe
from spanbert_jax.tasks.finetuning.task import Finetuning

MULTI_LABEL = "multi_label_classification"  # As transformers calls it.
_AUTHORS_TACRED = (28_996, 42)  # Its pieces and labels.


class TextClassification(Finetuning[ClassifierState]):
    parts = Parts(
        state=ClassifierState,
        files=TextFiles,
        learn=features.learn,
        encode=features.encode,
        method=deferred(f"{__package__}.head:method"),
        decode=decoding.decode,
        metrics=metrics.metrics,
        compare=metrics.compare,
        baselines=metrics.baselines,
        decide=decoding.decide,
    )
    recipe, methods = Recipe(factor_for_many=0.6, longest_row=math.inf), ("classify",)
    transformers_head, output_module = "SequenceClassification", "classifier"
    rows_named_by: ClassVar = {"classifier": "labels"}

    def __init__(self, config: Config, metadata: Metadata) -> None:
        super().__init__(config, metadata)
        for key, value in vars(config.classification).items():
            if config.task == "glue" and value != getattr(ClassificationConfig, key):
                raise UserError(f"classification.{key} is for finetune/classification. Unset it.")

    def main_metric(self) -> str:
        if self.state.benchmark == "custom" and self.state.labels:
            return "macro_f1"
        return metrics.metric_names(self.state.benchmark, self.state.labels is None)[0]

    def lacks_threshold(self) -> bool:
        return bool(self.state.multi_label) and self.config.classification.threshold is None

    def classify(self, texts: Text, pairs: Text | None = None) -> Any:
        return classify_texts(self, texts, pairs)

    def predict_files(self, source: str, output: storage.Path, flags: dict[str, Any]) -> None:
        classify_files(self, source, output)

    @classmethod
    def variants(cls) -> dict[str, Settings]:
        return {name: {"task": "glue", "glue.name": name} for name in BENCHMARKS}

    @classmethod
    def imported(cls, theirs: dict[str, Any], weights: Weights, origin: str) -> Metadata | None:
        count, names = len(weights["classifier.bias"]), theirs.get("id2label", {})
        is_undescribed = not {"architectures", "id2label"} & theirs.keys()
        if is_undescribed and (len(weights[EMBEDDINGS]), count) == _AUTHORS_TACRED:
            log.warning(
                f"{origin} looks like the SpanBERT authors' TACRED model. It records neither the "
                "order of its labels nor the ids of its entity placeholders, so only its encoder "
                "is used. Fine-tune that with finetune/relation."
            )
            return None
        problem = theirs.get("problem_type")
        if problem == "regression" and count > 1:
            log.warning(
                f"{origin} gives {count} scores, as no task does. Only its encoder is used."
            )
            return None
        labels = [names.get(str(index), f"LABEL_{index}") for index in range(count)]
        has_sets = problem == MULTI_LABEL
        return {"labels": labels if count > 1 or has_sets else None, "multi_label": has_sets}

    def exported_config(self) -> dict[str, Any]:
        return exported_labels(self.state.labels, bool(self.state.multi_label))


def classify_texts(task: Finetuning[Any], texts: Text, pairs: Text | None) -> Any:
    files = cast(LabelledFiles, task.files)
    documents = [files.from_text(x, f"Text {n}") for n, x in enumerate(paired(texts, pairs))]
    results = [result(x, task.context) for x in task.predictor(documents)]
    return shaped_like(texts, results, pairs)


def classify_files(task: Finetuning[Any], source: str, output: storage.Path) -> None:
    """Plain texts are streamed, and get all their probabilities."""
    if (lines := task.files.plain_documents(source)) is None:
        task.write_predicted(source, output)
        return
    note_whole_files(source, task.config.data)
    count = sum(1 for _ in lines)  # This pass also finds a bad line before the costly work.
    predictions = task.predictor.stream(task.files.plain_documents(source) or (), count)
    records = ({"text": x.document.source, **vars(result(x, task.context))} for x in predictions)
    write_predictions(output, records, count)


def exported_labels(labels: list[str] | None, multi_label: bool = False) -> dict[str, Any]:
    """The head's part of a config.json."""
    names, problem = labels or ["score"], "single_label_classification" if labels else "regression"
    return {
        "id2label": dict(enumerate(names)),
        "label2id": {name: index for index, name in enumerate(names)},
        "problem_type": MULTI_LABEL if multi_label else problem,
    }
