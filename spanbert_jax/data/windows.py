"""Cuts a long run of pieces into overlapping windows, so that each piece has context in one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_CONTEXT_SHARE = 8  # An eighth of a window, on each side.


class Window(NamedTuple):
    pieces: slice
    own: slice  # The pieces that this window speaks for. Together they cover the run once.

    @property
    def own_tokens(self) -> slice:
        """Their places in the window's input, which begins with a special token."""
        return slice(1 + self.own.start - self.pieces.start, 1 + self.own.stop - self.pieces.start)


def windows_over(count: int, room: int, reach: int = 0) -> list[Window]:
    """A window also holds the `reach` pieces after each of its own, which is at most half of it."""
    before, after = room // _CONTEXT_SHARE, max(room // _CONTEXT_SHARE, reach)
    windows, done = [], 0
    while done < count:
        start = max(0, min(done - before, count - room))
        stop = min(start + room, count)
        windows.append(Window(slice(start, stop), slice(done, stop - after * (stop < count))))
        done = windows[-1].own.stop
    return windows


def stitched(windows: Sequence[Window], outputs: Sequence[np.ndarray]) -> np.ndarray:
    """Each piece's output, from the window that owns it."""
    return np.concatenate([x[own.own_tokens] for own, x in zip(windows, outputs, strict=True)])
