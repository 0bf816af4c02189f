"""Cuts a long text into overlapping windows, so that every token has context in one of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_CONTEXT_DIVISOR = 8  # An eighth of a window on each side serves only as context.


class Window(NamedTuple):
    """One window over the tokens of a long text.

    Attributes:
        tokens: The text's tokens that the model sees in this window.
        core: The window's core: the tokens whose outputs are taken from it. The cores of all
            windows cover the text exactly once.
    """

    tokens: slice
    core: slice

    @property
    def core_positions(self) -> slice:
        """The positions of the core in the window's input, which begins with a special token."""
        return slice(
            1 + self.core.start - self.tokens.start, 1 + self.core.stop - self.tokens.start
        )


def windows_over(count: int, room: int, reach: int = 0) -> list[Window]:
    """Return overlapping windows that cover a text.

    Args:
        count: The number of tokens in the text.
        room: The most tokens of the text that a window can hold.
        reach: How many tokens after its core a window must also hold. At most half of `room`.
    """
    context_before = room // _CONTEXT_DIVISOR
    context_after = max(context_before, reach)
    windows, done = [], 0
    while done < count:
        start = max(0, min(done - context_before, count - room))
        stop = min(start + room, count)
        core_stop = stop - context_after if stop < count else stop
        windows.append(Window(slice(start, stop), slice(done, core_stop)))
        done = core_stop
    return windows


def stitch_windows(windows: Sequence[Window], outputs: Sequence[np.ndarray]) -> np.ndarray:
    """Join the outputs for all windows into one array, with each token's output from its core."""
    pairs = zip(windows, outputs, strict=True)
    return np.concatenate([output[window.core_positions] for window, output in pairs])
