"""Amending a run, stopping early, freezing the encoder, and the Muon optimiser."""

import json
import os
import shlex

import jax
import numpy as np
import pytest
from flax import nnx

import spanbert_jax
from spanbert_jax.training.optimizers import build_optimizer, build_schedule
from tests import toy_tasks
from tests.harness import (
    assert_trees_close,
    finetune_command,
    logged,
    losses,
    micro_config,
    printed,
    refusal,
    run_here,
    saved_state,
    train_command,
)

CONSTANT = {"train.schedule": "constant", "objective.sbo_weight": 0.5}


@pytest.mark.slow
def test_an_extended_run_equals_one_that_was_planned_that_long(tmp_path, capsys):
    short, long = tmp_path / "short", tmp_path / "long"
    assert run_here(*train_command(short, CONSTANT | {"train.steps": 6})) == 0
    assert run_here(*train_command(long, CONSTANT)) == 0
    assert "add --amend" in refusal(capsys, *train_command(short, CONSTANT))
    for changes, message in [({"seed": 1}, ": seed (was 0"), ({"train.steps": 5}, "at step 6")]:
        assert message in refusal(capsys, *train_command(short, CONSTANT | changes), "--amend")
    assert (short / "results.json").exists()
    for _ in range(2):
        assert printed(capsys, *train_command(short, CONSTANT), "--amend")["step"] == 12
    assert_trees_close(saved_state(short, 12), saved_state(long, 12))
    assert losses(short) == losses(long)
    assert json.loads((short / "config.json").read_text())["amendments"] == [
        {"step": 6, "changes": ["train.steps (was 6, now 12)"]}
    ]
    for line in logged(long):
        assert line["loss"] == pytest.approx(line["mlm_loss"] + line["sbo_loss"] / 2)


def test_a_diverged_run_stops_before_saving_and_suggests_flags_that_resume_it(tmp_path, capsys):
    command = train_command(
        tmp_path, {"train.learning_rate": 1e4, "checkpoint.every": 1, "train.steps": 40}
    )
    assert run_here(*command) == 1
    messages = capsys.readouterr().err
    assert "Non-finite" in messages
    newest = max(map(int, os.listdir(tmp_path / "checkpoints")))
    assert newest == logged(tmp_path)[-1]["step"] < 40
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(saved_state(tmp_path, newest)))

    flags = shlex.split(messages.rpartition("command: ")[2])
    assert flags == ["--amend", "--config.train.learning_rate=3.3e+03"]
    run_here(*command, *flags)
    assert "learning_rate (was 10000.0, now 3300.0)" in (tmp_path / "config.json").read_text()


def test_a_loss_that_is_nan_from_the_start_is_named_and_not_blamed_on_the_rate(tmp_path, capsys):
    @spanbert_jax.pretraining_loss
    class Undefined(nnx.Module):
        def __init__(self, config, vocab_size, *, rngs):
            pass

        def __call__(self, batch):
            return batch.vectors[..., 0] * np.nan, batch.is_text

    assert run_here(*train_command(tmp_path, {"objective.losses": "undefined"})) == 1
    messages = capsys.readouterr().err
    assert "undefined_loss is nan" in messages and "mlm_loss is" not in messages
    assert "--amend" not in messages


def test_starting_from_a_run_with_the_same_data_and_seed_gives_a_warning(
    pretrained, tmp_path, capsys
):
    # The missing file ends the command before it trains.
    changes = {"init_from": pretrained, "data.valid": tmp_path / "missing.txt"}
    assert run_here(*train_command(tmp_path, changes)) == 2
    assert "repeats its batches" in capsys.readouterr().err


def test_patience_stops_a_run_and_a_frozen_encoder_stays_unchanged(pretrained, tmp_path, capsys):
    data, run = toy_tasks.write_labelled_csv(tmp_path / "data", 200, 0), tmp_path / "run"
    changes = {"train.freeze_encoder": True, "train.patience": 2, "train.valid_every": 5}
    command = finetune_command("classification", pretrained, data, run, changes)
    assert "one of loss, accuracy" in refusal(
        capsys, *command, "--config.train.best_metric=pearson"
    )
    results = printed(capsys, *command)
    assert logged(run, "valid")[-1]["step"] == results["step"] + 10 < 150
    assert printed(capsys, *command) == results
    assert logged(run, "valid")[-1]["step"] == results["step"] + 10
    before, after = (saved_state(*x)["params"] for x in [(pretrained, 12), (run, results["step"])])
    assert_trees_close(after["encoder"]["layers"], before["encoder"]["layers"])
    assert len({loss for _, loss in losses(run, "valid")}) > 1


def test_the_lowest_loss_can_choose_the_checkpoint_and_epochs_override_steps(
    pretrained, tmp_path, capsys
):
    config = spanbert_jax.load_config("finetune/classification")
    config.init_from, config.data.max_length = pretrained, 64
    config.data.train = toy_tasks.write_labelled_csv(tmp_path / "data", 200, 0)
    config.train.update(
        best_metric="loss", steps=7, epochs=3, learning_rate=3e-3, freeze_encoder=True
    )
    results = spanbert_jax.train(config, tmp_path / "run")
    assert results["loss"] == min(loss for _, loss in losses(tmp_path / "run", "valid"))
    assert "train.epochs overrules train.steps (7)" in capsys.readouterr().err


def test_muon_orthogonalises_each_layers_matrices_and_nothing_else():
    shapes = {
        "layers": {"mlp": {"kernel": (2, 8, 8), "bias": (2, 8)}},
        "tokens": {"embedding": (9, 8)},
    }
    rng = np.random.default_rng(0)
    gradients = jax.tree.map(
        lambda shape: rng.normal(size=shape).astype(np.float32),
        {"encoder": shapes},
        is_leaf=lambda x: isinstance(x, tuple),
    )
    gradients["encoder"]["layers"]["mlp"]["kernel"][1] *= 100
    optimizer = build_optimizer(
        micro_config({"train.optimizer": "muon", "train.warmup_steps": 0, "train.learning_rate": 1})
    )
    params = jax.tree.map(np.zeros_like, gradients)
    updates = optimizer.update(gradients, optimizer.init(params), params)[0]["encoder"]

    for update, x in zip(
        updates["layers"]["mlp"].pop("kernel"),
        gradients["encoder"]["layers"]["mlp"].pop("kernel"),
        strict=True,
    ):
        left, values, right = np.linalg.svd(x / np.linalg.norm(x))
        for _ in range(5):  # Newton-Schulz, with the published coefficients.
            values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
        assert_trees_close(update, -left * values @ right, 1e-3)
    assert_trees_close(
        updates, jax.tree.map(lambda x: -0.6 * np.sign(x), gradients["encoder"]), 1e-2
    )


def test_the_wsd_schedule_warms_up_holds_and_decays():
    settings = {"train.schedule": "wsd", "train.steps": 10, "train.warmup_steps": 2}
    rates = build_schedule(micro_config(settings), 4)(np.arange(10))
    assert rates.tolist() == pytest.approx([2, 4, 4, 4, 4, 4, 4, 3, 2, 1])
