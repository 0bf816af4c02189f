"""Runs a fine-tuned model on files, for `evaluate`, `predict`, `score` and `export`."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from spanbert_jax.data.listing import list_files
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.plain_text import write_predictions
from spanbert_jax.formats.reading import all_documents, read_files, read_one
from spanbert_jax.runtime import storage, text_files
from spanbert_jax.runtime.console import format_count, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.creation import compute_metrics, files_of, learn_metadata
from spanbert_jax.tasks.metrics import Metrics
from spanbert_jax.tasks.predict import Predictor
from spanbert_jax.tasks.scoring import add_intervals, score_files
from spanbert_jax.tasks.task import Task

Item = TypeVar("Item")

# Two regression scores agree if they differ by at most this fraction of the range of all scores.
_SCORE_TOLERANCE = 0.05
_CHARACTERS_TO_COMPARE = 100_000


class Agreement(NamedTuple):
    """Whether two models agree on each of some results, and a noun for one such result."""

    matches: list[bool]
    unit: str


def evaluate(predictor: Predictor[Any], data: str) -> Metrics:
    """Return a model's loss and metrics on labelled files, with confidence intervals."""
    task = predictor.task
    gold_by_file = read_files(predictor.files, [data], "--data")
    gold = all_documents(gold_by_file)
    predictions = list(predictor(gold, with_loss=True))
    metrics = score_files(task, gold_by_file, predictions)
    _check_has_scores(metrics, data)
    return add_intervals(task, metrics, gold, [prediction.document for prediction in predictions])


def score(task: Task[Any], gold_file: str, predictions_file: storage.Path) -> Metrics:
    """Return the metrics of a predictions file, with confidence intervals. No model is needed.

    The file may also have predictions for unlabelled examples, as those of `predict` do.
    """
    files = files_of(task)
    documents = read_one(files, gold_file, "--gold", labelled=True)
    if task.file_formats is None:
        # Its `metrics` may need the metadata, which without a model must come from the gold file.
        learn_metadata(task, documents)
    for file in list_files(str(predictions_file), "--predictions"):
        text_files.check_size(file.path)
    is_labelled = [document.annotation is not None for document in documents]
    gold = list(itertools.compress(documents, is_labelled))
    predicted = files.read_predictions(predictions_file, documents)
    predicted = list(itertools.compress(predicted, is_labelled))
    metrics = compute_metrics(task, gold, predicted)
    _check_has_scores(metrics, gold_file)
    return add_intervals(task, metrics, gold, predicted)


def _check_has_scores(metrics: Metrics, source: str) -> None:
    """Refuse gold data from which the task could not compute any metric."""
    if not metrics.keys() - {"loss"}:
        raise UserError(
            f"{source} has no annotations, so there is nothing to score. Name a labelled file."
        )


def predict_files(
    predictor: Predictor[Any], source: str, output: storage.Path, flags: dict[str, Any]
) -> None:
    """Predict for the documents in `source`, and write the predictions as the task prescribes.

    Args:
      predictor: The model.
      source: The value of `--input`.
      output: The file or folder to write.
      flags: The values of the task's own command-line flags, such as `html`, that the user gave.
    """
    if task_writer := predictor.task.user_interface.predict_files:
        task_writer(predictor, source, output, flags)
    else:
        predict_in_input_format(predictor, read_input(predictor, source), output)


def read_input(predictor: Predictor[Any], source: str) -> list[Document]:
    """Return the documents in the file that `--input` names, whether or not they are labelled."""
    return read_one(predictor.files, source, "--input", labelled=False)


def predict_in_input_format(
    predictor: Predictor[Any], documents: Documents, output: storage.Path
) -> list[Document]:
    """Write predictions in the format that the documents were read from, and return them."""
    files = predictor.files
    files.check_output(output, documents)
    predicted = [prediction.document for prediction in predictor.stream(documents, len(documents))]
    files.write(output, predicted)
    log.info(f"Wrote {format_count(len(predicted), 'prediction')} to {output}")
    return predicted


def write_side_by_side(predictor: Predictor[Any], source: str, output: storage.Path) -> None:
    """Write each input beside its gold answer, the prediction and that prediction's probability."""
    task = predictor.task
    documents = list(predictor.files.plain_documents(source) or read_input(predictor, source))
    predictions = predictor.stream(documents, len(documents))
    records = (
        {
            "id": gold.id,
            **row.texts,
            "gold": row.gold,
            "prediction": row.prediction,
            "probability": row.probability,
            "correct": row.correct,
        }
        for gold, prediction in zip(documents, predictions, strict=True)
        for row in task.user_interface.compare(gold, prediction.document, task.context)
    )
    write_predictions(output, records, len(documents))


def measure_agreement(original: Predictor[Any], other: Predictor[Any], source: str) -> Agreement:
    """Compare two models' predictions for the first texts of a file.

    Default predictions that both models make, such as "no relation", are not counted. There are so
    many of them that they would hide any disagreement on the rest.
    """
    task, files = original.task, original.files
    documents = files.plain_documents(source) or all_documents(
        read_files(files, [source], "--data", labelled=False)
    )
    sample = take_sample(documents, lambda document: document.text)
    compare = task.user_interface.decisions or task.user_interface.compare
    rows = [
        row
        for first, second in zip(original(sample), other(sample), strict=True)
        for row in compare(first.document, second.document, task.context)
    ]
    if rows and all(isinstance(row.prediction, float) for row in rows):  # It is a regression.
        scores, other_scores = np.array([(row.gold, row.prediction) for row in rows], float).T
        is_close = abs(scores - other_scores) <= _SCORE_TOLERANCE * np.ptp(scores)
        return Agreement(is_close.tolist(), "score")
    return Agreement([bool(row.correct) for row in rows], "decision")


def take_sample(
    items: Iterable[Item], text_of: Callable[[Item], str], size: int = _CHARACTERS_TO_COMPARE
) -> list[Item]:
    """Return as many of the first items as it takes to hold `size` characters of text."""
    sample, characters = [], 0
    for item in items:
        sample.append(item)
        characters += len(text_of(item))
        if characters >= size:
            break
    return sample
