"""95% intervals for scores, by the jackknife: each replicate leaves out a part of the examples.

Two models that were scored on the same examples share the parts, so their replicates are paired.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

REPLICATES = "replicates"  # Their name among a validation's metrics.
Replicates = dict[str, list[float]]

_PARTS, _LEAST_PARTS = 20, 5
_LARGE_PART = 200  # So many examples can be scored by themselves, with little bias.


class Variance(NamedTuple):
    """Of an estimate, from one source of noise."""

    value: float
    degrees_of_freedom: int


def replicates_of(
    groups: Sequence[str], measure: Callable[[Sequence[int]], Mapping[str, Any]]
) -> Replicates:
    """`measure` scores the examples at some indices.

    Examples of one group, such as the questions on one passage, are left out together.
    """
    numbers = {group: number % _PARTS for number, group in enumerate(dict.fromkeys(groups))}
    parts, count = np.array([numbers[group] for group in groups]), min(len(numbers), _PARTS)
    if count < _LEAST_PARTS:
        return {}
    # Scoring the parts themselves gives nearly the same replicates in a twentieth of the time.
    by_part = np.bincount(parts).min() >= _LARGE_PART
    scored = [measure(np.flatnonzero((parts == n) == by_part).tolist()) for n in range(count)]
    replicates = {}
    for name, value in measure(range(len(groups))).items():
        if not isinstance(value, dict) and all(math.isfinite(x.get(name, np.nan)) for x in scored):
            scores = np.array([x[name] for x in scored], float)
            own = value - (scores - scores.mean()) / (count - 1) if by_part else scores
            replicates[name] = own.tolist()
    return replicates


def jackknife_variance(replicates: Sequence[float] | np.ndarray) -> Variance:
    return Variance(float(np.var(replicates)) * (len(replicates) - 1), len(replicates) - 1)


def margin(*variances: Variance) -> float:
    """Half the interval, for independent sources of noise, by Welch's approximation."""
    if not (total := sum(x.value for x in variances)):
        return 0.0
    freedom = 1 / sum((x.value / total) ** 2 / x.degrees_of_freedom for x in variances)
    return float(stdtrit(freedom, 0.975)) * math.sqrt(total)


def intervals_of(scores: Mapping[str, Any], replicates: Replicates) -> dict[str, dict[str, float]]:
    """A percentage's interval stays between 0 and 100, unless a replicate lies outside them."""
    intervals = {}
    for name, own in replicates.items():
        half = margin(jackknife_variance(own))
        if not half and scores[name] in (0, 100):
            # Every part is all right or all wrong, so Clopper and Pearson's bound applies to them.
            half = 100 * (1 - 0.025 ** (1 / len(own)))
        low, high = scores[name] - half, scores[name] + half
        intervals[name] = {
            "low": max(low, 0.0) if min(own) >= 0 else low,
            "high": min(high, 100.0) if max(own) <= 100 else high,
        }
    return intervals
