"""Finds a text's entities, the relations between them, and which of them are the same."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

from spanbert_jax.config.schema import ModelConfig
from spanbert_jax.data import tables
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.entities.extractions import ExtractionFiles
from spanbert_jax.inference.runner import Forward, Runners
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import counted, log
from spanbert_jax.tasks.arguments import Text, as_text_list, unwrap_if_single
from spanbert_jax.tasks.commands import predict_in_input_format, read_input
from spanbert_jax.tasks.creation import update_context
from spanbert_jax.tasks.custom import MAIN_PROGRAM, CustomPrograms
from spanbert_jax.tasks.defaults import DefaultRules
from spanbert_jax.tasks.features import Features, HeadInput, Prediction
from spanbert_jax.tasks.hub_mapping import HubMapping
from spanbert_jax.tasks.interface import Interface
from spanbert_jax.tasks.metrics import Metrics
from spanbert_jax.tasks.page import checked_page, write_page
from spanbert_jax.tasks.predict import Predictor
from spanbert_jax.tasks.spans.extraction import decoding, features, metrics
from spanbert_jax.tasks.spans.extraction.features import ExtractionState
from spanbert_jax.tasks.spans.extraction.forward import WithPairWeights
from spanbert_jax.tasks.spans.extraction.results import Extraction
from spanbert_jax.tasks.task import Task

if TYPE_CHECKING:
    from flax import nnx

    from spanbert_jax.training.programs import Program


_COLUMNS = ("document", "subject", "relation", "object", "score")


def extract(predictor: Predictor[ExtractionState], texts: Text) -> Any:
    return unwrap_if_single(_extractions(predictor, texts), texts)


def tag(predictor: Predictor[ExtractionState], texts: Text) -> Any:
    return unwrap_if_single([each.entities for each in _extractions(predictor, texts)], texts)


def predict_files(
    predictor: Predictor[ExtractionState], source: str, output: storage.Path, flags: dict[str, Any]
) -> None:
    page = checked_page(flags, source, output)
    write = _write_triples if tables.is_table(output) else predict_in_input_format
    predicted = write(predictor, read_input(predictor, source), output)
    if page:
        blocks = {x.location: _result(predictor, x)._repr_html_() for x in predicted}
        write_page(page, "Extraction", blocks)


def _write_triples(
    predictor: Predictor[Any], documents: Documents, output: storage.Path
) -> list[Document]:
    predictor.files.check_output(output, documents)
    predicted = [x.document for x in predictor.stream(documents, len(documents))]
    rows = [
        (each.id, *triple, f"{score:.4f}")
        for each in predicted
        for triple, score in _result(predictor, each).scored_triples().items()
    ]
    tables.write_rows(output, [_COLUMNS, *rows])
    log.info(f"Wrote {counted(len(rows), 'triple')} to {output}")
    return predicted


def _extractions(predictor: Predictor[ExtractionState], texts: Text) -> list[Extraction]:
    items = enumerate(as_text_list(texts))
    documents = [Document(id="", location=f"Text {n}", text=text) for n, text in items]
    return [_result(predictor, x.document) for x in predictor.stream(documents, len(documents))]


def _result(predictor: Predictor[ExtractionState], predicted: Document) -> Extraction:
    return Extraction.of(predicted, predictor.context.state.symmetric)


class ExtractionMapping(HubMapping):
    label_lists: ClassVar = {
        "entities.output": "labels",
        "pairs.types": "labels",
        "pairs.output": "relations",
    }
    example_method = "extract"


class InformationExtraction(Task[ExtractionState], CustomPrograms):
    higher_is_better = True
    file_formats = ExtractionFiles
    state_type = ExtractionState
    head_input = HeadInput(dropout=True)
    default_rules = DefaultRules(max_length=384)
    user_interface = Interface(
        methods={"extract": extract, "tag": tag},
        predict_files=predict_files,
        writes_folders=True,
        keys_in_programs=("entities.max_span_length",),
        compare=metrics.compare,
        baselines=metrics.baselines,
    )
    hub_mapping = ExtractionMapping()

    @property
    def best_metric(self) -> str:  # type: ignore[override]
        if self.context.state.relations:
            return "relation_f1"
        return "conll_f1" if self.context.state.has_clusters else "entity_f1"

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
        from spanbert_jax.tasks.spans.extraction.head import pair_head

        return entity_heads(self.context, execution, rngs) | {
            "pairs": pair_head(self.context, rngs)
        }

    def loss(self, outputs: Any, targets: dict[str, Any]) -> Any:
        from spanbert_jax.tasks.spans.entities.head import entity_losses
        from spanbert_jax.tasks.spans.extraction.head import pair_losses

        return {
            "entities": entity_losses(outputs["entities"], targets["classes"]),
            "pairs": (pair_losses(outputs["pairs"], targets["wanted"]), True),
        }

    def programs(self) -> dict[str, Program]:
        from spanbert_jax.tasks.model import packed_program
        from spanbert_jax.tasks.spans.extraction.head import weights_programs

        return {MAIN_PROGRAM: packed_program(self)} | weights_programs(self.context)

    def forward(self, runners: Runners) -> Forward:
        return WithPairWeights(self.context, runners)
