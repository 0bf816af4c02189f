"""Damaged files, changed data and interruptions must never leave a run silently wrong."""

import errno
import json
import os
import shutil
import signal
import time
from pathlib import Path

import pytest

import spanbert_jax
from spanbert_jax import UserError
from spanbert_jax.hub import trained
from spanbert_jax.hub.reading import read_pretrained
from spanbert_jax.training import programs
from tests import toy_tasks
from tests.harness import (
    assert_trees_close,
    finetune_command,
    logged,
    losses,
    printed,
    refusal,
    run_here,
    saved_state,
    train_command,
)


def results_of(workdir):
    return json.loads((workdir / "results.json").read_text())


@pytest.fixture(scope="module")
def original(pretrained, tmp_path_factory):
    """A QA run whose best checkpoint is not its newest."""
    folder = tmp_path_factory.mktemp("recovery")
    toy_tasks.write_questions(folder / "train.json", 400, seed=0)
    toy_tasks.write_questions(folder / "dev.json", 61, seed=1)
    assert run_here(*command_for(folder, pretrained)) == 0
    assert results_of(folder / "run")["step"] < 140
    return folder


def command_for(folder, pretrained, changes=None):
    changes = {"data.valid": folder / "dev.json", "checkpoint.every": 70} | (changes or {})
    return finetune_command("qa:paper", pretrained, folder / "train.json", folder / "run", changes)


@pytest.fixture
def folder(original, tmp_path):
    """A copy of the run and its data at another path, which must not prevent resuming."""
    return shutil.copytree(original, tmp_path / "copy")


def corrupt(checkpoint):
    (checkpoint / "state/params.qa.kernel/0.0").write_bytes(b"damaged")


@pytest.mark.parametrize("damage", [corrupt, shutil.rmtree])
def test_a_lost_best_checkpoint_is_noticed_and_replaced(folder, pretrained, damage, capsys):
    run, lost = folder / "run", results_of(folder / "run")["step"]
    damage(run / f"checkpoints/{lost}")
    with pytest.raises(UserError, match="Run the train command again"):
        read_pretrained(run)
    assert run_here(*command_for(folder, pretrained)) == 0
    assert "Of the checkpoints that are left" in capsys.readouterr().err
    results = results_of(run)
    assert results["step"] in (140, 150)
    assert read_pretrained(run).name.endswith(f"checkpoints/{results['step']}")
    last_validation = logged(run, "valid")[-1]
    assert results["step"] == 140 or results["f1"] == last_validation["f1"]
    assert results["f1"] >= last_validation["f1"]
    assert printed(capsys, *command_for(folder, pretrained)) == results


@pytest.mark.parametrize("is_finished", [True, False])
def test_a_damaged_newest_record_does_not_hide_the_best(folder, is_finished, capsys):
    run, best = folder / "run", results_of(folder / "run")["step"]
    (run / "checkpoints/150/record/metadata").write_text("[]")
    if not is_finished:
        (run / "results.json").unlink()
    assert read_pretrained(run).name.endswith(f"checkpoints/{best}")
    assert ("is not finished" in capsys.readouterr().err) != is_finished


def test_each_checkpoint_uses_the_threshold_tuned_at_its_step(original, capsys):
    last = logged(original / "run", "valid")[-1]["null_threshold"]
    assert last != results_of(original / "run")["null_threshold"]
    assert read_pretrained(original / "run/checkpoints/150").metadata["null_threshold"] == last
    assert read_pretrained(original / "run/checkpoints/140").metadata["null_threshold"] == 0
    assert "Step 140 was not validated" in capsys.readouterr().err


def test_changed_validation_labels_are_refused(folder, pretrained, capsys):
    dev = json.loads((folder / "dev.json").read_text())
    dev["data"][0]["paragraphs"][1]["qas"][0]["answers"] = []
    (folder / "dev.json").write_text(json.dumps(dev))
    assert "a label of data.train" in refusal(capsys, *command_for(folder, pretrained))


@pytest.mark.slow
def test_a_validation_that_sigterm_interrupts_is_repeated_at_the_next_start(
    folder, original, pretrained, monkeypatch, capsys
):
    run, serve, served = folder / "run", programs.interruptible, []

    def until_preempted(batches):
        for batch in batches:
            served.append(batch)
            os.kill(os.getpid(), signal.SIGTERM)
            yield batch

    shutil.rmtree(run / "checkpoints")  # Its results.json must not outlive it.
    command = command_for(folder, pretrained)
    with monkeypatch.context() as patch:
        patch.setattr(programs, "interruptible", lambda items: serve(until_preempted(items)))
        assert run_here(*command) == 143
    assert (len(served), os.listdir(run / "checkpoints"), logged(run, "valid")) == (1, ["50"], [])
    assert not (run / "results.json").exists()
    assert run_here("export", f"--model={run}", f"--output={folder}/half") == 0
    assert "is not finished" in capsys.readouterr().err

    assert run_here(*command) == 0
    assert losses(run, "valid") == losses(original / "run", "valid")
    assert results_of(run) == results_of(original / "run")


@pytest.fixture
def copy(pretrained, tmp_path):
    return shutil.copytree(pretrained, tmp_path / "run")


@pytest.mark.parametrize("name", ["record/metadata", "state/params.mlm.bias/0"])
def test_a_file_that_cannot_be_opened_is_not_treated_as_damaged(copy, name, capsys):
    path = copy / "checkpoints/12" / name
    path.unlink()
    path.symlink_to(path)
    assert run_here(*train_command(copy)) == 1
    assert "Cannot read" in capsys.readouterr().err
    assert not (copy / "damaged").exists()


def test_a_temporarily_wrong_read_is_retried_and_not_treated_as_damage(copy, monkeypatch, capsys):
    path = copy / "checkpoints/12/state/params.mlm.bias/0"
    content = path.read_bytes()
    path.write_bytes(b"")
    monkeypatch.setattr(time, "sleep", lambda _: path.write_bytes(content))
    assert run_here(*train_command(copy)) == 0
    assert "Resuming from step 12" in capsys.readouterr().err


def test_loading_keeps_up_with_a_run_that_rotates_its_checkpoints(copy, tmp_path, monkeypatch):
    (copy / "results.json").unlink()
    newer, read_weights = (
        (copy / "checkpoints/12").rename(tmp_path / "12"),
        trained.read_weights,
    )

    def rotate_and_read(folder, step):
        if newer.exists():
            newer.rename(copy / "checkpoints/12")
            shutil.rmtree(copy / "checkpoints/8/state")
        return read_weights(folder, step)

    monkeypatch.setattr(trained, "read_weights", rotate_and_read)
    assert read_pretrained(copy).name.endswith("checkpoints/12")


def test_an_export_that_ran_out_of_space_can_be_repeated(pretrained, tmp_path, monkeypatch, capsys):
    def full_at_the_last_file(source, target, replace=os.replace):
        if Path(target).name == "config.json":
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        replace(source, target)

    command = ["export", f"--model={pretrained}", f"--output={tmp_path}"]
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", full_at_the_last_file)
        assert run_here(*command) == 1
    assert "the disk is full" in capsys.readouterr().err
    assert run_here(*command) == 0
    assert not list(tmp_path.glob(".*"))
    assert_trees_close(read_pretrained(tmp_path).weights, read_pretrained(pretrained).weights)


@pytest.mark.parametrize(
    ("changes", "remedy"),
    [
        ({"model.hidden_size": 10**6}, "Lower the model's sizes"),
        ({"model.num_layers": 10**7}, "Lower the model's sizes"),
        ({"model.sbo_positions": 10**7, "model.sbo_position_size": 10**6}, "model's sizes"),
        ({"model.max_positions": 10**6, "data.max_length": 10**6}, "Lower data.max_length"),
        ({"train.batch_size": 10**9}, "train.batch_size must be at most"),
    ],
)
def test_a_run_that_cannot_fit_in_memory_is_refused(tmp_path, changes, remedy, capsys):
    assert remedy in refusal(capsys, *train_command(tmp_path, changes))
    assert not (tmp_path / "config.json").exists()


@pytest.mark.slow
def test_a_directory_without_a_checkpoint_is_taken_over_by_another_config(copy, pretrained):
    shutil.rmtree(copy / "checkpoints")
    (copy / "results.json").unlink()
    (copy / "tokenizer.model").write_bytes(b"the tokenizer of the first attempt")
    config = json.loads((copy / "config.json").read_text())
    config["train"]["learning_rate"], config["data"]["vocab_size"] = 1e30, 1000
    (copy / "config.json").write_text(json.dumps(config))
    assert run_here(*train_command(copy)) == 0
    assert_trees_close(saved_state(copy, 12), saved_state(pretrained, 12))
    assert read_pretrained(copy).config == read_pretrained(pretrained).config


def test_training_on_a_pod_without_distributed_initialization_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("jax.process_count", lambda: 4)
    with pytest.raises(UserError, match=r"jax\.distributed\.initialize"):
        spanbert_jax.train("tiny", tmp_path)
