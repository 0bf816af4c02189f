"""Runs a model on chunks of records, and gives one row for each record, whether good or bad."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from spanbert_jax.data.record_stream import InputRecord
from spanbert_jax.prediction.inputs import Item, in_chunks, to_items
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.features import Features, Prediction
from spanbert_jax.tasks.predict import Predictor

Key = TypeVar("Key")
Row = dict[str, Any]
# A record with its prediction. That is None if the record has an error.
Outcome = tuple[Item, Prediction | None]
_Encoded = tuple[Item, Features | None]


def predict_chunks(
    predictor: Predictor[Any], chunks: Iterable[tuple[Key, list[Item]]]
) -> Iterator[tuple[Key, list[Outcome]]]:
    """Yield each chunk's key and outcomes. The next chunk is tokenised while the model runs."""
    with ThreadPoolExecutor(1) as background:
        previous = None
        for key, chunk in chunks:
            current = key, background.submit(_encode, predictor, chunk)
            if previous:
                yield previous[0], _run(predictor, previous[1].result())
            previous = current
        if previous:
            yield previous[0], _run(predictor, previous[1].result())


def to_row(predictor: Predictor[Any], item: Item, prediction: Prediction | None) -> Row:
    """Return a record's id and fields, followed by its result or its `error`.

    An input field that has the name of a result, or is called `error`, gets the prefix `input_`.
    """
    result: Row = {"error": item.error}
    if prediction:
        result = predictor.task.user_interface.to_row(prediction, predictor.context)
    row = {"id": item.id}
    for name, value in item.fields.items():
        is_taken = name == "error" or (name in result and result[name] != value)
        row.setdefault(f"input_{name}" if is_taken else name, value)
    return row | result


def predict_records(predictor: Predictor[Any], records: Iterable[Any]) -> list[Row]:
    """Return the row that `spanbert predict` would write for each dict or string."""
    text_field = predictor.context.config.data.text_field
    stream = (
        InputRecord(f"Record {n}", dict(x) if isinstance(x, Mapping) else {text_field: x})
        for n, x in enumerate(records)
    )
    # Records may come from different callers, so only neighbours with the same fields are alike.
    alike = itertools.groupby(stream, lambda record: tuple(record.fields))
    chunks = in_chunks(to_items(predictor.files, (group for _, group in alike)))
    return [
        to_row(predictor, *outcome)
        for _, outcomes in predict_chunks(predictor, enumerate(chunks))
        for outcome in outcomes
    ]


def _encode(predictor: Predictor[Any], items: list[Item]) -> list[_Encoded]:
    """Tokenise some records. If the task refuses them, halve them until the bad ones are alone."""
    documents = [item.document for item in items if item.document]
    try:
        features = iter(predictor.task.encode_documents(documents, False) if documents else ())
    except UserError as error:
        if len(items) == 1:
            return [(items[0]._replace(document=None, error=str(error)), None)]
        middle = len(items) // 2
        return _encode(predictor, items[:middle]) + _encode(predictor, items[middle:])
    return [(item, next(features) if item.document else None) for item in items]


def _run(predictor: Predictor[Any], encoded: list[_Encoded]) -> list[Outcome]:
    """Run the model on the good records of a tokenised chunk."""
    documents = [item.document for item, _ in encoded if item.document]
    features = [features for _, features in encoded if features]
    predictions = predictor.run(documents, features)
    return [(item, next(predictions) if item.document else None) for item, _ in encoded]
