"""From the scores of all candidates to entities that do not clash."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from spanbert_jax.data.windows import Window
from spanbert_jax.tasks.entities.candidates import NO_CANDIDATE, Classes
from spanbert_jax.tasks.entities.documents import Found


class Prediction(NamedTuple):
    found: Found
    loss: float  # Summed over the words.
    words: int


class Candidate(NamedTuple):
    chance: float
    first: int
    last: int
    type: int


def likely(
    log_chances: Float[np.ndarray, "tokens widths classes"],
    classes: Classes,
    window: Window,
    threshold: float,
) -> tuple[list[Candidate], float]:
    """The window's candidates that are an entity with more than that probability, and its loss."""
    wanted, own = classes[window.own], log_chances[window.own_tokens]
    starts, widths = np.nonzero(wanted != NO_CANDIDATE)
    loss = -own[starts, widths, wanted[starts, widths]].sum(dtype=float)
    is_likely = -np.expm1(own[starts, widths, 0]) > threshold
    starts, widths = starts[is_likely], widths[is_likely]
    chances, firsts = np.exp(own[starts, widths, 1:]), window.own.start + starts
    columns = chances.max(axis=1), firsts, firsts + widths, chances.argmax(axis=1)
    return list(map(Candidate, *(column.tolist() for column in columns))), float(loss)


def compatible(candidates: list[Candidate], pieces: int, may_nest: bool) -> Iterator[Candidate]:
    """The likeliest go first. One may lie within another if `may_nest`, but none cross."""
    is_taken = np.zeros(pieces, bool)
    # The farthest end of the chosen spans that start at each piece, and the reverse.
    last_from, first_to = np.full(pieces, -1), np.full(pieces, pieces)
    for candidate in sorted(candidates, reverse=True):
        _, first, last, _ = candidate
        if is_taken[first : last + 1].any() and (
            not may_nest
            or (last_from[first + 1 : last + 1] > last).any()
            or (first_to[first:last] < first).any()
        ):
            continue
        is_taken[first : last + 1] = True
        last_from[first], first_to[last] = max(last_from[first], last), min(first_to[last], first)
        yield candidate
