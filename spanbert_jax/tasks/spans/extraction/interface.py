"""A loaded model's `extract` and `tag` methods, and what the commands show of an extractor."""

import dataclasses
from typing import Any

from spanbert_jax.data import tables
from spanbert_jax.document import Document, Documents
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import format_count, log
from spanbert_jax.tasks.arguments import Text, unwrap_if_single
from spanbert_jax.tasks.commands import predict_in_input_format, read_input
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.features import Prediction
from spanbert_jax.tasks.page import check_page_flag, write_page
from spanbert_jax.tasks.predict import Predictor
from spanbert_jax.tasks.spans.entities import interface as entities
from spanbert_jax.tasks.spans.extraction.features import ExtractionState
from spanbert_jax.tasks.spans.extraction.labelling import LABELLING
from spanbert_jax.tasks.spans.extraction.metrics import (
    compare_entities_and_relations,
    compare_extractions,
    compare_relations,
)
from spanbert_jax.tasks.spans.extraction.results import Extraction

_TRIPLE_COLUMNS = ("document", "subject", "relation", "object", "score")


def extract(
    predictor: Predictor[ExtractionState], texts: Text, threshold: float | None = None
) -> Any:
    """Find a text's entities, relations and coreference clusters, as an `Extraction`.

    A list of texts gives a list of results.
    """
    predictor = predictor.with_threshold(threshold, "entities.threshold", "extraction.threshold")
    predicted = entities.predict_texts(predictor, texts)
    return unwrap_if_single([_to_result(predictor, document) for document in predicted], texts)


def predict_files(
    predictor: Predictor[ExtractionState], source: str, output: storage.Path, flags: dict[str, Any]
) -> None:
    """Extract entities and relations from the documents at `source`, and write them to `output`.

    An output with the suffix of a table gets (subject, relation, object) triples, and any other
    gets the input's format. If `flags` has "html", an HTML page that shows the results is also
    written to that path.
    """
    page = check_page_flag(flags, source, output)
    write = _write_triples if tables.is_table(output) else predict_in_input_format
    predicted = write(predictor, read_input(predictor, source), output)
    if page:
        blocks = {
            document.location: _to_result(predictor, document)._repr_html_()
            for document in predicted
        }
        write_page(page, "Extraction", blocks)


def _write_triples(
    predictor: Predictor[Any], documents: Documents, output: storage.Path
) -> list[Document]:
    """Predict relations, and write a table with a row for each (subject, relation, object).

    The result is the list of documents with their predicted annotations.
    """
    predictor.files.check_output(output, documents)
    predicted = [prediction.document for prediction in predictor.stream(documents, len(documents))]
    rows = [
        (document.id, *triple, f"{score:.4f}")
        for document in predicted
        for triple, score in _to_result(predictor, document).scored_triples().items()
    ]
    tables.write_rows(output, [_TRIPLE_COLUMNS, *rows])
    log.info(f"Wrote {format_count(len(rows), 'triple')} to {output}")
    return predicted


def to_row(prediction: Prediction, context: Context[ExtractionState]) -> dict[str, Any]:
    """Return a text's entities, relations and clusters as the fields of a row."""
    return Extraction.from_document(prediction.document, context.state.symmetric).to_dict()


def _to_result(predictor: Predictor[ExtractionState], predicted: Document) -> Extraction:
    """Turn a predicted document into the `Extraction` that users receive."""
    return Extraction.from_document(predicted, predictor.context.state.symmetric)


INTERFACE = dataclasses.replace(
    entities.INTERFACE,
    methods={"extract": extract, "tag": entities.tag},
    predict_files=predict_files,
    compare=compare_relations,
    to_row=to_row,
    decisions=compare_extractions,
    mistakes=compare_entities_and_relations,
    labelling=LABELLING,
)
