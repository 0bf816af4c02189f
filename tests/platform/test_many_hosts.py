"""Jobs of two processes on this machine, compared with the same run in a single process."""

import json
import signal

import pytest

from tests import toy_tasks
from tests.harness import (
    IMPATIENT,
    Process,
    assert_trees_close,
    flags,
    losses,
    run_apart,
    run_here,
    train_command,
)
from tests.platform.servers import free_port, two_hosts, two_slurm_tasks

pytestmark = pytest.mark.slow

# This run is long enough to be interrupted.
LONG = {"train.steps": 40, "checkpoint.every": 1000, "train.valid_every": 20}

SWEEP = """
from ml_collections import ConfigDict
from spanbert_jax import load_config

def get_config():
    task = load_config("finetune/qa")
    task.data.update(train={questions!r}, max_length=64)
    task.train.update(steps=8, batch_size=16, learning_rate=3e-3, valid_every=4, log_every=1)
    return ConfigDict(dict(variants=dict(model={model!r}), tasks=dict(qa=task)))
"""

# Starting a job takes longer than most checks do, so this program does several in one job.
SEVERAL_COMMANDS = """
import json, sys
import spanbert_jax
from spanbert_jax.cli.main import main
from spanbert_jax.runtime import hosts

address, index, commands, bad_corpus, workdir = sys.argv[1:]
hosts.connect(address, 2, int(index))
for size in (1, 20_000):
    steps = list(range(size))
    assert hosts.on_all_hosts(lambda: steps * hosts.index()) == [[], steps]
config = spanbert_jax.load_config("tiny")
config.data.train = bad_corpus
try:
    spanbert_jax.train(config, workdir)
except spanbert_jax.UserError as error:
    print(error, flush=True)
for words in json.loads(commands):
    main(words)
"""


def checkpoint_files(workdir, step):
    folder = workdir / f"checkpoints/{step}"
    return sorted(path.relative_to(folder) for path in folder.rglob("*"))


def test_two_slurm_tasks_log_and_save_the_same_as_one_process(tmp_path, pretrained):
    with two_slurm_tasks(train_command(tmp_path)) as (leader, follower):
        assert "4 x cpu (2 hosts" in leader.finish()
        follower_output = follower.finish()
    assert "step" not in follower_output
    assert "This is host 1 of 2. Progress is logged by host 0" in follower_output
    for split in ("train", "valid"):
        assert_trees_close(losses(tmp_path, split), losses(pretrained, split), 1e-4)
    assert checkpoint_files(tmp_path, 12) == checkpoint_files(pretrained, 12)


def test_a_sharded_run_preempted_in_a_bucket_resumes_on_another_layout(bucket, tmp_path):
    command = train_command("gs://bucket/run", LONG)
    with two_hosts([*command, "--config.mesh.fsdp=-1"], bucket.environment) as (leader, follower):
        leader.wait_for("step 3/")
        follower.popen.send_signal(signal.SIGTERM)
        follower.finish(143)
        output = leader.finish(143)
    saved = bucket.losses("run")[-1][0]
    assert f"Saved step {saved} and stopped" in output
    assert saved < 40
    assert "weights sharded over 4" in output
    for part in ("params", "optimizer.mu", "optimizer.nu"):
        array = bucket.read(
            f"run/checkpoints/{saved}/state/{part}.encoder.tokens.embedding/.zarray"
        )
        assert json.loads(array)["chunks"] == [150, 32]

    output = run_apart(command, devices=4, environment=bucket.environment)
    assert f"Resuming from step {saved} " in output
    assert bucket.names("run/results.json")
    assert run_here(*train_command(tmp_path, LONG)) == 0
    for split in ("train", "valid"):
        assert_trees_close(bucket.losses("run", split), losses(tmp_path, split), 1e-4)


def test_when_one_host_dies_the_other_ends_with_an_error(tmp_path):
    with two_hosts(train_command(tmp_path), program=IMPATIENT) as (leader, follower):
        leader.wait_for("step 0 validation")
        follower.popen.kill()
        # Either a collective operation fails first, or JAX misses the heartbeat and aborts.
        assert leader.popen.wait(200) != 0
        assert "another host" in leader.output or "another task died" in leader.output


def test_two_hosts_fine_tune_like_one_and_report_mistakes_together(pretrained, tmp_path):
    (tmp_path / "a.txt").write_bytes(b"\xe9t\xe9")
    questions = toy_tasks.write_questions(tmp_path / "train.json", 100, seed=0)
    sweep_file = tmp_path / "sweep.py"
    sweep_file.write_text(SWEEP.format(model=str(pretrained), questions=str(questions)))
    sweep = ["sweep", f"--config={sweep_file}"]
    commands = [
        [*sweep, f"--workdir={tmp_path}/two"],
        [*sweep, f"--workdir={tmp_path}/two"],  # Both hosts must agree that this is up to date.
        ["prepare", *flags({"cache_dir": "~/cache"})],  # Each host has another home.
    ]
    address = f"127.0.0.1:{free_port()}"

    def start_host(index):
        words = [address, index, json.dumps(commands), tmp_path / "a.txt", tmp_path / "bad"]
        environment = {"HOME": str(tmp_path / f"home{index}")}
        return Process(words, 2, environment, program=("-c", SEVERAL_COMMANDS))

    with start_host(0) as leader, start_host(1) as follower:
        outputs = [leader.finish(2), follower.finish(2)]
    assert all("a.txt, line 1: cannot decode" in output for output in outputs)
    assert all("do not share" in output for output in outputs)
    assert outputs[0].count("(2 hosts)") == 1 and "Skipping 1 finished run" in outputs[0]
    assert run_here(*sweep, f"--workdir={tmp_path}/one") == 0
    for split in ("train", "valid"):
        two, one = (losses(tmp_path / name / "model/seed0/qa", split) for name in ("two", "one"))
        assert_trees_close(two, one, 1e-4)
