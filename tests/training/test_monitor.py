"""The estimate of a run's remaining time."""

import pytest

from spanbert_jax.config.schema import TrainConfig
from spanbert_jax.training.monitor import SteadySpeedDetector, seconds_left


@pytest.mark.parametrize(
    ("frozen", "step", "expected"),
    [(False, 10, 990 * 4), (True, 10, 90 * 3 + 990), (True, 200, 800)],
)
def test_the_input_wait_of_a_frozen_encoder_counts_in_the_first_epoch_only(frozen, step, expected):
    config = TrainConfig(steps=1000, epochs=10, freeze_encoder=frozen)
    assert seconds_left(config, step, step_seconds=4, input_wait=75) == expected


@pytest.mark.parametrize(("first_seconds", "expected"), [([], 8), ([20, 1, 20], 122)])
def test_the_estimate_is_announced_once_when_compilation_no_longer_dominates(
    first_seconds, expected
):
    detector, steps = SteadySpeedDetector(), enumerate(first_seconds + [1] * 200, 1)
    assert [step for step, seconds in steps if detector.becomes_steady(seconds)] == [expected]
