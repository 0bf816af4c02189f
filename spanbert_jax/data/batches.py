"""Serves sharded batches. The order of the data depends only on the seed and the step."""

import contextlib
import functools
import math
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, Protocol

import grain
import jax
import numpy as np
from jax.sharding import NamedSharding
from jaxtyping import Integer

_PREFETCHED_BATCHES = 4

Indices = Integer[np.ndarray, " rows"]


class SequenceDataset(Protocol):
    """A data set of fixed-length sequences that can be read by index."""

    def __len__(self) -> int: ...

    def take(self, indices: Indices, seeds: Sequence[str]) -> dict[str, np.ndarray]:
        """Return the sequences at `indices` as named arrays, whose first axis follows `indices`.

        Each sequence has a seed in `seeds`, which decides any random choice in building it.
        """


class PaddedBatch(NamedTuple):
    """A validation batch: its arrays, each sequence's index, and which sequences are real."""

    rows: dict[str, Any]
    row_ids: Any
    real: Any  # False for the filler sequences that complete the last batch.


def shuffled_order(row_count: int, seed: int) -> grain.MapDataset[int]:
    """Return an endless series of the indices below `row_count`, shuffled anew for each epoch.

    Any position in it can be looked up in constant time.
    """
    # Grain adds the epoch to its seed, so neighbouring seeds must be spread apart.
    return grain.MapDataset.range(row_count).shuffle(seed=seed * 0x9E3779B1 % 2**31).repeat()


def training_batches(
    rows: SequenceDataset,
    seed: int,
    batch_size: int,
    updates: range,
    sharding: NamedSharding,
    order: grain.MapDataset[int] | None = None,
    first_position: int = 0,
) -> Generator[dict[str, jax.Array]]:
    """Yield one shuffled training batch for each step, sharded across the devices.

    Args:
        rows: The data set.
        seed: Decides the order and whatever is random within a sequence.
        batch_size: The number of sequences in a batch, over all hosts.
        updates: The steps to yield batches for, counted from 0.
        sharding: How a batch is divided between the devices.
        order: The indices to read, in place of the data set's own shuffled order.
        first_position: How many sequences the run has read before the start of `order`.
    """
    order = shuffled_order(len(rows), seed) if order is None else order

    def read(number: int) -> dict[str, np.ndarray]:
        """Return this host's part of the training batch for step `number`."""
        positions = number * batch_size + local_batch_indices(sharding, batch_size)
        indices = np.array([order[position] for position in positions.tolist()])
        return rows.take(indices, [f"{seed}/{first_position + position}" for position in positions])

    return prefetch_batches(read, updates, sharding)


def validation_batches(
    rows: SequenceDataset, batch_size: int, sharding: NamedSharding
) -> Generator[PaddedBatch]:
    """Yield a data set once, in order, as sharded batches. The last is padded to full size.

    Each batch comes with its sequences' indices, and a mask that is False for the padding.
    """

    def read(number: int) -> PaddedBatch:
        """Return this host's part of validation batch `number`, padded with filler sequences."""
        positions = number * batch_size + local_batch_indices(sharding, batch_size)
        real = positions < len(rows)
        columns = rows.take(np.where(real, positions, 0), list(map(str, positions)))
        return PaddedBatch(columns, positions.astype(np.int32), real)

    return prefetch_batches(read, range(math.ceil(len(rows) / batch_size)), sharding)


def prefetch_batches(
    read: Callable[[int], Any], numbers: range, sharding: NamedSharding
) -> Generator[Any]:
    """Yield the batches with these numbers as sharded arrays, reading ahead in a thread.

    Args:
        read: Returns this host's part of the batch with a given number, as NumPy arrays.
        numbers: The numbers of the batches.
        sharding: How a batch is divided between the devices.
    """
    if not numbers:
        return
    dataset = (
        grain.MapDataset.range(numbers.start, numbers.stop)
        .map(read)
        .to_iter_dataset(grain.ReadOptions(num_threads=1, prefetch_buffer_size=_PREFETCHED_BATCHES))
    )
    with contextlib.closing(iter(dataset)) as iterator:
        for local_batch in iterator:
            yield jax.make_array_from_process_local_data(sharding, local_batch)


@functools.cache
def local_batch_indices(sharding: NamedSharding, batch_size: int) -> Indices:
    """Return the indices within a batch of the sequences that this host's devices hold."""
    slices = sharding.addressable_devices_indices_map((batch_size,)).values()
    return np.unique(np.concatenate([np.arange(batch_size)[index] for index in slices]))
