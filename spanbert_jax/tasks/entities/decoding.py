"""From the scores of all candidates to entities that do not clash."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from spanbert_jax.data.windows import Window
from spanbert_jax.tasks.entities.candidates import NO_CANDIDATE, Classes
from spanbert_jax.tasks.entities.documents import Found
from spanbert_jax.tasks.nesting import fitting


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
    """The likeliest go first."""
    ranked = sorted(candidates, reverse=True)
    return itertools.compress(
        ranked, fitting(((x.first, x.last) for x in ranked), pieces, may_nest)
    )
