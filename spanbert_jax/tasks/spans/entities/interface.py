"""A loaded model's `tag` method, and what the commands show of an entity model."""

from typing import Any

from spanbert_jax.document import Document
from spanbert_jax.runtime import storage
from spanbert_jax.tasks.arguments import Text, as_text_list, unwrap_if_single
from spanbert_jax.tasks.commands import predict_in_input_format, read_input
from spanbert_jax.tasks.interface import Interface
from spanbert_jax.tasks.page import check_page_flag, write_page
from spanbert_jax.tasks.predict import Predictor
from spanbert_jax.tasks.spans.entities.labelling import LABELLING
from spanbert_jax.tasks.spans.entities.metrics import (
    compare_entities,
    count_error_kinds,
    empty_predictions,
)
from spanbert_jax.tasks.spans.entities.results import Entities


def predict_texts(predictor: Predictor[Any], texts: Text) -> list[Document]:
    """Run the model on one text or several, and return a list of the annotated documents."""
    documents = [
        Document(id="", location=f"Text {number}", text=text)
        for number, text in enumerate(as_text_list(texts))
    ]
    return [prediction.document for prediction in predictor.stream(documents, len(documents))]


def tag(predictor: Predictor[Any], texts: Text, threshold: float | None = None) -> Any:
    """Find the named entities in a text. A list of texts gives a list of results."""
    predictor = predictor.with_threshold(threshold, "entities.threshold")
    results = [Entities(document) for document in predict_texts(predictor, texts)]
    return unwrap_if_single(results, texts)


def predict_files(
    predictor: Predictor[Any], source: str, output: storage.Path, flags: dict[str, Any]
) -> None:
    """Find the entities in the documents at `source`, and write them to `output`.

    The output has the input's format. If `flags` has "html", an HTML page that shows the entities
    is also written to that path.
    """
    page = check_page_flag(flags, source, output)
    predicted = predict_in_input_format(predictor, read_input(predictor, source), output)
    if page:
        blocks = {document.location: Entities(document)._repr_html_() for document in predicted}
        write_page(page, "Entities", blocks)


INTERFACE = Interface(
    methods={"tag": tag},
    predict_files=predict_files,
    to_row=lambda prediction, _: Entities(prediction.document).to_dict(),
    writes_folders=True,
    keys_in_programs=("entities.max_span_length",),
    compare=compare_entities,
    baselines=empty_predictions,
    mistakes=compare_entities,
    error_kinds=count_error_kinds,
    labelling=LABELLING,
)
