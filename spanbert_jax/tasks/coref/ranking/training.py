"""Turns labelled documents into the ranker's training batches."""

import functools
import hashlib
import random
from collections.abc import Iterator, Sequence

from spanbert_jax.data.batches import local_batch_indices, prefetch_batches, shuffled_order
from spanbert_jax.inference.runner import Arrays
from spanbert_jax.tasks.coref.ranking.segments import (
    SegmentedDocument,
    Window,
    batch_windows,
    choose_shape,
)
from spanbert_jax.tasks.custom import TrainingSet
from spanbert_jax.training.job import Batch
from spanbert_jax.training.mesh import batch_sharding
from spanbert_jax.training.sharded_step import Trainer, round_up_batch_size


def training_set(documents: Sequence[SegmentedDocument]) -> TrainingSet:
    """Return the training set of the span-ranking coreference model.

    In each epoch, every non-empty document gives one example: a random run of its segments.
    """
    documents = [document for document in documents if document.segment_count]
    digest = hashlib.sha256()
    for document in documents:
        for array in (document.ids, document.sentence_starts, document.speakers, document.mentions):
            digest.update(array.astype("<i4").tobytes())
    return TrainingSet(len(documents), digest.hexdigest(), functools.partial(_batches, documents))


def _batches(
    documents: Sequence[SegmentedDocument], trainer: Trainer, steps: range
) -> Iterator[Batch]:
    """Return an iterator over the training batches of `steps`, placed on the devices.

    Each example is a random run of consecutive segments from one of the shuffled documents.
    """
    config, sharding = trainer.config, batch_sharding(trainer.mesh)
    batch_size, max_segments = config.train.batch_size, config.coref.training_segments
    order = shuffled_order(len(documents), config.seed)
    local_indices = local_batch_indices(
        sharding, round_up_batch_size(batch_size, config, trainer.mesh)
    )

    def draw_window(position: int) -> Window:
        """Return random consecutive segments of the document at `position` in the shuffle."""
        document = documents[order[position]]
        count = min(max_segments, document.segment_count)
        rng = random.Random(f"{config.seed}/{position}")
        first = int(rng.random() * (document.segment_count - count + 1))
        return Window(document, range(first, first + count))

    def build_batch(step: int) -> Arrays:
        """Return this host's part of the batch of one training step."""
        windows = [draw_window(n) for n in range(step * batch_size, (step + 1) * batch_size)]
        shape = choose_shape(windows, max_segments, config.data.max_length)
        return batch_windows(windows, local_indices, shape, config.coref)

    return prefetch_batches(build_batch, steps, sharding)
