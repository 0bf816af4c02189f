"""Prepares a fine-tuning run: reads a task's data, chooses its settings and builds its `Job`."""

import copy
import functools
import hashlib
import math
from typing import Any

from spanbert_jax.config import keys
from spanbert_jax.config.durations import planned_steps
from spanbert_jax.config.keys import Settings
from spanbert_jax.config.schema import LAST_STEP, Config
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.datasets import digest_of
from spanbert_jax.formats.reading import all_documents, read_files
from spanbert_jax.models.weights import Metadata, Params
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import format_count, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks import defaults
from spanbert_jax.tasks.batches import choose_sequence_length, packed_training_set, training_inputs
from spanbert_jax.tasks.creation import (
    create_task,
    files_of,
    learn_metadata,
    metric_of,
    update_context,
)
from spanbert_jax.tasks.cross_validation import CrossValidator
from spanbert_jax.tasks.custom import CustomBatches
from spanbert_jax.tasks.frozen import FrozenLayers
from spanbert_jax.tasks.head_training import train_head_first
from spanbert_jax.tasks.objective import TaskObjective
from spanbert_jax.tasks.splits import split_data
from spanbert_jax.tasks.task import Task
from spanbert_jax.tasks.validation import Validator, score_baselines
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.tokenizers.files import load_tokenizer
from spanbert_jax.tokenizers.template import Input
from spanbert_jax.training.hardware import takes_any_length
from spanbert_jax.training.job import Job
from spanbert_jax.training.sharded_step import Trainer

_MAX_SURVEYED_DOCUMENTS = 10_000


def check_config(config: Config) -> None:
    """Refuse a fine-tuning config that cannot work, before any model or data is read."""
    if config.data.weights:
        raise UserError("data.weights only applies to pre-training. Unset it.")
    task = create_task(config)
    metric_of(task)
    if config.train.best_metric not in (None, LAST_STEP):
        metric_of(task, config.train.best_metric)
    train = config.train
    needs_packing = config.model.head_layers, train.folds, train.head_steps, train.sequence_length
    if isinstance(task, CustomBatches) and any(needs_packing):
        raise UserError(
            "model.head_layers, train.folds, train.head_steps and train.sequence_length do not "
            f"apply to the task {config.task}. Unset them."
        )
    if config.cross_validates and config.train.encoder_layers != 0:
        raise UserError(
            "Cross-validation (train.folds) needs a frozen encoder. Set train.encoder_layers=0, "
            "name validation examples in data.valid, or set train.folds=none to hold some out."
        )


def check_files(config: Config) -> None:
    """Read the training and validation files, in order to report a mistake in them early."""
    files = files_of(create_task(config))
    read_files(files, config.data.train, "data.train")
    if config.data.valid:
        read_files(files, config.data.valid, "data.valid")


def create_job(
    config: Config, metadata: Metadata, tokenizer: Tokenizer | None, cache: storage.Path
) -> tuple[Job, Settings]:
    """Read a task's data, and return everything that the training loop needs.

    Args:
      config: The run's config, whose automatic keys may still be unset.
      metadata: The stored metadata if the run is being resumed, and otherwise an empty dict.
      tokenizer: The tokenizer of `init_from` or of the run that is being resumed, if there is one.
      cache: The folder in which a task may cache the outputs of a frozen encoder.

    Returns:
      The job, and the values that were chosen for unset keys.
    """
    _check_layers(config)
    tokenizer = tokenizer or _tokenizer_for_random_encoder(config)
    task = create_task(config, metadata, tokenizer.with_special_tokens(config.data.special_tokens))
    update_context(task, warn=functools.cache(log.warning))

    labelled = all_documents(read_files(files_of(task), config.data.train, "data.train"))
    chosen = fit_to_data(task, labelled, config)
    # The labels that were just learnt decide how an ambiguous validation file is read.
    valid_by_file = {}
    if config.data.valid:
        valid_by_file = read_files(files_of(task), config.data.valid, "data.valid")
    if config.cross_validates:
        train, valid_by_file = labelled, {"data.train": labelled}
    else:
        train, valid_by_file = split_data(labelled, valid_by_file, config.data)
    valid = all_documents(valid_by_file)

    inputs = training_inputs(task, train)
    _check_validation_data(task, valid_by_file)
    if config.train.auto:
        rules, unset = task.default_rules, config.unset
        if head_first := defaults.choose_head_first(rules, task.context.config, unset, len(inputs)):
            chosen |= _apply(task, head_first)
            inputs = training_inputs(task, train)  # The task may now add examples of its own.
        chosen |= _apply(
            task,
            defaults.choose_from_data(rules, task.context.config, unset, len(inputs), len(valid)),
        )
        if "data.max_length" in chosen and config.train.sequence_length is None:
            chosen |= _apply(task, _choose_packing(task, inputs))

    if config.cross_validates:
        chosen |= _validate_only_at_end(task.context.config, len(inputs))

    frozen = FrozenLayers(task, inputs, cache)
    if isinstance(task, CustomBatches):
        training_set = task.training_set(inputs)
    else:
        training_set = packed_training_set(inputs, frozen.add_vectors)
    if not training_set.size:
        raise UserError(
            "data.train leaves nothing to train on. Add examples to it, or name separate "
            "validation examples in data.valid so that none are held out."
        )
    size = format_count(len(train), "example")
    if training_set.size != len(train):
        size += f" ({format_count(training_set.size, 'input')} to the encoder)"
    if config.cross_validates:
        validator: Validator = CrossValidator(task, train, inputs, frozen, cache)
        log.info(f"Training on all {size}. The score is cross-validated, as data.valid is not set.")
    else:
        validator = Validator(task, valid_by_file, cache, len(inputs), frozen)
        log.info(f"Training on {size}, and validating on {len(valid):,}.")
    if chosen:
        shown = ", ".join(f"{key}={keys.format_value(value)}" for key, value in chosen.items())
        log.info(f"Settings chosen for this encoder and data: {shown}.")

    def prepare(trainer: Trainer, params: Params, step: int) -> Params:
        """Train the head alone if the run begins with that, and fill the cache."""
        if not step and trainer.config.train.head_steps:
            params = train_head_first(task, inputs, cache, trainer, params)
        return frozen.prepare(trainer, params, step)

    best_metric = task.context.config.train.best_metric
    data_description = "".join([training_set.digest, *(document.group for document in valid)])
    job = Job(
        objective=TaskObjective(task),
        tokenizer=task.context.tokenizer,
        metadata=task.metadata,
        data_digest=hashlib.sha256(data_description.encode()).hexdigest(),
        valid_digest=digest_of(valid),
        epoch_size=training_set.size,
        batches=training_set.batches,
        begin=validator.begin,
        prepare=prepare,
        validate=validator.validate,
        check_progress=validator.check_progress,
        write_report=validator.write_report,
        review=validator.review,
        main_metric=metric_of(task),
        best_metric=None if best_metric == LAST_STEP else metric_of(task, best_metric),
    )
    return job, chosen


def fit_to_data(task: Task[Any], documents: Documents, config: Config) -> Settings:
    """Let the task learn its metadata, and choose `data.max_length` if `config` leaves it unset.

    Returns:
      The chosen length as a setting, or no setting.
    """
    learn_metadata(task, documents)
    rules, unset = task.default_rules, config.unset
    if rules.max_length is None or "data.max_length" not in unset:
        return {}
    limit = int(min(config.data.max_length, config.model.max_positions, rules.max_length))
    length = rules.sequence_length(_survey_lengths(task, documents, limit), limit)
    return _apply(task, {"data.max_length": length})


def _apply(task: Task[Any], settings: Settings) -> Settings:
    """Change some settings in the task's config, and return them."""
    update_context(task, config=keys.with_changes(task.context.config, settings))
    return settings


def _choose_packing(task: Task[Any], inputs: list[Input]) -> Settings:
    """Return `train.sequence_length`, unless the device or the task needs its usual length."""
    if not inputs or isinstance(task, CustomBatches) or not takes_any_length():
        return {}
    return {"train.sequence_length": choose_sequence_length(inputs, task.context.config)}


def _check_layers(config: Config) -> None:
    """Refuse layers that the encoder does not have, once its size is known."""
    model, trained = config.model, config.train.encoder_layers
    if model.head_layers and model.head_layers[-1] != model.num_layers:
        raise UserError(
            f"model.head_layers ends with {model.head_layers[-1]}, but the new encoder has "
            f"{model.num_layers} layers. Set model.num_layers to the highest layer that is read."
        )
    if trained is not None and trained > model.num_layers:
        raise UserError(
            f"train.encoder_layers is {trained}, but the model has only "
            f"{format_count(model.num_layers, 'layer')}. Lower it, or unset it to train everything."
        )


def _validate_only_at_end(config: Config, epoch_size: int) -> Settings:
    """Return the interval at which a cross-validated run validates, which is its whole length."""
    if config.train.patience:
        raise UserError(
            "train.patience needs validation examples, but this run is only cross-validated at its "
            "end. Name some in data.valid, or unset train.patience."
        )
    return {"train.valid_every": planned_steps(config.train, epoch_size)}


def _check_validation_data(task: Task[Any], valid_by_file: dict[str, list[Document]]) -> None:
    """Refuse validation data that has unknown labels, or that the main metric cannot score."""
    valid = all_documents(valid_by_file)
    task.encode_documents(valid, with_targets=True)
    # Scoring a file by itself may raise an error too, and every validation will do that.
    for documents in valid_by_file.values() if len(valid_by_file) > 1 else ():
        score_baselines(task, documents)
    for metrics in score_baselines(task, valid).values():
        if task.best_metric not in metrics:
            raise UserError(
                f"The validation data lacks the annotations that {task.best_metric} is computed "
                "from. In data.valid, name a corpus that is annotated like data.train."
            )


def _survey_lengths(task: Task[Any], documents: Documents, limit: int) -> list[int]:
    """Encode a sample of the documents into inputs of up to `limit` tokens; return the lengths."""
    surveyor = copy.copy(task)
    config = keys.with_changes(task.context.config, {"data.max_length": limit})
    update_context(surveyor, config=config, warn=lambda message: None)
    sample = documents[:: math.ceil(len(documents) / _MAX_SURVEYED_DOCUMENTS)]
    return [
        len(model_input.ids)
        for features in surveyor.encode_documents(sample, with_targets=False)
        for model_input in features.input_list
    ]


def _tokenizer_for_random_encoder(config: Config) -> Tokenizer:
    """Return the tokenizer that `data.tokenizer` names, for a run that has no `init_from`."""
    if config.data.tokenizer is None:
        raise UserError(
            "Fine-tuning needs a model to start from. Set --config.init_from to a work directory, "
            "a Hugging Face folder or a hub name."
        )
    log.warning("init_from is not set, so the encoder starts from random weights.")
    return load_tokenizer(config.data.tokenizer)
