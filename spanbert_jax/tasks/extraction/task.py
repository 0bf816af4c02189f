"""Finds a text's entities, the relations between them, and which of them are the same."""

from typing import Any, ClassVar

from spanbert_jax.data import tables
from spanbert_jax.document import Document
from spanbert_jax.formats.entities.extractions import ExtractionFiles
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import counted, log
from spanbert_jax.tasks.base import Text, listed, shaped_like
from spanbert_jax.tasks.extraction import decoding, features, metrics
from spanbert_jax.tasks.extraction.features import ExtractionState
from spanbert_jax.tasks.extraction.forward import WithPairWeights
from spanbert_jax.tasks.extraction.results import Extraction
from spanbert_jax.tasks.finetuning.parts import Parts, deferred
from spanbert_jax.tasks.finetuning.reading import read_one
from spanbert_jax.tasks.finetuning.recipe import Recipe
from spanbert_jax.tasks.finetuning.task import Finetuning
from spanbert_jax.tasks.page import checked_page, write_page

_COLUMNS = ("document", "subject", "relation", "object", "score")


class InformationExtraction(Finetuning[ExtractionState]):
    parts = Parts(
        state=ExtractionState,
        files=ExtractionFiles,
        learn=features.learn,
        encode=features.encode,
        method=deferred(f"{__package__}.head:Extractor"),
        forward=WithPairWeights,
        decode=decoding.decode,
        metrics=metrics.metrics,
        compare=metrics.compare,
        baselines=metrics.baselines,
    )
    recipe = Recipe(longest_row=384)
    methods, writes_folders = ("extract", "tag"), True
    keys_in_programs = ("entities.max_span_length",)
    rows_named_by: ClassVar = {
        "entities.output": "labels",
        "pairs.types": "labels",
        "pairs.output": "relations",
    }

    def main_metric(self) -> str:
        if self.state.relations:
            return "relation_f1"
        return "conll_f1" if self.state.has_clusters else "entity_f1"

    def extract(self, texts: Text) -> Any:
        return shaped_like(texts, self._extractions(texts))

    def tag(self, texts: Text) -> Any:
        return shaped_like(texts, [each.entities for each in self._extractions(texts)])

    def predict_files(self, source: str, output: storage.Path, flags: dict[str, Any]) -> None:
        page = checked_page(flags, source, output)
        write = self._write_triples if tables.is_table(output) else self.write_predicted
        predicted = write(source, output)
        if page:
            blocks = {x.location: self._result(x)._repr_html_() for x in predicted}
            write_page(page, "Extraction", blocks)

    def _write_triples(self, source: str, output: storage.Path) -> list[Document]:
        documents = read_one(self.files, source, "--input", labelled=False)
        self.files.check_output(output, documents)
        predicted = [x.document for x in self.predictor.stream(documents, len(documents))]
        rows = [
            (each.id, *triple, f"{score:.4f}")
            for each in predicted
            for triple, score in self._result(each).scored_triples().items()
        ]
        tables.write_rows(output, [_COLUMNS, *rows])
        log.info(f"Wrote {counted(len(rows), 'triple')} to {output}")
        return predicted

    def _extractions(self, texts: Text) -> list[Extraction]:
        items = enumerate(listed(texts))
        documents = [Document(id="", location=f"Text {n}", text=text) for n, text in items]
        return [self._result(x.document) for x in self.predictor.stream(documents, len(documents))]

    def _result(self, predicted: Document) -> Extraction:
        return Extraction.of(predicted, self.state.symmetric)
