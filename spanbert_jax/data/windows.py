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
        """The slice of this window's model outputs that is kept, without the context around it.

        It allows for the special token, such as `[CLS]`, with which the window's input begins.
        """
        return slice(
            1 + self.core.start - self.tokens.start, 1 + self.core.stop - self.tokens.start
        )


def windows_over(count: int, room: int, reach: int = 0) -> list[Window]:
    """Return overlapping windows over a long text, each with a central "core" of tokens.

    The cores cover the text exactly once, and the rest of a window is context for its core.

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
    """Join a model's outputs for overlapping windows into one array with a row for each token.

    Each token's output comes from the one window that has it in its core, or central part.
    """
    pairs = zip(windows, outputs, strict=True)
    return np.concatenate([output[window.core_positions] for window, output in pairs])
