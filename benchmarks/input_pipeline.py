"""Masking rate on one core, the fill of the rows, and the cost of resuming late in a run.

python -m benchmarks.input_pipeline [--corpus=PATH ...]
"""

import argparse
import os
import tempfile
import timeit

import jax
import numpy as np

from spanbert_jax.config import keys
from spanbert_jax.data.batches import training_batches
from spanbert_jax.pretraining.corpus import masking_vocabulary, open_corpus
from spanbert_jax.pretraining.objective import SpanObjective
from spanbert_jax.runtime import storage
from spanbert_jax.training.mesh import build_mesh, row_sharding
from spanbert_jax.training.step import Trainer


def measure(corpus_name: str, cache: storage.Path) -> None:
    config = keys.to_config({"data.train": corpus_name})
    rows, size = open_corpus(config, cache).train[0], config.train.batch_size
    mesh = build_mesh(config.mesh, jax.devices("cpu")[:1])
    trainer = Trainer(SpanObjective(config, masking_vocabulary(rows)), config, mesh)

    def first_batch(done: int) -> dict[str, jax.Array]:
        return next(training_batches(rows, 0, size, range(done, done + 1), row_sharding(mesh)))

    batch = first_batch(0)
    masking = timeit.repeat(
        lambda: jax.block_until_ready(trainer.augment(0, 0, batch)), number=5, repeat=9
    )
    early, late = (
        np.median(timeit.repeat(lambda done=done: first_batch(done), number=1, repeat=30))
        for done in (10, 2_000_000)
    )
    counts = rows.store.piece_counts
    print(
        f"{corpus_name}\n"
        f"  masking: {5 * size / np.median(masking):,.0f} rows of 512 a second on one core\n"
        f"  real positions: {1 - counts[rows.tokenizer.special.pad] / counts.sum():.1%}\n"
        f"  first batch of {size}: {early * 1e3:.1f} ms at step 10, {late * 1e3:.1f} ms at step "
        f"2,000,000 ({late / early:.2f}x)"
    )


def main() -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # Before JAX starts its threads.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", nargs="+", default=["builtin:pydoc"])
    with tempfile.TemporaryDirectory() as cache:
        for name in parser.parse_args().corpus:
            measure(name, storage.as_path(cache))


if __name__ == "__main__":
    main()
