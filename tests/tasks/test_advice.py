"""What a run that has learnt little is told."""

import numpy as np
import pytest

from spanbert_jax.tasks.advice import warn_if_stalled
from tests.harness import micro_config

FALLING, FLAT = np.linspace(4, 2, 20), np.full(20, 3.9)
FITTED = np.concatenate([np.linspace(4, 0, 8), np.zeros(12)])


def warning(capsys, losses=FALLING, f1=7.3, steps=1000, rate=3e-3):
    warn_if_stalled(
        metric="f1",
        score=f1,
        baselines={"answering with the whole passage": 7.3},
        training_losses=list(losses),
        default_learning_rate=3e-3,
        minimum_steps=250,
        config=micro_config({"train.steps": steps, "train.learning_rate": rate}),
        step=steps,
    )
    return capsys.readouterr().err


@pytest.mark.parametrize(("f1", "is_stalled"), [(10.4, True), (13.5, True), (25.4, False)])
def test_a_reader_that_only_knows_the_kind_of_question_is_warned(f1, is_stalled, capsys):
    """Real runs on SQuAD. The first two score about the same with each question cut to one word."""
    assert ("learnt little" in warning(capsys, f1=f1)) == is_stalled


@pytest.mark.parametrize("steps", [100, 1000])
def test_an_overfitted_run_is_not_told_to_train_longer(steps, capsys):
    advice = warning(capsys, FITTED, steps=steps)
    assert "overfitted" in advice and "--config=adapt" in advice and "train.steps" not in advice


def test_more_steps_are_advised_only_while_the_loss_falls(capsys):
    advice = warning(capsys, FALLING)
    assert "Try train.steps=3000" in advice and "learning_rate" not in advice
    advice = warning(capsys, FLAT)
    assert "stopped falling" in advice and "train.steps" not in advice


def test_an_unusual_learning_rate_is_named(capsys):
    assert "train.learning_rate=0.003 in place of 1e-09" in warning(capsys, FLAT, rate=1e-9)
