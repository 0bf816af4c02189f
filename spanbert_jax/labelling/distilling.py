"""Trains a small model on the probabilities that a large one gives for a pile of texts.

The teacher's labels are written into the work directory, and the student is then an ordinary
fine-tuning run on them. So both halves resume after a kill.
"""

import time
from typing import Any, NamedTuple

from spanbert_jax import runs
from spanbert_jax.api import open_model
from spanbert_jax.config import keys
from spanbert_jax.config.files import read_config
from spanbert_jax.config.schema import Config
from spanbert_jax.document import Document
from spanbert_jax.formats.reading import all_documents, read_files
from spanbert_jax.hub.reading import read_pretrained
from spanbert_jax.labelling.pile import read_pile, with_pile_layout
from spanbert_jax.labelling.stored_vectors import predictor_on_stored_vectors
from spanbert_jax.labelling.suggesting import labelling_of
from spanbert_jax.labelling.teacher_labels import TeacherLabels
from spanbert_jax.models.weights import Pretrained
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks import train as finetuning
from spanbert_jax.tasks.commands import take_sample
from spanbert_jax.tasks.creation import compute_metrics, create_task, files_of, without_warnings
from spanbert_jax.tasks.loading import load_predictor, task_of
from spanbert_jax.tasks.predict import Predictor
from spanbert_jax.training.workdir import Workdir

_CHARACTERS_TO_TIME = 20_000


class Standing(NamedTuple):
    """How good, how fast and how large a model is. An ONNX export's size is not known."""

    score: float
    texts_per_second: float
    parameters: int | None


def student_config(teacher: Pretrained, student: str, overrides: dict[str, str]) -> Config:
    """Return the config of the student's run, still with only the user's own labelled files."""
    labelling, task = labelling_of(teacher, "--teacher"), teacher.config.task
    settings = labelling.student_settings(task_of(teacher).context)
    settings |= {"init_from": student, "train.soft_labels": True, "train.head_steps": 0}
    recipe = "classification" if task == "glue" else task
    config = read_config(f"finetune/{recipe}", overrides)
    config = keys.with_changes(config, {k: v for k, v in settings.items() if k not in overrides})
    if config.data.format:
        raise UserError(
            "data.format would apply to the teacher's labels too. Leave it out. If a file is then "
            "not recognised, first convert it with `spanbert convert --format=spanbert`."
        )
    finetuning.check_config(config)
    return config


def distil(teacher: Pretrained, config: Config, pile: str, workdir: Workdir) -> dict[str, Any]:
    """Label a pile with the teacher, train the student, and return the standing of each."""
    files = files_of(create_task(with_pile_layout(config, pile), teacher.metadata))
    labelled = {
        key: all_documents(read_files(files_of(create_task(config)), names, key)) if names else []
        for key, names in (("data.train", config.data.train), ("data.valid", config.data.valid))
    }
    if not workdir.has_progress():  # A wrong name should not wait for the teacher to finish.
        read_pretrained(str(config.init_from), config.data.tokenizer).check_has_weights("training")
    with workdir.locked():
        predictor = predictor_on_stored_vectors(teacher, may_create=False)
        labels = TeacherLabels(workdir, teacher, predictor, labelled)
        labels.write(lambda: read_pile(files, pile))
    changes = {"data.train": (*config.data.train, str(labels.train_path))}
    if not config.data.valid:
        changes["data.valid"] = (str(labels.valid_path),)
    config = keys.with_changes(config, changes)
    runs.run(config, workdir)

    student = open_model(workdir.path)
    student_predictor = load_predictor(student)
    valid = all_documents(read_files(student_predictor.files, config.data.valid, "data.valid"))
    metric = student_predictor.task.best_metric
    return {
        "metric": metric,
        "scored_on": "data.valid" if labelled["data.valid"] else "the teacher's labels",
        "teacher": _measure(teacher, load_predictor(teacher), valid, metric)._asdict(),
        "student": _measure(student, student_predictor, valid, metric)._asdict(),
    }


def _measure(
    model: Pretrained, predictor: Predictor[Any], valid: list[Document], metric: str
) -> Standing:
    """Score a model on the validation documents, and then time it on the first of them."""
    predictor.task = without_warnings(predictor.task)  # The student's run has already given them.
    predicted = [prediction.document for prediction in predictor.stream(valid, len(valid))]
    score = compute_metrics(predictor.task, valid, predicted)[metric]
    sample = take_sample(valid, lambda document: document.text, _CHARACTERS_TO_TIME)
    for _ in range(2):  # The first pass may compile the model for a new shape.
        started = time.perf_counter()
        list(predictor(sample))
    rate = len(sample) / (time.perf_counter() - started)
    return Standing(score, rate, sum(weight.size for weight in model.weights.values()) or None)
