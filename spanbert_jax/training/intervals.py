"""95% confidence intervals for a score, and for the difference between two models' scores.

The variance of a score comes from a jackknife. The validation examples are divided into 20 parts,
and each replicate is the score without one part. That works for any metric. Two models that were
scored on the same examples have the same parts, so their replicates are paired.

The jackknife sees only the errors that occurred, so by itself it is too confident when there are
few of them. The intervals here also allow for errors that a small sample may have missed.
"""

import collections
import math
import statistics
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import betaincinv, ndtri, stdtrit

# The names under which a validation's metrics hold the two results of `resample`.
REPLICATES = "replicates"
RESOLUTION = "resolution"

_MAX_PARTS = 20
_MIN_PARTS = 5
_MIN_SIZE_TO_SCORE_ALONE = 200  # A part with this many examples gives a nearly unbiased score.
_TAIL = 0.025  # The probability that the truth lies beyond one end of an interval.
_NEGLIGIBLE_VARIANCE = 1e-18  # Rounding errors cause this much.
# A difference's variance allows for this many examples on which the models might yet disagree.
_UNSEEN_DISAGREEMENTS = 2


class Estimate(NamedTuple):
    """One model's score on one metric, with the information that its interval is computed from.

    Attributes:
      score: The score on all the validation examples.
      replicates: The score without each part of the examples.
      resolution: How far a single error could move the score in a way that the replicates may not
        show. It is 0 where the replicates are sufficient.
    """

    score: float
    replicates: Sequence[float]
    resolution: float = 0.0


class Interval(NamedTuple):
    """The ends of a 95% confidence interval."""

    low: float
    high: float


def resample(
    groups: Sequence[str],
    annotations: Sequence[Hashable],
    measure: Callable[[Sequence[int]], Mapping[str, Any]],
) -> dict[str, dict[str, Any]]:
    """Score jackknife subsets of the examples, for the confidence interval of every metric.

    The examples are divided into up to 20 parts, and a replicate is the score without one part. A
    metric's resolution is how far one more error could move it without the replicates showing that.

    Args:
      groups: Each example's group. The examples of a group, such as the questions about one
        passage, are not independent, and so are left out together.
      annotations: Each example's gold annotation, in any form that can be compared.
      measure: Returns the metrics of the examples at the given indices.

    Returns:
      Under `REPLICATES` and `RESOLUTION`, a dict with that value for each metric. They are empty if
      there are fewer than five groups, and leave out a metric that some part cannot be scored on.
    """
    part_of = {group: number % _MAX_PARTS for number, group in enumerate(dict.fromkeys(groups))}
    parts = np.array([part_of[group] for group in groups])
    count = min(len(part_of), _MAX_PARTS)
    if count < _MIN_PARTS:
        return {REPLICATES: {}, RESOLUTION: {}}
    # Scoring large parts alone gives nearly the same replicates in a twentieth of the time.
    scores_parts_alone = np.bincount(parts).min() >= _MIN_SIZE_TO_SCORE_ALONE
    subset_metrics = [
        measure(np.flatnonzero(parts == part if scores_parts_alone else parts != part).tolist())
        for part in range(count)
    ]
    metrics = measure(range(len(groups)))
    replicates: dict[str, list[float]] = {}
    resolution: dict[str, float] = {}
    for name, score in metrics.items():
        if isinstance(score, dict):
            continue
        values = np.array([subset.get(name, np.nan) for subset in subset_metrics], float)
        if not np.isfinite(values).all():
            continue
        if scores_parts_alone:
            values = score - (values - values.mean()) / (count - 1)
        replicates[name] = values.tolist()
        if _jackknife_variance(values):
            resolution[name] = _resolution_of_macro_average(score, metrics)
        else:
            resolution[name] = 100 / _count_informative_groups(groups, annotations)
    return {REPLICATES: replicates, RESOLUTION: resolution}


def summarize_intervals(metrics: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Return each metric's 95% confidence interval, as `intervals.json` stores it.

    `metrics` has the scores and their jackknife replicates. Each entry of the result has `low`,
    `high` and the values that they were computed from.
    """
    summary = {}
    for name, replicates in metrics.get(REPLICATES, {}).items():
        estimate = Estimate(metrics[name], replicates, metrics.get(RESOLUTION, {}).get(name, 0.0))
        summary[name] = score_interval(estimate)._asdict()
        summary[name] |= {REPLICATES: replicates, RESOLUTION: estimate.resolution}
    return summary


def read_estimates(
    scores: Mapping[str, float], summary: Mapping[str, Mapping[str, Any]]
) -> dict[str, Estimate]:
    """Pair each metric's score with its stored jackknife replicates, for computing intervals.

    `scores` is the content of a run's `results.json`, and `summary` that of its `intervals.json`.
    """
    return {
        name: Estimate(scores[name], entry[REPLICATES], entry.get(RESOLUTION, 0.0))
        for name, entry in summary.items()
        if name in scores
    }


def score_interval(estimate: Estimate) -> Interval:
    """Return the 95% interval of one score.

    A percentage gets Korn and Graubard's interval: the Clopper-Pearson interval of a binomial
    proportion, for the sample size that would have the same variance. Unlike a symmetric interval,
    it remains valid near 0 and 100. Any other score gets Student's t interval.
    """
    t_quantile = _t_quantile(len(estimate.replicates))
    if not _is_percentage(estimate):
        margin = t_quantile * math.sqrt(_jackknife_variance(estimate.replicates))
        return Interval(estimate.score - margin, estimate.score + margin)
    size = _effective_sample_size(estimate)
    if _jackknife_variance(estimate.replicates):  # The variance is itself only an estimate.
        size *= (ndtri(1 - _TAIL) / t_quantile) ** 2
    right = size * estimate.score / 100
    wrong = size - right
    low = betaincinv(right, wrong + 1, _TAIL) if estimate.score > 0 else 0.0
    high = betaincinv(right + 1, wrong, 1 - _TAIL) if estimate.score < 100 else 1.0
    return Interval(100 * float(low), 100 * float(high))


def examples_margin(first: Sequence[Estimate], second: Sequence[Estimate]) -> float:
    """Return the 95% margin of error of two models' score difference, from sampling the examples.

    Args:
      first: One model's estimate for each of its seeds.
      second: The other model's estimates, on the same validation examples.

    Returns:
      Half the width of the interval of the difference between the two models' mean scores.
    """
    before = np.mean([estimate.replicates for estimate in first], axis=0)
    after = np.mean([estimate.replicates for estimate in second], axis=0)
    # Two models that agree on all of a few examples may still disagree on others.
    error_size = max(np.mean([_size_of_one_error(e) for e in side]) for side in (first, second))
    variance = _jackknife_variance(after - before) + _UNSEEN_DISAGREEMENTS * error_size**2
    return _t_quantile(len(before)) * math.sqrt(variance)


def seeds_margin(differences: Sequence[float] | np.ndarray) -> float:
    """Return the 95% margin of error of a mean over two or more seeds, by Student's t.

    To combine it with `examples_margin`, use `math.hypot`. That is Banerjee's interval, which keeps
    its coverage with two or three seeds, where Welch's does not.
    """
    count = len(differences)
    return _t_quantile(count) * math.sqrt(np.var(differences, ddof=1) / count)


def _t_quantile(sample_size: int) -> float:
    """Return how many standard errors a 95% t interval extends to each side."""
    return float(stdtrit(sample_size - 1, 1 - _TAIL))


def _jackknife_variance(replicates: Sequence[float] | np.ndarray) -> float:
    """Return the variance of a score, as estimated from its jackknife replicates."""
    variance = float(np.var(replicates)) * (len(replicates) - 1)
    return variance if variance > _NEGLIGIBLE_VARIANCE else 0.0


def _is_percentage(estimate: Estimate) -> bool:
    """Return whether a score and all its jackknife replicates lie between 0 and 100."""
    return all(0 <= value <= 100 for value in (estimate.score, *estimate.replicates))


def _effective_sample_size(estimate: Estimate) -> float:
    """Return the size of a binomial sample whose accuracy would have this score's variance."""
    variance = _jackknife_variance(estimate.replicates)
    if variance and 0 < estimate.score < 100:
        return estimate.score * (100 - estimate.score) / (variance + estimate.resolution**2)
    # The replicates show no spread. Without a resolution, each part counts as one answer.
    return 100 / estimate.resolution if estimate.resolution else len(estimate.replicates)


def _size_of_one_error(estimate: Estimate) -> float:
    """Return roughly how much the score would change if one more example were wrong."""
    if not _is_percentage(estimate):
        return 0.0
    return max(estimate.resolution, 100 / max(_effective_sample_size(estimate), 1))


def _count_informative_groups(groups: Sequence[str], annotations: Sequence[Hashable]) -> int:
    """Count the groups of examples that have a gold label other than the most common, at least 1.

    `groups` has each example's group, such as its document, and `annotations` its gold label. The
    most common label may be a default, such as "no relation", which an F1 score ignores.
    """
    ((most_common, _),) = collections.Counter(annotations).most_common(1)
    pairs = zip(groups, annotations, strict=True)
    return max(len({group for group, annotation in pairs if annotation != most_common}), 1)


def _resolution_of_macro_average(score: float, metrics: Mapping[str, Any]) -> float:
    """Return how far one error in each class would typically move a macro-averaged score.

    A rare class that is always right or always wrong adds nothing to the jackknife's variance,
    although it counts as much as any other class. The result is 0 unless the score is the mean of a
    column in one of the metrics' per-class tables, whose `gold` column has the classes' sizes.
    """
    for table in metrics.values():
        rows = list(table.values()) if isinstance(table, dict) else []
        if not all(isinstance(row, dict) and {"gold", "f1"} <= row.keys() for row in rows):
            continue
        # Some averages leave out the classes that were predicted but are not in the gold labels.
        for classes in filter(None, (rows, [row for row in rows if row["gold"]])):
            columns = classes[0].keys() - {"gold"}
            means = [statistics.fmean(row[column] for row in classes) for column in columns]
            if any(math.isclose(score, mean) for mean in means):
                return math.hypot(*map(_effect_of_one_example_on_f1, classes)) / len(classes)
    return 0.0


def _effect_of_one_example_on_f1(row: Mapping[str, float]) -> float:
    """Return roughly how far one example can move a class's F1, given the class's table row.

    The effect is twice as large for a class that is never found as for one that always is.
    """
    return (200 - row["f1"]) / (row["gold"] + 1)
