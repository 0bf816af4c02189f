"""Runs a model in an Apache Beam pipeline. This module needs the extra `beam`."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from apache_beam.ml.inference import base

from spanbert_jax.api import Model, load
from spanbert_jax.formats.labels.columns import ID_COLUMNS
from spanbert_jax.runtime import storage


class ModelHandler(base.ModelHandler[Any, base.PredictionResult, Model]):
    """Lets Beam's `RunInference` run a fine-tuned model of any task.

    The elements are strings or dicts, as for `Model.predict_records`. Each result's `inference` is
    the row that `spanbert predict` would write. A collection has no order, so a record without an
    id gets None as its id.

    Args:
      model: The model's path or hub name, which every worker must be able to read.
      precision: The precision to compute in, as for `load`.
      min_batch_size: The fewest records that Beam should try to put into a batch.
      max_batch_size: The most records in a batch.
    """

    def __init__(
        self,
        model: storage.PathLike,
        *,
        precision: Literal["float32", "bfloat16"] = "float32",
        min_batch_size: int = 256,
        max_batch_size: int = 2048,
    ) -> None:
        """Describe the model and its batches. Only the workers load it."""
        super().__init__()
        self._model, self._precision = os.fspath(model), precision
        self._batch_sizes = {"min_batch_size": min_batch_size, "max_batch_size": max_batch_size}

    def load_model(self) -> Model:
        """Load the model. Beam calls this once in each worker."""
        return load(self._model, precision=self._precision)

    def run_inference(
        self, batch: Sequence[Any], model: Model, inference_args: dict[str, Any] | None = None
    ) -> Iterable[base.PredictionResult]:
        """Return each record of a batch together with its row."""
        rows = model.predict_records(batch)
        for record, row in zip(batch, rows, strict=True):
            if not isinstance(record, dict) or record.keys().isdisjoint(ID_COLUMNS):
                row["id"] = None  # Its position within this batch would mean nothing.
        return map(base.PredictionResult, batch, rows)

    def batch_elements_kwargs(self) -> dict[str, int]:
        """Return the batch sizes, as arguments for Beam's `BatchElements`."""
        return self._batch_sizes
