"""Chooses among spans that clash."""

from collections.abc import Iterable, Iterator

import numpy as np


def fitting(spans: Iterable[tuple[int, int]], length: int, may_nest: bool) -> Iterator[bool]:
    """For each span's first and last place, in order of preference, whether it is kept.

    One may lie within another if `may_nest`, but none cross.
    """
    is_taken = np.zeros(length, bool)
    # The farthest end of the kept spans that start at each place, and the reverse.
    last_from, first_to = np.full(length, -1), np.full(length, length)
    for first, last in spans:
        clashes = is_taken[first : last + 1].any() and (
            not may_nest
            or (last_from[first + 1 : last + 1] > last).any()
            or (first_to[first:last] < first).any()
        )
        if not clashes:
            is_taken[first : last + 1] = True
            last_from[first] = max(last_from[first], last)
            first_to[last] = min(first_to[last], first)
        yield not clashes
