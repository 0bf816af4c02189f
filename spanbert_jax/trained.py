"""What can be done with any trained model, whether it is pre-trained or fine-tuned for a task."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from spanbert_jax.data.record_stream import STANDARD_STREAM
from spanbert_jax.models.weights import Pretrained
from spanbert_jax.pretraining.inference.pretrained_encoder import PretrainedEncoder
from spanbert_jax.runtime import storage
from spanbert_jax.tasks import commands
from spanbert_jax.tasks.commands import Agreement
from spanbert_jax.tasks.loading import load_predictor, task_of
from spanbert_jax.tasks.metrics import Metrics
from spanbert_jax.tasks.predict import Predictor

if TYPE_CHECKING:
    from spanbert_jax.training.programs import Program

ReadyModel = PretrainedEncoder | Predictor[Any]


def open_for_input(model: Pretrained, source: str) -> ReadyModel:
    """Return the part of a model that handles the files in `source`.

    That is a fine-tuned model's predictor. A pre-trained model handles text itself, and questions
    with the question answering head that span selection has trained, if it has one.
    """
    if not model.config.is_pretraining:
        return load_predictor(model)
    encoder = PretrainedEncoder(model)
    if source == STANDARD_STREAM:  # It cannot be read twice, to find out whether it has questions.
        return encoder.question_answerer or encoder
    return encoder.question_answerer_for(source) or encoder


def evaluate(model: ReadyModel, data: str) -> Metrics:
    """Return a task's metrics on labelled files, or a pre-trained model's losses on a corpus."""
    return commands.evaluate(model, data) if isinstance(model, Predictor) else model.evaluate(data)


def predict_files(
    model: ReadyModel, source: str, output: storage.Path, flags: dict[str, Any]
) -> None:
    """Write a task's predictions, or a pre-trained model's candidates for each [MASK]."""
    if isinstance(model, Predictor):
        commands.predict_files(model, source, output, flags)
    else:
        model.fill_files(source, output)


def measure_agreement(original: Any, other: Any, source: str) -> Agreement:
    """Compare the results of two versions of a model, such as its float and its int8 version."""
    if isinstance(original, Predictor):
        return commands.measure_agreement(original, other, source)
    return original.measure_agreement(other, source)


def all_programs(model: Pretrained) -> dict[str, Program]:
    """Return every computation behind a model's methods, by name, for an export to ONNX."""
    from spanbert_jax.tasks.model import programs_of

    encoder = PretrainedEncoder(model)
    programs = encoder.programs()
    if not model.config.is_pretraining:
        return programs | programs_of(task_of(model))
    if encoder.question_answerer:
        return programs | programs_of(encoder.question_answerer.task)
    return programs
