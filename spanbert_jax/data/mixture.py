"""Several sets of rows as one, served in given shares."""

import dataclasses
import functools
import operator
from collections.abc import Sequence

import grain
import numpy as np

from spanbert_jax.data.batches import Indices, Rows, shuffled_order


@dataclasses.dataclass(frozen=True)
class Mixture:
    """The rows are numbered through the parts. Each part goes through epochs of its own."""

    parts: Sequence[Rows]
    weights: Sequence[float] = ()

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def take(self, indices: Indices, seeds: Sequence[str]) -> dict[str, np.ndarray]:
        owners, taken = np.searchsorted(self._firsts, indices, side="right") - 1, []
        for owner in np.unique(owners):
            own = np.flatnonzero(owners == owner)
            rows = indices[own] - self._firsts[owner]
            taken.append(self.parts[owner].take(rows, [seeds[index] for index in own.tolist()]))
        back = np.argsort(np.argsort(owners, kind="stable"))
        return {name: np.concatenate([x[name] for x in taken])[back] for name in taken[0]}

    def order(self, seed: int) -> grain.MapDataset[int]:
        """The parts take even turns, so that every batch holds nearly the given shares."""
        orders = [
            shuffled_order(len(part), seed).map(functools.partial(operator.add, int(first)))
            for part, first in zip(self.parts, self._firsts, strict=False)
        ]
        return grain.MapDataset.mix(orders, list(self.weights)) if orders[1:] else orders[0]

    @functools.cached_property
    def _firsts(self) -> Indices:
        return np.cumsum([0, *map(len, self.parts)])
