"""A loaded model's `classify` method, and what the commands show of a classifier."""

import collections
from collections.abc import Iterator
from typing import Any

from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.labels.cells import members
from spanbert_jax.formats.labels.glue import BENCHMARKS
from spanbert_jax.formats.labels.spelling import number_in
from spanbert_jax.formats.plain_text import note_whole_files, write_predictions
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.arguments import Text, pair_texts, unwrap_if_single
from spanbert_jax.tasks.classification.decoding import to_classification
from spanbert_jax.tasks.classification.labelling import LABELLING
from spanbert_jax.tasks.classification.metrics import gold_label, gold_label_set
from spanbert_jax.tasks.commands import predict_in_input_format, read_input
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.features import Prediction
from spanbert_jax.tasks.interface import Interface
from spanbert_jax.tasks.metrics import Comparison
from spanbert_jax.tasks.predict import Predictor


def classify(
    predictor: Predictor[Any],
    texts: Text,
    pairs: Text | None = None,
    threshold: float | None = None,
) -> Any:
    """Return the `Classification` of a text or a pair of texts, or a list of those."""
    if threshold is not None and not predictor.context.state.multi_label:
        raise UserError(
            "This model gives each text exactly one label or score, so it has no threshold. Leave "
            "it out, and compare the result's score with it yourself."
        )
    return classify_texts(
        predictor.with_threshold(threshold, "classification.threshold"), texts, pairs
    )


def classify_texts(predictor: Predictor[Any], texts: Text, pairs: Text | None) -> Any:
    """Return the `Classification` of a text or a pair of texts, under the predictor's settings."""
    documents = [
        predictor.files.from_text(pair, f"Text {number}")
        for number, pair in enumerate(pair_texts(texts, pairs))
    ]
    results = [to_classification(p, predictor.context) for p in predictor(documents)]
    return unwrap_if_single(results, texts, pairs)


def predict_files(
    predictor: Predictor[Any], source: str, output: storage.Path, flags: dict[str, Any]
) -> None:
    """Write predictions in the input's format. Plain texts are streamed, with all probabilities."""
    if (texts := predictor.files.plain_documents(source)) is None:
        predict_in_input_format(predictor, read_input(predictor, source), output)
        return
    note_whole_files(source, predictor.context.config.data)
    count = sum(1 for _ in texts)  # This first pass also finds a bad line before the model runs.
    predictions = predictor.stream(predictor.files.plain_documents(source) or (), count)
    records = (
        {"text": p.document.metadata["text"], **vars(to_classification(p, predictor.context))}
        for p in predictions
    )
    write_predictions(output, records, count)


def to_row(prediction: Prediction, context: Context[Any]) -> dict[str, Any]:
    """Return a text's result as the fields of a row, after the two that `score` reads."""
    answer = {"index": prediction.document.id, "prediction": prediction.document.label}
    return answer | to_classification(prediction, context).to_dict()


def compare_labels(
    gold: Document, predicted: Document, context: Context[Any]
) -> Iterator[Comparison]:
    """Yield one row that sets a text's gold label, if it has one, beside the predicted label."""
    inputs = dict(zip(("text", "text_pair"), gold.texts, strict=False))
    for role, span in zip(("subject", "object"), gold.arguments, strict=False):
        inputs[role] = gold.text[span.start : span.end]
    labels, is_labelled = context.state.labels, gold.label is not None
    if labels is None:
        gold_score = number_in(gold.label) if is_labelled else None
        yield Comparison(inputs, gold_score, float(predicted.label), None, None)
        return
    probability = predicted.scores[predicted.label]
    if context.state.multi_label:
        gold_set = gold_label_set(gold, labels) if is_labelled else None
        predicted_set = members(predicted.label)
        is_correct = gold_set == predicted_set if is_labelled else None
        yield Comparison(inputs, gold_set, predicted_set, probability, is_correct)
    else:
        is_correct = gold_label(gold, labels) == predicted.label if is_labelled else None
        yield Comparison(inputs, gold.label, predicted.label, probability, is_correct)


def compare_given_labels(
    first: Document, second: Document, context: Context[Any]
) -> Iterator[Comparison]:
    """Yield whether two models' labels for a text match, unless both predict no label at all."""
    for row in compare_labels(first, second, context):
        if row.gold != [] or row.prediction != []:
            yield row


def constant_predictions(gold: Documents) -> dict[str, list[Document]]:
    """Return the predictions of baselines that always give one of the two most common labels.

    The second one matters because an F1 may count only the rarer label.
    """
    most_common = collections.Counter(document.label for document in gold).most_common(2)
    return {
        f"always answering {label!r}": [gold[0].replace(label=label)] * len(gold)
        for label, _ in most_common
    }


INTERFACE = Interface(
    methods={"classify": classify},
    predict_files=predict_files,
    to_row=to_row,
    compare=compare_labels,
    decisions=compare_given_labels,
    baselines=constant_predictions,
    mistakes=compare_labels,
    labelling=LABELLING,
    benchmarks={name: {"task": "glue", "glue.name": name} for name in BENCHMARKS},
)
