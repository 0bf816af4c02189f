"""Chooses among spans that overlap."""

from collections.abc import Iterable, Iterator

import numpy as np


def keep_compatible_spans(
    spans: Iterable[tuple[int, int]], length: int, may_nest: bool
) -> Iterator[bool]:
    """Select spans greedily, and yield for each whether it is kept.

    A span is dropped if it overlaps one that was kept before it, unless they nest and may do so.

    Args:
      spans: The first and last position of each span, with the preferred spans first.
      length: The number of positions.
      may_nest: Whether one span may lie within another. Spans that cross always clash.
    """
    is_covered = np.zeros(length, bool)
    # The farthest end of the kept spans that start at each position, and the reverse.
    last_from = np.full(length, -1)
    first_to = np.full(length, length)
    for first, last in spans:
        clashes = is_covered[first : last + 1].any() and (
            not may_nest
            or (last_from[first + 1 : last + 1] > last).any()
            or (first_to[first:last] < first).any()
        )
        if not clashes:
            is_covered[first : last + 1] = True
            last_from[first] = max(last_from[first], last)
            first_to[last] = min(first_to[last], first)
        yield not clashes
