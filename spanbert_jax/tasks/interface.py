"""What a task offers its users beyond training: Python methods, output files and diagnostics."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from spanbert_jax.config.keys import Settings
from spanbert_jax.document import Document, Documents
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.features import Prediction
from spanbert_jax.tasks.metrics import Comparison

Compare = Callable[[Document, Document, Context[Any]], Iterable[Comparison]]


def compare_labels(gold: Document, predicted: Document, _: Context[Any]) -> Iterator[Comparison]:
    """Yield one row that sets a document's gold label beside its predicted label."""
    is_correct = None if gold.label is None else gold.label == predicted.label
    texts = {"text": gold.text, "text_pair": gold.pair}
    yield Comparison(texts, gold.label, predicted.label, None, is_correct)


def label_row(prediction: Prediction, _: Context[Any]) -> dict[str, Any]:
    """Return a predicted label as the field `prediction` of a row."""
    return {"prediction": prediction.document.label}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Labelling:
    """How a task's model helps to label text, for `spanbert suggest` and `spanbert distil`.

    Attributes:
      doubts: Returns how unsure the model is in one text, by what it is unsure about, such as a
        name or a class. The values of different texts can be compared.
      teach: Returns the document from which a student learns. Its `scores` are the probabilities
        that the student should give its labels.
      student_settings: Returns the config keys that make a student's task the same as this model's.
      label_names: Returns the model's labels under the keys "classes", "types" and "relations", as
        far as it has them.
    """

    doubts: Callable[[Prediction, Context[Any]], dict[str, float]]
    teach: Callable[[Prediction, Context[Any]], Document]
    student_settings: Callable[[Context[Any]], Settings]
    label_names: Callable[[Context[Any]], dict[str, list[str]]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Interface:
    """How the commands and a loaded model present a task. The defaults suit a user's task.

    Attributes:
      methods: The functions behind a loaded model's methods, such as `tag`, by name. Each takes a
        `Predictor` and then the method's arguments. Without any, the model has `predict`.
      predict_files: Replaces the default of `spanbert predict`, which writes the predictions in the
        input's format. It takes a `Predictor`, the input, the output and the task's flags.
      to_row: Returns a prediction as the fields of a row of JSON Lines or Parquet.
      writes_folders: Whether `predict` may write a folder with one file for each input file.
      keys_in_programs: Config keys that may change after training, except in an ONNX export, whose
        graphs they are built into.
      compare: Sets a gold document beside a predicted one, for `predict --side-by-side`.
      decisions: Like `compare`, but for two models' predictions, to check an export. It yields only
        the predictions that matter, and so leaves out default ones such as "no relation". If it is
        None, `compare` is used.
      baselines: Returns trivial predictions for some gold documents, each under a description such
        as "finding nothing". A run that scores no better than these gets a warning.
      mistakes: Like `compare`, but for the report of what a trained model still gets wrong. If it
        is None, there is no such report.
      error_kinds: Counts the errors of some predicted documents by their kind, for that report.
      labelling: How the model helps to label text, or None if it cannot.
      benchmarks: Further names that `score --task` accepts, with the config keys that each implies.
    """

    methods: Mapping[str, Callable[..., Any]] = dataclasses.field(default_factory=dict)
    predict_files: Callable[..., None] | None = None
    to_row: Callable[[Prediction, Context[Any]], dict[str, Any]] = label_row
    writes_folders: bool = False
    keys_in_programs: tuple[str, ...] = ()
    compare: Compare = compare_labels
    decisions: Compare | None = None
    baselines: Callable[[Documents], dict[str, list[Document]]] | None = None
    mistakes: Compare | None = None
    error_kinds: Callable[[Documents, Documents], dict[str, int]] | None = None
    labelling: Labelling | None = None
    benchmarks: Mapping[str, Settings] = dataclasses.field(default_factory=dict)
