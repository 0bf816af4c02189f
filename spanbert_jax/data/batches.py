"""Serves sharded batches. The data order is a function of the seed and the step alone."""

import contextlib
import functools
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, Protocol

import grain
import jax
import numpy as np
from jax.sharding import NamedSharding
from jaxtyping import Integer

_PREFETCHED_BATCHES = 4

Indices = Integer[np.ndarray, " rows"]


class Rows(Protocol):
    """A dataset of fixed-shape rows with random access."""

    def __len__(self) -> int: ...

    def take(self, indices: Indices, seeds: Sequence[str]) -> dict[str, np.ndarray]:
        """A seed for each row decides whatever is random in it."""


class PaddedBatch(NamedTuple):
    rows: dict[str, Any]
    row_ids: Any
    real: Any  # False for the filler that completes the last batch.


def shuffled_order(row_count: int, seed: int) -> grain.MapDataset[int]:
    """Endless, with a new permutation for each epoch, and random access in constant time."""
    # Grain adds the epoch to its seed, so neighbouring seeds must be spread apart.
    return grain.MapDataset.range(row_count).shuffle(seed=seed * 0x9E3779B1 % 2**31).repeat()


def training_batches(
    rows: Rows,
    seed: int,
    batch_size: int,
    updates: range,
    sharding: NamedSharding,
    order: grain.MapDataset[int] | None = None,
) -> Generator[dict[str, jax.Array]]:
    order = shuffled_order(len(rows), seed) if order is None else order

    def read(number: int) -> dict[str, np.ndarray]:
        positions = number * batch_size + own_rows(sharding, batch_size)
        indices = np.array([order[position] for position in positions.tolist()])
        return rows.take(indices, [f"{seed}/{position}" for position in positions])

    return serve(read, updates, sharding)


def each_row_once(rows: Rows, batch_size: int, sharding: NamedSharding) -> Generator[PaddedBatch]:
    def read(number: int) -> PaddedBatch:
        positions = number * batch_size + own_rows(sharding, batch_size)
        real = positions < len(rows)
        taken = rows.take(np.where(real, positions, 0), list(map(str, positions)))
        return PaddedBatch(taken, positions.astype(np.int32), real)

    return serve(read, range(-(-len(rows) // batch_size)), sharding)


def serve(read: Callable[[int], Any], numbers: range, sharding: NamedSharding) -> Generator[Any]:
    """`read` gives this host's rows of a numbered batch. It runs ahead, in a thread."""
    if not numbers:
        return
    dataset = (
        grain.MapDataset.range(numbers.start, numbers.stop)
        .map(read)
        .to_iter_dataset(grain.ReadOptions(num_threads=1, prefetch_buffer_size=_PREFETCHED_BATCHES))
    )
    with contextlib.closing(iter(dataset)) as iterator:
        for local in iterator:
            yield jax.make_array_from_process_local_data(sharding, local)


@functools.cache
def own_rows(sharding: NamedSharding, rows: int) -> Indices:
    """The rows of a batch that this host's devices hold."""
    slices = sharding.addressable_devices_indices_map((rows,)).values()
    return np.unique(np.concatenate([np.arange(rows)[index] for index in slices]))
