"""Checks the config of a pre-training run, and assembles the job that the training loop runs."""

import functools
import shlex
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from jax.sharding import Mesh

from spanbert_jax.config import keys
from spanbert_jax.config.keys import Settings
from spanbert_jax.config.pretraining import MaskingConfig
from spanbert_jax.config.registry import SCHEMES
from spanbert_jax.config.schema import LAST_STEP, Config
from spanbert_jax.data.sources import Source
from spanbert_jax.masking.schemes import PHRASE_FIELDS
from spanbert_jax.models.weights import Params, Weights
from spanbert_jax.pretraining import adapting
from spanbert_jax.pretraining.context import ModelReader
from spanbert_jax.pretraining.inference.evaluation import measure_dataset
from spanbert_jax.pretraining.inputs.corpus import NO_CORPUS_MESSAGE, open_corpus
from spanbert_jax.pretraining.inputs.labelled import task_of_source
from spanbert_jax.pretraining.inputs.queries import MIN_SEQUENCE_LENGTH
from spanbert_jax.pretraining.loss import loss_weights
from spanbert_jax.pretraining.phases import build_phases, naming_phase, plan_phases
from spanbert_jax.runtime import hosts, storage
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.training.job import Job, Metrics
from spanbert_jax.training.memory import check_fits
from spanbert_jax.training.mesh import check_batch_divides
from spanbert_jax.training.metric_direction import Metric, metric_with_direction
from spanbert_jax.training.sharded_step import Trainer

_NEW_HEAD_SCALE = 0.3
_MIN_BYTES_PER_TOKEN = 16  # The memory of a batch and its masks.


def check_batch_size(config: Config, unset: Collection[str], mesh: Mesh) -> None:
    """Refuse a batch size that does not divide among the devices, or does not fit in memory.

    Args:
      config: The run's config.
      unset: The keys that the user has left for the run to choose.
      mesh: The devices.
    """
    batch_size = config.train.batch_size
    if config.train.auto and "train.batch_size" in unset:
        batch_size = mesh.size  # The run will choose a multiple of this.
    check_batch_divides(batch_size, mesh)
    needed = _MIN_BYTES_PER_TOKEN * batch_size * config.data.max_length // mesh.size
    check_fits(mesh, needed, f"Batches of {batch_size:,} sequences", "Lower train.batch_size")
    for number, phase in enumerate(plan_phases(config), 1):
        with naming_phase(number):
            check_batch_size(phase.config, unset, mesh)


def check_settings(config: Config) -> None:
    """Refuse a pre-training config that cannot work, before any data is read."""
    if not config.data.train:
        raise UserError(NO_CORPUS_MESSAGE)
    if config.train.auto and not config.init_from:
        raise UserError(
            "Adapting needs an encoder to start from, since it continues a model's pre-training. "
            "Set --config.init_from to a work directory, a Hugging Face folder or a hub name."
        )
    SCHEMES.entry(config.masking.scheme)
    if config.objective.selection_weight:
        _check_span_selection(config)
    _check_losses(config)
    _best_metric(config)
    for number, phase in enumerate(plan_phases(config), 1):
        with naming_phase(number):
            check_settings(phase.config)


def _check_losses(config: Config) -> None:
    """Raise a `UserError` if no loss is switched on, or if one has no model to compare with."""
    if not loss_weights(config):
        raise UserError(
            "Every loss has the weight 0, so there is nothing to train. Raise "
            "objective.mlm_weight, or the weight of another loss."
        )
    if config.objective.anchor_weight and not config.init_from:
        raise UserError(
            "objective.anchor_weight keeps the encoder near the model that it starts from, but "
            "this run starts from random weights. Set init_from, or objective.anchor_weight=0."
        )


def _check_span_selection(config: Config) -> None:
    """Raise a `UserError` if the length or the masking scheme conflicts with span selection.

    Span selection is the pre-training task of finding the span of a passage that a generated
    question, the query, asks about.
    """
    switch_off = (
        "or set objective.selection_weight=0 to switch off span selection, the loss that trains "
        "on generated questions."
    )
    if config.data.max_length < MIN_SEQUENCE_LENGTH:
        raise UserError(
            f"Span selection needs sequences of at least {MIN_SEQUENCE_LENGTH} tokens. Raise "
            f"data.max_length, {switch_off}"
        )
    if config.masking.scheme in PHRASE_FIELDS:
        raise UserError(
            "Span selection needs a masking scheme without phrases (named entities or noun "
            f"phrases), not {config.masking.scheme}. Set masking.scheme=spans, {switch_off}"
        )


def create_job(
    config: Config,
    unset: Collection[str],
    tokenizer: Tokenizer | None,
    cache: storage.Path,
    read_model: ModelReader,
) -> tuple[Job, Settings]:
    """Open the corpus, and assemble the job that the training loop runs to pre-train on it.

    Args:
      config: The run's config.
      unset: The keys that the user has left for the run to choose.
      tokenizer: That of the starting model or of the run that is resumed, if there is one.
      cache: The folder in which prepared corpora are kept.
      read_model: Reads a trained model, for a loss that loads one.

    Returns:
      The job, and the values that were chosen for unset keys.
    """
    corpus = open_corpus(config, cache, tokenizer)
    log.info(
        f"Unigram entropy: {corpus.unigram_entropy():.3f} (the loss of guessing a token from its "
        "frequency alone)."
    )
    hosts.on_all_hosts(corpus.check_shards)
    train, valid = corpus.datasets()
    chosen = adapting.choose_from_corpus(config, unset, len(train)) if config.train.auto else {}
    config = keys.with_changes(config, chosen)
    if config.train.auto:
        log.info(adapting.describe_run(config, len(train)))
    if not config.train.phases:
        corpus.log_mixture(config)
    objective = corpus.objective(config, read_model)
    new_weights: Weights = {}
    if config.init_from or config.objective.unigram_start:
        new_weights = _unigram_head_weights(corpus.token_counts(), config.model.hidden_size)

    @functools.cache
    def validation_trainer(trainer: Trainer) -> Trainer:
        """Return the trainer to validate with, which by default masks as SpanBERT's paper does."""
        if config.objective.validation == "as_trained" or config.masking == MaskingConfig():
            return trainer
        return Trainer(objective.with_paper_masking(), trainer.config, trainer.mesh)

    def validate(trainer: Trainer, params: Params) -> Metrics:
        """Return the pre-training losses and metrics of `params` on the validation sequences."""
        return measure_dataset(validation_trainer(trainer), params, valid).metrics()

    def suggest_comparison(results: Metrics, config: Config, workdir: str) -> None:
        """After adapting an encoder, log a command that tests whether it now fine-tunes better."""
        if config.train.auto:
            command = _compare_command(config, workdir, corpus.sources)
            log.info(f"To see whether this helped, fine-tune both models:\n  {command}")

    job = Job(
        objective=objective,
        tokenizer=corpus.tokenizer,
        metadata={},
        data_digest="-".join(part.digest for part in (corpus, objective.lexicon) if part),
        valid_digest=hosts.on_leader(corpus.digest_validation_tokens),
        epoch_size=len(train),
        batches=lambda trainer, updates: corpus.batches(config, updates, trainer.mesh),
        sequence_shapes=objective.sequence_shapes(),
        phases=build_phases(config, corpus, objective) if config.train.phases else (),
        validate=validate,
        new_weights=new_weights,
        main_metric=Metric("loss", higher_is_better=False),
        best_metric=_best_metric(config),
        validates_at_start=True,
        review=suggest_comparison,
    )
    return job, chosen


def prepare_corpus(config: Config, tokenizer: Tokenizer | None) -> dict[str, Any]:
    """Tokenise and pack a config's corpus into the cache, and return a summary of the result."""
    corpus = open_corpus(config, hosts.cache_folder(config.cache_dir), tokenizer)
    stores = [part.store for part in corpus.train]
    return {
        "store": ",".join(str(store.folder) for store in stores),
        "documents": sum(store.documents for store in stores),
        "train_rows": sum(map(len, corpus.train)),
        "valid_rows": sum(map(len, corpus.valid)),
        "vocab_size": len(corpus.tokenizer.vocabulary),
        "unigram_entropy": corpus.unigram_entropy(),
    }


def _best_metric(config: Config) -> Metric | None:
    """Return the metric that picks the checkpoint to keep, or None if the last one is kept."""
    name = config.train.best_metric or ("loss" if config.train.patience else LAST_STEP)
    if name == LAST_STEP:
        return None
    losses = loss_weights(config)
    if name != "loss" and not name.removeprefix("weighted_").startswith(
        tuple(f"{loss}_" for loss in losses)
    ):
        choices = ", ".join(["loss", *(f"{loss}_loss" for loss in losses)])
        raise UserError(
            f"train.best_metric must be one of {choices} or an accuracy that this run logs, not "
            f"{name!r}. Change it, or leave it unset."
        )
    return metric_with_direction(name)


def _compare_command(config: Config, workdir: str, sources: Sequence[Source]) -> str:
    """Return the `spanbert compare` command that fine-tunes the starting and the adapted model.

    It has placeholders for the task and the labels, unless the corpus was labelled for one task.
    """
    tasks = {task_of_source(source) for source in sources}
    task = tasks.pop() if len(tasks) == 1 else None
    data = ",".join(config.data.train) if task else "YOUR_LABELS"
    flags = f"--config=finetune/{task or 'TASK'}", f"--config.data.train={data}"
    return shlex.join(["spanbert", "compare", str(config.init_from), workdir, *flags])


def _unigram_head_weights(token_counts: np.ndarray, hidden_size: int) -> Weights:
    """Return initial weights with which new masked-token heads predict the tokens' frequencies.

    The heads are those of masked language modelling and the span boundary objective. Their biases
    are the log frequencies. Their last norms start small, since at full scale their random scores
    would send large, meaningless gradients into the encoder.
    """
    smoothed = token_counts + 0.5
    bias = np.log(smoothed / smoothed.sum()).astype(np.float32)
    scale = np.full(hidden_size, _NEW_HEAD_SCALE, np.float32)
    return {
        "mlm.bias": bias,
        "mlm.norm.scale": scale,
        "sbo.bias": bias,
        "sbo.second_norm.scale": scale,
    }
