"""Checks a pre-training run, and hands the loop its job."""

import functools
import shlex
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from jax.sharding import Mesh

from spanbert_jax.config import keys
from spanbert_jax.config.keys import Settings
from spanbert_jax.config.pretraining import MaskingConfig
from spanbert_jax.config.registry import LOSSES, SCHEMES
from spanbert_jax.config.schema import LAST_STEP, Config
from spanbert_jax.data.sources import Source
from spanbert_jax.masking.schemes import PHRASE_FIELDS
from spanbert_jax.models.weights import Params, Weights
from spanbert_jax.pretraining import recipe
from spanbert_jax.pretraining.corpus import open_corpus
from spanbert_jax.pretraining.evaluation import measure_rows
from spanbert_jax.pretraining.labelled import task_of_source
from spanbert_jax.pretraining.selection import LEAST_LENGTH
from spanbert_jax.runtime import hosts, storage
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.base import Tokenizer
from spanbert_jax.training.job import Job, Metrics
from spanbert_jax.training.memory import check_fits
from spanbert_jax.training.mesh import check_batch_divides
from spanbert_jax.training.metric_direction import Metric, metric_with_direction
from spanbert_jax.training.step import Trainer

_NEW_HEAD_SCALE = 0.3
_BYTES_PER_TOKEN = 16  # The least that a batch and its masks take.


def check_batches(config: Config, unset: Collection[str], mesh: Mesh) -> None:
    rows, length = config.train.batch_size, config.data.max_length
    if config.train.auto and "train.batch_size" in unset:
        rows = mesh.size  # It is chosen to divide.
    check_batch_divides(rows, mesh)
    needed = _BYTES_PER_TOKEN * rows * length // mesh.size
    check_fits(mesh, needed, f"Batches of {rows:,} rows", "Lower train.batch_size")


def check_settings(config: Config) -> None:
    if not config.data.train:
        raise UserError("data.train names no corpus. Set it with --config.data.train=PATH.")
    if config.train.auto and not config.init_from:
        raise UserError(
            "Adapting needs an encoder to start from. Set --config.init_from to a work "
            "directory, a Hugging Face folder or a hub name."
        )
    SCHEMES.entry(scheme := config.masking.scheme)
    is_unfit = scheme in PHRASE_FIELDS or config.data.max_length < LEAST_LENGTH
    if config.objective.selection_weight and is_unfit:
        raise UserError(
            f"Span selection needs rows of at least {LEAST_LENGTH} tokens, and a masking "
            "scheme without phrases. Change those, or set objective.selection_weight=0."
        )
    if config.train.best_metric and config.train.best_metric != LAST_STEP:
        metric_with_direction(config.train.best_metric)
    for name in config.objective.losses:
        LOSSES.entry(name)


def job_for(
    config: Config, unset: Collection[str], tokenizer: Tokenizer | None, cache: storage.Path
) -> tuple[Job, Settings]:
    """Also gives what it has chosen for the keys that are unset."""
    corpus = open_corpus(config, cache, tokenizer)
    log.info(f"Unigram entropy: {corpus.unigram_entropy():.3f} nats.")
    hosts.together(corpus.fetch)
    train, valid = corpus.examples()
    chosen = recipe.chosen_settings(config, unset, len(train)) if config.train.auto else {}
    config = keys.changed(config, chosen)
    if config.train.auto:
        log.info(recipe.described(config, len(train)))
    corpus.describe_mixture(config)
    objective = corpus.objective(config)
    quiet_heads = _quiet_heads(corpus.piece_counts(), config.model.hidden_size)

    @functools.cache
    def validator(trainer: Trainer) -> Trainer:
        if config.objective.validation == "as_trained" or config.masking == MaskingConfig():
            return trainer
        return Trainer(objective.with_paper_masking(), trainer.config, trainer.mesh)

    def validate(trainer: Trainer, params: Params) -> Metrics:
        return measure_rows(validator(trainer), params, valid).metrics()

    def review(results: Metrics, config: Config, workdir: str) -> None:
        if config.train.auto:
            command = _compare_command(config, workdir, corpus.sources)
            log.info(f"To see whether this helped, fine-tune both models:\n  {command}")

    best_metric = config.train.best_metric or ("loss" if config.train.patience else None)
    job = Job(
        objective=objective,
        tokenizer=corpus.tokenizer,
        metadata={},
        data_digest="-".join(x.digest for x in (corpus, objective.lexicon) if x),
        epoch_size=len(train),
        batches=lambda trainer, updates: corpus.batches(config, updates, trainer.mesh),
        row_shapes=objective.row_shapes(),
        validate=validate,
        new_weights=quiet_heads if config.init_from or config.objective.unigram_start else {},
        main_metric=Metric("loss", higher_is_better=False),
        best_metric=None
        if best_metric in (None, LAST_STEP)
        else metric_with_direction(str(best_metric)),
        validates_at_start=True,
        review=review,
    )
    return job, chosen


def prepare(config: Config, tokenizer: Tokenizer | None) -> dict[str, Any]:
    corpus = open_corpus(config, hosts.cache_folder(config.cache_dir), tokenizer)
    stores = [rows.store for rows in corpus.train]
    return {
        "store": ",".join(str(store.folder) for store in stores),
        "documents": sum(store.documents for store in stores),
        "train_rows": sum(map(len, corpus.train)),
        "valid_rows": sum(map(len, corpus.valid)),
        "vocab_size": len(corpus.tokenizer.pieces),
        "unigram_entropy": corpus.unigram_entropy(),
    }


def _compare_command(config: Config, workdir: str, sources: Sequence[Source]) -> str:
    """It is complete where the corpus was itself labelled for one task."""
    tasks = {task_of_source(source) for source in sources}
    task = tasks.pop() if len(tasks) == 1 else None
    data = ",".join(config.data.train) if task else "YOUR_LABELS"
    flags = f"--config=finetune/{task or 'TASK'}", f"--config.data.train={data}"
    return shlex.join(["spanbert", "compare", str(config.init_from), workdir, *flags])


def _quiet_heads(piece_counts: np.ndarray, hidden_size: int) -> Weights:
    """A new head starts out predicting little but the pieces' frequencies.

    At full scale its random scores would send large, meaningless gradients into the encoder.
    """
    smoothed = piece_counts + 0.5
    bias = np.log(smoothed / smoothed.sum()).astype(np.float32)
    scale = np.full(hidden_size, _NEW_HEAD_SCALE, np.float32)
    return {
        "mlm.bias": bias,
        "mlm.norm.scale": scale,
        "sbo.bias": bias,
        "sbo.second_norm.scale": scale,
    }
