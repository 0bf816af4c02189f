"""What both coreference models offer their users: `resolve`, and `spanbert predict`."""

from typing import Any

from spanbert_jax.data import tables
from spanbert_jax.formats.clusters.conventions import is_partial
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.commands import predict_in_input_format, read_input
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.coref.passages import to_documents
from spanbert_jax.tasks.coref.resolution import Resolution, write_resolutions
from spanbert_jax.tasks.coref.state import CorefState
from spanbert_jax.tasks.features import Prediction
from spanbert_jax.tasks.page import check_page_flag, write_page
from spanbert_jax.tasks.predict import Predictor


def resolve(
    predictor: Predictor[CorefState],
    texts: Any,
    speakers: Any = None,
    threshold: float | None = None,
) -> Resolution | list[Resolution]:
    """Find the coreference clusters of one text, or of each of several.

    The result is a `Resolution`, which holds the text and its clusters of mentions. Several texts
    give a list of those.

    Args:
        predictor: The model.
        texts: A string, a list of sentences that are lists of words, or a spaCy `Doc`. It may also
            be a list of those.
        speakers: The speaker of each sentence or of each word, with one such list for each text.
        threshold: If given, mentions with a lower confidence are left out.
    """
    documents, is_single = to_documents(texts, speakers)
    resolutions = [Resolution.from_document(result.document) for result in predictor(documents)]
    if threshold is not None:
        resolutions = [_above(threshold, resolution) for resolution in resolutions]
    return resolutions[0] if is_single else resolutions


def _above(threshold: float, resolution: Resolution) -> Resolution:
    """Return a resolution with only the mentions whose confidence reaches a threshold."""
    clusters = (
        [x for x in cluster if x.confidence >= threshold] for cluster in resolution.clusters
    )
    return Resolution(resolution.text, list(filter(None, clusters)))


def to_row(prediction: Prediction, _: Context[CorefState]) -> dict[str, Any]:
    """Return a text's place in the input and its clusters, as the fields of a row."""
    document = prediction.document
    return {"source": document.location} | Resolution.from_document(document).to_dict()


def predict_files(
    predictor: Predictor[CorefState], source: str, output: storage.Path, flags: dict[str, Any]
) -> None:
    """Find the coreference clusters of the documents in `source`, and write them to `output`.

    Plain text gives JSON with character offsets, and a corpus is written in its own format. Either
    gives a table of mentions if `output` has the suffix of a table, such as .csv.

    Args:
        predictor: The model.
        source: The value of `--input`.
        output: The file to write.
        flags: The values of `--replace` and `--html`, if the user gave them.
    """
    page = check_page_flag(flags, source, output)
    plain_texts = predictor.files.plain_documents(source)
    if "replace" in flags and (plain_texts is None or tables.is_table(output)):
        raise UserError(
            "--replace works only if --input is plain text and --output is a JSON file. Leave out "
            "--replace, or pass a plain text file as --input and a .json file as --output."
        )
    documents = list(plain_texts or read_input(predictor, source))
    # GAP's own format is a table, so it is kept whatever the output's suffix is.
    keeps_format = plain_texts is None and (is_partial(documents[0]) or not tables.is_table(output))
    if keeps_format:
        predicted = predict_in_input_format(predictor, documents, output)
    else:
        predicted = [result.document for result in predictor(documents)]
    resolutions = {document.id: Resolution.from_document(document) for document in predicted}
    if not keeps_format:
        metadata = {document.id: document.metadata for document in predicted}
        write_resolutions(resolutions, metadata, output, "replace" in flags)
    if page:
        sections = {name: resolution._repr_html_() for name, resolution in resolutions.items()}
        write_page(page, "Coreference", sections)
