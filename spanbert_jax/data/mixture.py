"""Joins several data sets into one, which serves them in given proportions."""

import dataclasses
import functools
import operator
from collections.abc import Sequence

import grain
import numpy as np

from spanbert_jax.data.batches import Indices, SequenceDataset, shuffled_order


@dataclasses.dataclass(frozen=True)
class Mixture:
    """Several data sets as one, with their sequences numbered consecutively.

    Attributes:
        parts: The data sets. Each goes through its own epochs.
        weights: The relative number of sequences to draw from each.
    """

    parts: Sequence[SequenceDataset]
    weights: Sequence[float] = ()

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
        orders = [
            shuffled_order(len(part), seed).map(functools.partial(operator.add, int(first)))
            for part, first in zip(self.parts, self._part_starts, strict=False)
        ]
        return grain.MapDataset.mix(orders, list(self.weights)) if len(orders) > 1 else orders[0]

    @functools.cached_property
    def _part_starts(self) -> Indices:
        """The index of each mixed data set's first sequence, followed by the total length."""
        return np.cumsum([0, *map(len, self.parts)])
