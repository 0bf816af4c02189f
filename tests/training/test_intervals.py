import numpy as np
import pytest
import scipy.stats
from sklearn.metrics import f1_score

from spanbert_jax.training.intervals import Variance, intervals_of, margin, replicates_of


def interval(groups, measure):
    found = intervals_of(measure(range(len(groups))), replicates_of(groups, measure))["score"]
    return found["low"], found["high"]


@pytest.mark.parametrize("size", [3, 250])
def test_a_mean_gets_students_interval_over_its_groups(size):
    values = np.random.default_rng(0).uniform(0, 100, (20, size))
    groups = [str(n) for n in range(20) for _ in range(size)]
    expected = scipy.stats.ttest_1samp(values.mean(axis=1), 0).confidence_interval()
    found = interval(groups, lambda chosen: {"score": values.ravel()[chosen].mean(), "table": {}})
    assert found == pytest.approx(tuple(expected))


def test_the_interval_of_an_f1_holds_the_true_one_95_times_in_100():
    rng, covered = np.random.default_rng(0), 0
    # A fifth are positive, and a tenth of all answers are wrong.
    true = 100 * 2 * 0.18 / (2 * 0.18 + 0.1)
    for _ in range(400):
        gold = rng.random(300) < 0.2
        given = gold ^ (rng.random(300) < 0.1)

        def measure(chosen, gold=gold, given=given):
            return {
                "score": 200
                * (gold & given)[chosen].sum()
                / (gold[chosen].sum() + given[chosen].sum())
            }

        low, high = interval(list(map(str, range(300))), measure)
        covered += low < true < high
    assert measure(range(300))["score"] == pytest.approx(100 * f1_score(gold, given))
    assert 0.92 < covered / 400 < 0.98


def test_ten_right_answers_of_ten_do_not_make_a_score_certain():
    low, high = interval(list("abcdefghij"), lambda chosen: {"score": 100.0})
    exact = scipy.stats.binomtest(10, 10).proportion_ci().low
    assert (low, high) == (pytest.approx(100 * exact), 100)


def test_too_few_groups_have_no_interval():
    assert replicates_of(list("aabbccdd"), lambda chosen: {"score": len(chosen)}) == {}


def test_two_sources_of_noise_add_as_in_welchs_test():
    a, b = np.random.default_rng(0).normal(0, [[1], [3]], (2, 9))
    low, high = scipy.stats.ttest_ind(a[:4], b, equal_var=False).confidence_interval()
    variances = (Variance(x.var(ddof=1) / len(x), len(x) - 1) for x in (a[:4], b))
    assert margin(*variances) == pytest.approx((high - low) / 2)
