"""A run in a real process is killed, signalled and starved of disk space at the worst moments."""

import os
import re
import signal

import pytest

from tests.harness import (
    Process,
    assert_trees_close,
    losses,
    run_apart,
    saved_state,
    train_command,
)

pytestmark = pytest.mark.slow

STEPS = 200
LONG = {"train.steps": STEPS, "checkpoint.every": 20, "train.valid_every": 50}


def newest_checkpoint(workdir):
    return max(int(name) for name in os.listdir(workdir / "checkpoints") if name.isdigit())


def kill_when(command, condition):
    with Process(command) as process:
        process.wait_until(lambda: condition(process.output))
    assert process.popen.returncode == -signal.SIGKILL


def fill_the_disk_after_one_save(command, workdir):
    import resource

    with Process([*command, "--config.checkpoint.keep=1"]) as process:
        process.wait_until((workdir / "checkpoints/40").exists)
        resource.prlimit(process.popen.pid, resource.RLIMIT_FSIZE, (60_000, 60_000))
        output = process.finish(1)
    assert "error: Cannot save step" in output
    assert "Traceback" not in output
    assert newest_checkpoint(workdir) >= 40


def stop_with_signal(command, workdir, number, status):
    """The run has no checkpoint due, so only the signal can make it save."""
    before = newest_checkpoint(workdir)
    with Process([*command, "--config.checkpoint.every=1000"]) as process:
        process.wait_until(lambda: re.search(rf"step \d+/{STEPS}", process.output))
        process.popen.send_signal(number)
        output = process.finish(status)
    saved = losses(workdir)[-1][0]
    assert f"Resuming from step {before} " in output
    assert f"Saved step {saved} and stopped" in output
    assert "Traceback" not in output
    assert before < saved_state(workdir, saved)["step"] == saved < STEPS


def test_a_run_that_is_interrupted_in_every_way_ends_with_bit_identical_weights(tmp_path):
    undisturbed, workdir = tmp_path / "undisturbed", tmp_path / "run"
    run_apart(train_command(undisturbed, LONG))

    command = train_command(workdir, LONG | {"cache_dir": tmp_path / "cache"})
    kill_when(command, lambda output: "Tokenising" in output)
    kill_when(command, lambda _: any(workdir.glob("checkpoints/20*")))  # During the first save.
    fill_the_disk_after_one_save(command, workdir)
    stop_with_signal(command, workdir, signal.SIGINT, 130)
    stop_with_signal(command, workdir, signal.SIGTERM, 143)
    kill_when(command, lambda _: any(workdir.glob("checkpoints/140*/state*/params.*")))
    assert "Resuming from step" in run_apart(command)

    assert_trees_close(saved_state(workdir, STEPS), saved_state(undisturbed, STEPS))
    for split in ("train", "valid"):
        assert losses(workdir, split) == losses(undisturbed, split)
    assert all(name.isdigit() for name in os.listdir(workdir / "checkpoints"))
