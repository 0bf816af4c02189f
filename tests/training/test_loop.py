"""The training loop and its work directory, on a small pre-training run."""

import errno
import json
import logging
import os
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest

import spanbert_jax
from spanbert_jax.config.schema import CheckpointConfig, MeshConfig
from spanbert_jax.runtime import lock, storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.training import hardware
from spanbert_jax.training.checkpoint_files import DamagedCheckpoint, read_weights
from spanbert_jax.training.checkpoints import Checkpoints
from spanbert_jax.training.mesh import build_mesh, local_mesh, replicated_sharding
from spanbert_jax.training.sharded_step import TrainState
from spanbert_jax.training.workdir import Workdir
from tests.harness import (
    assert_trees_close,
    logged,
    losses,
    micro_config,
    run_here,
    saved_state,
    train_command,
)


@pytest.fixture
def copy(pretrained, tmp_path):
    return shutil.copytree(pretrained, tmp_path / "run")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def test_a_work_directory_holds_what_the_manual_says(pretrained):
    config = json.loads((pretrained / "config.json").read_text())
    assert (config["format_version"], config["train"]["steps"]) == (4, 12)
    assert list(config["provenance"]["config_files"]) == ["tiny.py"]
    assert (pretrained / "tokenizer.model").exists()
    assert sorted(os.listdir(pretrained / "checkpoints")) == ["12", "4", "8"]
    train, valid = logged(pretrained), logged(pretrained, "valid")
    assert [record["step"] for record in train] == list(range(1, 13))
    assert [record["step"] for record in valid] == [0, 6, 12]
    for record in train:
        assert record["loss"] == pytest.approx(record["mlm_loss"] + record["sbo_loss"])
        assert record["tokens_per_second"] > 0
    assert valid[-1]["loss"] < valid[0]["loss"] - 0.5
    assert json.loads((pretrained / "results.json").read_text()).items() <= valid[-1].items()


def test_a_finished_run_trains_no_further_and_orbax_warnings_appear_once(copy, capsys):
    before = (copy / "metrics.jsonl").read_text()
    assert run_here(*train_command(copy)) == 0
    assert (copy / "metrics.jsonl").read_text() == before
    output = capsys.readouterr()
    assert json.loads(output.out)["loss"] == losses(copy, "valid")[-1][1]
    assert "warning: " not in output.err
    for _ in range(2):
        logging.getLogger("absl").warning("Failed to delete\n%s.", "step 4")
    assert capsys.readouterr().err == "warning: Failed to delete step 4.\n"


def truncate(path):
    path.write_bytes(path.read_bytes()[:100])


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("damage", [truncate, flip_a_bit, os.remove])
def test_damage_to_an_array_is_detected(copy, damage):
    damage(copy / "checkpoints/12/state/params.encoder.tokens.embedding/0.0")
    with pytest.raises(DamagedCheckpoint, match="checkpoints/12 is damaged"):
        read_weights(Workdir(copy).checkpoints, 12)


def test_a_run_resumes_from_before_a_damaged_checkpoint_and_logs_each_step_once(
    copy, pretrained, capsys
):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    flip_a_bit(copy / "checkpoints/12/state/optimizer.nu.encoder.tokens.embedding/0.0")
    with open(copy / "metrics.jsonl", "a") as file:
        file.write('{"step": 13, "spl')
    assert run_here(*train_command(copy)) == 0
    messages = capsys.readouterr().err
    assert "checkpoints/12 is damaged" in messages and "Resuming from step 8" in messages
    assert (copy / "damaged/12-1/state").is_dir()
    assert_trees_close(saved_state(copy, 12), saved_state(pretrained, 12))
    for split in ("train", "valid"):
        assert losses(copy, split) == losses(pretrained, split)
    events = EventAccumulator(str(copy / "tensorboard")).Reload().Scalars("train/loss")
    assert_trees_close([(event.step, event.value) for event in events], losses(copy), 1e-6)


def test_a_checkpoint_has_the_same_files_however_many_devices_hold_copies(tmp_path):
    def files_saved_from(devices):
        sharding = replicated_sharding(build_mesh(MeshConfig(), jax.devices()[:devices]))
        state = TrainState(np.int32(1), {"kernel": np.ones((64, 64), np.float32)}, ())
        folder = storage.as_path(tmp_path / str(devices))
        with Checkpoints(folder, CheckpointConfig()) as checkpoints:
            checkpoints.save(1, jax.device_put(state, sharding))
        return sorted(path.relative_to(folder) for path in Path(folder).rglob("*"))

    assert files_saved_from(4) == files_saved_from(1)


def test_a_run_never_restarts_silently_when_all_checkpoints_are_damaged(copy, capsys):
    for record in copy.glob("checkpoints/*/record"):
        shutil.rmtree(record)
    assert run_here(*train_command(copy)) == 2
    assert "no earlier checkpoint" in capsys.readouterr().err
    assert len(os.listdir(copy / "checkpoints")) == 3


def test_another_configs_directory_is_refused_and_untouched(copy, capsys):
    before = contents(copy)
    assert run_here(*train_command(copy, {"seed": 1, "model.mlp_size": 32})) == 2
    assert "seed (was 0, now 1); model.mlp_size (was 64, now 32)" in capsys.readouterr().err
    assert contents(copy) == before


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format_version": 99}', "Upgrade"),
        ('{"model_type": "bert"}', "not written by spanbert-jax"),
        (None, "no config.json"),
    ],
)
def test_a_foreign_directory_is_refused(copy, capsys, content, message):
    (copy / "config.json").unlink()
    if content:
        (copy / "config.json").write_text(content)
    assert run_here(*train_command(copy)) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("name", ["intervals.json", "origin"])
def test_a_users_file_with_a_name_that_runs_use_is_not_replaced(tmp_path, name, capsys):
    (tmp_path / name).write_text("The user's own file.")
    assert run_here(*train_command(tmp_path)) == 2
    assert f"holds {name} but no config.json" in capsys.readouterr().err


def test_a_directory_in_use_is_refused(tmp_path, capsys):
    with lock.lock_workdir(Workdir(tmp_path).path):
        assert run_here(*train_command(tmp_path)) == 2
    assert "in use" in capsys.readouterr().err


def test_a_one_line_corpus_trains_and_may_move_but_not_change(tmp_path, capsys):
    corpus = tmp_path / "corpus.txt"
    changes = {"data.train": corpus, "train.steps": 2, "train.warmup_steps": 0}
    command = train_command(tmp_path / "run", changes)
    assert run_here(*command, "--config.seed=5") == 2  # A failed start claims nothing.
    corpus.write_text("A corpus of one line, with a literal [MASK] and [SEP] in it.")
    assert run_here(*command) == 0
    assert all(loss > 0 for _, loss in losses(tmp_path / "run"))
    moved = shutil.copy(corpus, tmp_path / "moved.txt")
    os.utime(moved, (0, 0))
    assert run_here(*command, f"--config.data.train={moved}") == 0
    corpus.write_text("Another text.")
    assert run_here(*command) == 2
    assert "has changed since the run" in capsys.readouterr().err


def test_a_full_disk_under_the_log_stops_the_run(copy, pretrained, monkeypatch, capsys):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    shutil.rmtree(copy / "checkpoints/12")
    monkeypatch.setattr(os, "fsync", full)
    assert run_here(*train_command(copy)) == 1
    assert "the disk is full" in capsys.readouterr().err
    assert_trees_close(saved_state(copy, 8), saved_state(pretrained, 8))


@pytest.mark.slow
def test_train_from_python_counts_epochs_rotates_checkpoints_profiles_and_compiles_once(
    tmp_path, caplog
):
    config = spanbert_jax.load_config("tiny")
    config.model.num_layers = 1
    config.data.vocab_size = 600
    config.train.update(batch_size=4, epochs=0.02, profile_steps=(2, 3), log_every=1, valid_every=4)
    config.checkpoint.update(every=1, keep=2, keep_every=3)
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        results = spanbert_jax.train(config, tmp_path)

    rows = json.loads((tmp_path / "config.json").read_text())["train"]["steps"] * 4 / 0.02
    last = logged(tmp_path)[-1]["step"]
    assert 1500 < rows < 2500
    kept = {last, last - 1, *range(3, last, 3)}
    assert set(map(int, os.listdir(tmp_path / "checkpoints"))) == kept
    assert results["loss"] == losses(tmp_path, "valid")[-1][1]
    assert list(tmp_path.glob("tensorboard/plugins/profile/*/*.xplane.pb"))
    for program in ("_update", "_augment", "_validate"):
        assert sum(line.startswith(f"Compiling jit({program})") for line in caplog.messages) == 1


@pytest.mark.slow
def test_validation_is_the_same_on_every_step_and_batch_size(pretrained, tmp_path):
    changes = {"train.learning_rate": 0, "train.batch_size": 20, "train.steps": 1}
    assert run_here(*train_command(tmp_path, changes)) == 0
    (_, before), (_, after) = losses(tmp_path, "valid")
    assert before == after == pytest.approx(losses(pretrained, "valid")[0][1], abs=1e-5)


def test_a_temporary_read_failure_is_not_treated_as_damage(copy, monkeypatch, capsys):
    def unavailable(*_, **__):
        raise ValueError("UNAVAILABLE: 503")

    monkeypatch.setattr("orbax.checkpoint.PyTreeCheckpointHandler.restore", unavailable)
    assert run_here(*train_command(copy)) == 1
    assert "Cannot read" in capsys.readouterr().err
    assert not (copy / "damaged").exists()


@pytest.mark.slow
def test_a_run_with_the_choices_for_a_gpu_logs_the_same_losses(pretrained, tmp_path, monkeypatch):
    """A GPU attends with all heads at once, and recomputes nothing within a layer."""
    monkeypatch.setattr(hardware, "_platform", lambda _: "gpu")
    assert run_here(*train_command(tmp_path, {"train.precision": "float32"})) == 0
    config = micro_config({"train.precision": "float32"})
    chosen = hardware.choose_execution(config, local_mesh())
    assert (chosen.attention, chosen.cpu_products, chosen.remat_cheap_parts) == ("xla", None, False)
    for split in ("train", "valid"):
        assert_trees_close(losses(tmp_path, split), losses(pretrained, split), 1e-4)


def test_a_bug_keeps_its_traceback_but_a_storage_failure_becomes_a_message(tmp_path):
    with pytest.raises(TypeError), storage.explain_failures("read", tmp_path):
        len(None)
    with (
        pytest.raises(UserError, match="Check the path"),
        storage.explain_failures("read", tmp_path),
    ):
        tmp_path.read_text()
