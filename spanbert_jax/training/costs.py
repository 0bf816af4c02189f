"""Counting what a pre-training run has cost so far, in tokens, seconds and FLOPs."""

import time
from typing import NamedTuple

from spanbert_jax.training.workdir import Workdir, logged_lines


class Costs(NamedTuple):
    """The totals of a run's steps so far.

    Attributes:
      tokens: The tokens that were trained on, without padding.
      seconds: The time that the steps took, without compiling, validating and saving.
      flops: The floating-point operations of the forward and backward passes.
    """

    tokens: float = 0
    seconds: float = 0
    flops: float = 0


def read_costs(workdir: Workdir) -> dict[int, Costs]:
    """Return a run's totals at each step at which it was validated or saved.

    The result is empty for a run that was begun by a release that did not count them.
    """
    return {record.pop("step"): Costs(**record) for _, record in logged_lines(workdir.costs)}


class CostCounter:
    """Adds up the costs of training steps as they finish.

    Attributes:
      totals: The costs of all steps so far, including those before the run was resumed.
    """

    def __init__(self, totals: Costs) -> None:
        """Start counting from these totals."""
        self.totals = totals
        self.restart_clock()

    def restart_clock(self) -> None:
        """Leave the time since the last finished step out of the total."""
        self._counted_until = time.perf_counter()

    def count_step(self, tokens: float, flops: float) -> None:
        """Add a step that has just finished."""
        now, totals = time.perf_counter(), self.totals
        seconds = totals.seconds + now - self._counted_until
        self.totals = Costs(totals.tokens + round(tokens), seconds, totals.flops + flops)
        self._counted_until = now
