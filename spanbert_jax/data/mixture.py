"""Joins several data sets into one, which serves them in given proportions."""

import dataclasses
import functools
import itertools
import math
import sys
from collections.abc import Sequence

import grain
import numpy as np

from spanbert_jax.data.batches import Indices, SequenceDataset, shuffled_order


@dataclasses.dataclass(frozen=True)
class Mixture:
    """Several data sets as one, with their sequences numbered consecutively.

    Attributes:
        parts: The data sets. Each goes through its own epochs.
        weights: The relative number of sequences to draw from each. A weight may be 0.
        already_read: For each data set, how many groups at the start of its order are skipped.
        group_size: How many consecutive sequences stay together when a data set is shuffled.
    """

    parts: Sequence[SequenceDataset]
    weights: Sequence[float] = ()
    already_read: Sequence[int] = ()
    group_size: int = 1

    def __len__(self) -> int:
        """Return the number of sequences in all the mixed data sets together."""
        return int(self._part_starts[-1])

    def take(self, indices: Indices, seeds: Sequence[str]) -> dict[str, np.ndarray]:
        """Return the sequences at `indices` of several concatenated data sets, as named arrays.

        Each sequence has a seed in `seeds`, which decides any random choice in building it.
        """
        part_numbers = np.searchsorted(self._part_starts, indices, side="right") - 1
        from_parts = []
        for part in np.unique(part_numbers):
            positions = np.flatnonzero(part_numbers == part)
            part_seeds = [seeds[position] for position in positions.tolist()]
            part_indices = indices[positions] - self._part_starts[part]
            from_parts.append(self.parts[part].take(part_indices, part_seeds))
        original_order = np.argsort(np.argsort(part_numbers, kind="stable"))
        return {
            name: np.concatenate([columns[name] for columns in from_parts])[original_order]
            for name in from_parts[0]
        }

    def order(self, seed: int) -> grain.MapDataset[int]:
        """Return an endless shuffled series of indices that mixes the data sets by weight.

        The data sets take regular turns, so that every batch has nearly the right proportions.
        """
        orders = [shuffled_order(len(part) // self.group_size, seed) for part in self.parts]

        def index_of(turn: tuple[int, int]) -> int:
            """Return the index of the sequence that a data set gives after so many others."""
            part, count = turn
            group, place = divmod(count, self.group_size)
            group_index = orders[part][self._first_groups[part] + group]
            assert group_index is not None
            return int(self._part_starts[part]) + group_index * self.group_size + place

        return self._turns().map(index_of)

    def groups_read(self, count: int) -> list[int]:
        """Return how many groups of each data set have been begun after `count` sequences."""
        turns = self._turns()
        counts: dict[int, int] = {}
        # A data set's next turn tells how many sequences it has given before.
        for turn in filter(None, map(turns.__getitem__, itertools.count(count))):
            counts.setdefault(*turn)
            if len(counts) == len(self._used_parts):
                break
        return [
            first + math.ceil(counts.get(part, 0) / self.group_size)
            for part, first in enumerate(self._first_groups)
        ]

    def _turns(self) -> grain.MapDataset[tuple[int, int]]:
        """Return an endless series of (data set, how many sequences it has given before)."""
        turns = [
            grain.MapDataset.range(sys.maxsize).map(functools.partial(_pair, part))
            for part in self._used_parts
        ]
        weights = [weight for weight in self.weights if weight]
        return grain.MapDataset.mix(turns, weights or None) if len(turns) > 1 else turns[0]

    @property
    def _used_parts(self) -> list[int]:
        """The numbers of the data sets whose weight is not 0."""
        return [n for n in range(len(self.parts)) if not self.weights or self.weights[n]]

    @property
    def _first_groups(self) -> Sequence[int]:
        """The place in its shuffled order at which each data set starts."""
        return self.already_read or [0] * len(self.parts)

    @functools.cached_property
    def _part_starts(self) -> Indices:
        """The index of each mixed data set's first sequence, followed by the total length."""
        return np.cumsum([0, *map(len, self.parts)])


def _pair(part: int, count: int) -> tuple[int, int]:
    """Return a data set's number together with a count of its sequences."""
    return part, count
