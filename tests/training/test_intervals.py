"""Confidence intervals, checked against SciPy and by simulating validation sets."""

import json
import math

import numpy as np
import pytest
import scipy.stats
from sklearn.metrics import accuracy_score, f1_score

from spanbert_jax.training.intervals import (
    examples_margin,
    read_estimates,
    resample,
    score_interval,
    seeds_margin,
    summarize_intervals,
)

METRICS = ("accuracy", "micro_f1", "macro_f1")
TRIALS = 150
# Each population has its classes' frequencies, and each class's recall under two models.
POPULATIONS = {
    "balanced": ([0.5, 0.5], [0.7, 0.7], [0.8, 0.75]),
    "nearly perfect": ([0.8, 0.2], [0.98, 0.97], [0.96, 0.9]),
    "a class is nearly never found": ([0.8, 0.2], [0.9, 0.1], [0.85, 0.2]),
    "nearly always wrong": ([0.4, 0.3, 0.3], [0.03] * 3, [0.08] * 3),
    "five uneven classes": (
        [0.4, 0.25, 0.15, 0.12, 0.08],
        [0.98, 0.95, 0.9, 0.7, 0.5],
        [0.95, 0.95, 0.9, 0.8, 0.7],
    ),
}


def estimates_of(groups, annotations, measure):
    """Take the path of a real run, through the JSON of intervals.json."""
    metrics = measure(range(len(groups))) | resample(groups, annotations, measure)
    return read_estimates(metrics, json.loads(json.dumps(summarize_intervals(metrics))))


def scores_of_confusions(confusions):
    """Class 0 is the negative one, which micro-F1 ignores."""
    right, gold = confusions.diagonal().tolist(), confusions.sum(1).tolist()
    totals = (confusions.sum(0) + gold).tolist()
    rows = zip(right, gold, totals, strict=True)
    table = {n: {"f1": 200 * r / t, "gold": g} for n, (r, g, t) in enumerate(rows) if t}
    return {
        "accuracy": 100 * sum(right) / sum(gold),
        "micro_f1": 200 * sum(right[1:]) / (sum(totals[1:]) or 1),
        "macro_f1": sum(row["f1"] for row in table.values()) / len(table),
        "by_class": table,
    }


def confusion_rates(recalls):
    """A wrong prediction is any other class, with equal probability."""
    is_right, recalls = np.eye(len(recalls)), np.array(recalls)[:, None]
    return is_right * recalls + (1 - is_right) * (1 - recalls) / (len(recalls) - 1)


def predict(gold, recalls, difficulty, rng):
    """Models that get the same `difficulty` make mostly the same mistakes."""
    wrong = (gold + rng.integers(1, len(recalls), len(gold))) % len(recalls)
    return np.where(difficulty < np.array(recalls)[gold], gold, wrong)


def evaluate(gold, predicted, classes):
    cells = gold * classes + predicted

    def measure(indices):
        counts = np.bincount(cells[indices], minlength=classes**2)
        return scores_of_confusions(counts.reshape(classes, classes))

    return estimates_of(range(len(gold)), gold.tolist(), measure)


def test_the_simulations_metrics_are_those_of_scikit_learn():
    gold, predicted = np.random.default_rng(0).integers(0, 3, (2, 50))
    expected = [
        accuracy_score(gold, predicted),
        f1_score(gold, predicted, labels=[1, 2], average="micro"),
        f1_score(gold, predicted, average="macro"),
    ]
    estimates = evaluate(gold, predicted, 3)
    assert [estimates[name].score / 100 for name in METRICS] == pytest.approx(expected)


def simulate(population, size, trials):
    """Return, for each metric, the coverage of a score and of a difference, and the excess width.

    The excess width compares a score's interval with one that uses the true standard deviation.
    """
    frequencies, *models = POPULATIONS[population]
    true_a, true_b = (
        scores_of_confusions(np.array(frequencies)[:, None] * confusion_rates(recalls))
        for recalls in models
    )
    rng, records = np.random.default_rng(0), []
    for _ in range(trials):
        gold, difficulty = rng.choice(len(frequencies), size, p=frequencies), rng.random(size)
        a, b = (
            evaluate(gold, predict(gold, recalls, difficulty, rng), len(frequencies))
            for recalls in models
        )
        for name in METRICS:
            low, high = score_interval(a[name])
            error = (b[name].score - a[name].score) - (true_b[name] - true_a[name])
            covers_difference = abs(error) <= examples_margin([a[name]], [b[name]])
            covers_score = low <= true_a[name] <= high
            records.append([covers_score, covers_difference, high - low, a[name].score])
    single, paired, widths, scores = np.reshape(records, (trials, len(METRICS), 4)).T
    return single.mean(1), paired.mean(1), widths.mean(1) / (2 * 1.96 * scores.std(1))


@pytest.mark.parametrize("size", [30, 100, 1000])
def test_intervals_cover_the_true_score_and_the_true_difference_93_times_in_100(size):
    results = np.array([simulate(population, size, TRIALS) for population in POPULATIONS])
    coverage, excess_width = results[:, :2], results[:, 2]
    assert coverage.mean(axis=0).min() >= 0.93, coverage
    # One population's few trials are noisy: a true coverage of 95% often shows as 91%.
    assert coverage.min() >= 0.9, coverage
    if size == 1000:  # The coverage must not come from needlessly wide intervals.
        assert np.median(excess_width) < 1.2 and excess_width.max() < 1.6


@pytest.mark.learning
@pytest.mark.parametrize("size", [30, 100, 1000])
@pytest.mark.parametrize("population", POPULATIONS)
def test_intervals_cover_93_times_in_100_in_every_population(population, size):
    single, paired, _ = simulate(population, size, trials=2000)
    assert min(*single, *paired) >= 0.93


@pytest.mark.parametrize("group_size", [3, 250])
def test_an_unbounded_mean_gets_students_interval_over_its_groups(group_size):
    values = np.random.default_rng(0).uniform(0, 1000, (20, group_size))
    groups = [str(group) for group in range(20) for _ in range(group_size)]
    estimates = estimates_of(
        groups, groups, lambda indices: {"error": values.ravel()[indices].mean(), "table": {}}
    )
    expected = scipy.stats.ttest_1samp(values.mean(axis=1), 0).confidence_interval()
    assert score_interval(estimates["error"]) == pytest.approx(tuple(expected))


def test_a_small_error_metric_is_not_mistaken_for_a_percentage_near_zero():
    errors = np.random.default_rng(0).uniform(0, 1, 20)
    estimates = estimates_of(range(20), range(20), lambda indices: {"mae": errors[indices].mean()})
    expected = scipy.stats.ttest_1samp(errors, 0).confidence_interval()
    assert score_interval(estimates["mae"]) == pytest.approx(tuple(expected), abs=0.03)


def test_a_perfect_score_gets_the_exact_interval_of_the_examples_that_are_not_the_default():
    annotations = ["no relation"] * 40 + ["owns"] * 10
    estimates = estimates_of(range(50), annotations, lambda indices: {"f1": 100.0})
    exact = scipy.stats.binomtest(10, 10).proportion_ci().low
    assert score_interval(estimates["f1"]) == (pytest.approx(100 * exact), 100)


def test_fewer_than_five_groups_give_no_interval():
    assert estimates_of("aabbccdd", "abababab", lambda indices: {"score": len(indices)}) == {}


def test_the_margin_over_seeds_is_that_of_a_t_test():
    gains = [2.5, 0.5, 1.0]
    low, high = scipy.stats.ttest_1samp(gains, 0).confidence_interval()
    assert math.isclose(seeds_margin(gains), (high - low) / 2)
