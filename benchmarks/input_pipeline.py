"""Measures the speed of masking on one core, the padding, and the cost of resuming late.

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
from spanbert_jax.pretraining.inputs.corpus import masking_vocabulary, open_corpus
from spanbert_jax.pretraining.objective import SpanObjective
from spanbert_jax.runtime import storage
from spanbert_jax.training.mesh import batch_sharding, build_mesh
from spanbert_jax.training.sharded_step import Trainer


def measure(corpus_name: str, cache: storage.Path) -> None:
    """Print the three measurements for one corpus, with the paper's batch size and length."""
    config = keys.to_config({"data.train": corpus_name})
    sequences, size = open_corpus(config, cache).train[0], config.train.batch_size
    mesh = build_mesh(config.mesh, jax.devices("cpu")[:1])
    trainer = Trainer(SpanObjective(config, masking_vocabulary(sequences)), config, mesh)

    def first_batch(step: int) -> dict[str, jax.Array]:
        return next(
            training_batches(sequences, 0, size, range(step, step + 1), batch_sharding(mesh))
        )

    batch = first_batch(0)
    masking = timeit.repeat(
        lambda: jax.block_until_ready(trainer.augment(0, 0, batch)), number=5, repeat=9
    )
    early, late = (
        np.median(timeit.repeat(lambda step=step: first_batch(step), number=1, repeat=30))
        for step in (10, 2_000_000)
    )
    counts = sequences.store.token_counts
    print(
        f"{corpus_name}\n"
        f"  masking: {5 * size / np.median(masking):,.0f} sequences of 512 a second on one core\n"
        f"  real positions: {1 - counts[sequences.tokenizer.special.pad] / counts.sum():.1%}\n"
        f"  first batch of {size}: {early * 1e3:.1f} ms at step 10, {late * 1e3:.1f} ms at step "
        f"2,000,000 ({late / early:.2f}x)"
    )


def main() -> None:
    """Measure each corpus that the command line names, on one core."""
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # Before JAX starts its threads.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", nargs="+", default=["builtin:pydoc"])
    with tempfile.TemporaryDirectory() as cache:
        for name in parser.parse_args().corpus:
            measure(name, storage.as_path(cache))


if __name__ == "__main__":
    main()
