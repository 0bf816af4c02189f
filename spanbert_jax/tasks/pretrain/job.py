"""Sets up pre-training on a corpus."""

import functools
from collections.abc import Iterator

import jax
import numpy as np

from spanbert_jax import hosts, storage
from spanbert_jax.config import Config
from spanbert_jax.console import log
from spanbert_jax.data.batches import Rows, each_row_once, training_batches
from spanbert_jax.data.corpus import masking_vocabulary, open_corpus, text_counts, unigram_entropy
from spanbert_jax.data.tokenizer import Tokenizer
from spanbert_jax.model.blueprint import Params, Weights
from spanbert_jax.tasks.pretrain.objective import Pretraining
from spanbert_jax.training.job import Job
from spanbert_jax.training.mesh import row_sharding
from spanbert_jax.training.monitor import summarise
from spanbert_jax.training.step import Means, Programs, count_microbatches
from spanbert_jax.training.stopping import interruptible
from spanbert_jax.training.task import Batch

_NEW_HEAD_SCALE = 0.3


def pretraining_job(config: Config, tokenizer: Tokenizer | None, cache: storage.Path) -> Job:
    corpus = open_corpus(config, cache, tokenizer)
    log.info(f"Unigram entropy: {unigram_entropy(corpus.train):.3f} nats.")
    hosts.together(corpus.fetch)
    train, valid = corpus.examples()

    def batches(programs: Programs, updates: range) -> Iterator[Batch]:
        size, sharding = config.train.batch_size, row_sharding(programs.mesh)
        return training_batches(train, config.seed, size, updates, sharding)

    return Job(
        task=Pretraining(config, masking_vocabulary(corpus.train)),
        tokenizer=corpus.tokenizer,
        head={},
        data_digest=corpus.digest,
        epoch_size=len(corpus.train),
        batches=batches,
        validate=lambda programs, params: summarise(measure_rows(programs, params, valid)),
        new_weights=_quiet_heads(text_counts(corpus.train), config.model.hidden_size),
    )


def measure_rows(programs: Programs, params: Params, rows: Rows) -> Means:
    """Counts every row exactly once, on any number of devices, with masks that never change."""
    size = programs.config.train.batch_size
    size //= count_microbatches(size, programs.config, programs.mesh)
    parts = (
        jax.tree.map(np.float64, jax.device_get(programs.validate(params, *batch)))
        for batch in interruptible(each_row_once(rows, size, row_sharding(programs.mesh)))
    )
    return functools.reduce(functools.partial(jax.tree.map, np.add), parts)


def _quiet_heads(piece_counts: np.ndarray, hidden_size: int) -> Weights:
    """A new head on a trained encoder starts out predicting little but the pieces' frequencies.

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
