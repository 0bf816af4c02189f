"""Real processes, killed at the worst moments."""

import os
import signal

import numpy as np
import pytest

from tests.harness import (
    MODERN,
    Process,
    assert_trees_close,
    losses,
    mixed_sources,
    run_apart,
    saved_state,
    train_command,
)

pytestmark = pytest.mark.slow

STEPS = 150
LONG = {"train.steps": STEPS, "checkpoint.every": 20, "train.valid_every": 20}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("undisturbed")
    run_apart(train_command(workdir, LONG))
    return workdir


def assert_same_run(workdir, undisturbed):
    assert_trees_close(saved_state(workdir, STEPS), saved_state(undisturbed, STEPS))
    for split in ("train", "valid"):
        assert losses(workdir, split) == losses(undisturbed, split)
    assert all(name.isdigit() for name in os.listdir(workdir / "checkpoints"))


def test_kill_9_at_any_moment_ends_in_bit_identical_weights(tmp_path, undisturbed):
    workdir = tmp_path / "run"
    command = train_command(workdir, LONG | {"cache_dir": tmp_path / "cache"})
    moments = [
        lambda output: "Tokenising" in output,
        lambda output: any(workdir.glob("checkpoints/20*")),  # During the first save.
        lambda output: any(workdir.glob("checkpoints/60*/state*/params.*")),
        lambda output: "step 113/" in output,
    ]
    for moment in moments:
        with Process(command) as process:
            process.wait_until(lambda moment=moment: moment(process.output))
        assert process.popen.returncode == -signal.SIGKILL
    assert "Resuming from step" in run_apart(command)
    assert_same_run(workdir, undisturbed)


def test_kill_9_with_muon_and_mixed_sources(tmp_path):
    changes = LONG | MODERN | mixed_sources(tmp_path) | {"mesh.fsdp": -1}
    run_apart(train_command(tmp_path / "whole", changes))
    with Process(train_command(tmp_path / "killed", changes)) as process:
        process.wait_for("step 70/")
    assert "Resuming from step" in run_apart(train_command(tmp_path / "killed", changes))
    assert_same_run(tmp_path / "killed", tmp_path / "whole")
    run_apart(train_command(tmp_path / "four", changes | {"train.steps": 3}), devices=4)
    four, one = (np.array(losses(tmp_path / name)[:3]) for name in ("four", "whole"))
    np.testing.assert_allclose(four, one, rtol=1e-5)


def test_signals_save_first(tmp_path, undisturbed):
    command = train_command(tmp_path, LONG | {"checkpoint.every": 1000})
    for number, status, step in [(signal.SIGINT, 130, 5), (signal.SIGTERM, 143, 75)]:
        with Process(command) as process:
            process.wait_for(f"step {step}/")
            process.popen.send_signal(number)
            output = process.finish(status)
        saved = losses(tmp_path)[-1][0]
        assert f"Saved step {saved} and stopped" in output
        assert "Traceback" not in output
        assert saved_state(tmp_path, saved)["step"] == saved < STEPS
    run_apart(command)
    assert_same_run(tmp_path, undisturbed)


def test_a_save_that_runs_out_of_space_keeps_the_last_checkpoint(tmp_path, undisturbed):
    import resource

    command = train_command(tmp_path, LONG | {"checkpoint.keep": 1})
    with Process(command) as process:
        process.wait_until((tmp_path / "checkpoints/20").exists)
        resource.prlimit(process.popen.pid, resource.RLIMIT_FSIZE, (60_000, 60_000))
        output = process.finish(1)
    assert "error: Cannot save step" in output
    assert "Traceback" not in output
    assert "Resuming from step" in run_apart(command)
    assert_same_run(tmp_path, undisturbed)
