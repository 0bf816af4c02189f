import json
import signal

import pytest

from tests import toy_tasks
from tests.harness import (
    IMPATIENT,
    Process,
    assert_trees_close,
    finetune_command,
    flags,
    losses,
    run_apart,
    run_here,
    train_command,
)
from tests.platform.servers import free_port, two_hosts, two_slurm_tasks

pytestmark = pytest.mark.slow

RUN = {"train.steps": 40, "checkpoint.every": 20, "train.valid_every": 20}


@pytest.fixture(scope="module")
def one_device(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("one_device")
    run_apart(train_command(workdir, RUN))
    return workdir


def test_two_slurm_tasks_log_and_save_what_one_device_does(tmp_path, one_device):
    with two_slurm_tasks(train_command(tmp_path, RUN)) as (leader, follower):
        assert "4 x cpu (2 hosts" in leader.finish()
        assert "step" not in (followed := follower.finish())
    assert "This is host 1 of 2. Progress is logged by host 0" in followed
    assert_trees_close(losses(tmp_path), losses(one_device), 1e-4)
    assert_trees_close(losses(tmp_path, "valid"), losses(one_device, "valid"), 1e-4)
    assert objects(tmp_path, 40) == objects(one_device, 40)


def objects(workdir, step):
    folder = workdir / f"checkpoints/{step}"
    return sorted(path.relative_to(folder) for path in folder.rglob("*"))


def test_a_checkpoint_has_as_many_objects_on_16_devices_as_on_1(tmp_path, one_device):
    run_apart(train_command(tmp_path, {"train.steps": 1, "train.batch_size": 16}), devices=16)
    assert len(objects(tmp_path, 1)) == len(objects(one_device, 40))


def test_hosts_exchange_messages_of_any_size():
    program = """
import sys
from spanbert_jax.runtime import hosts
hosts.connect(sys.argv[1], 2, int(sys.argv[2]))
for size in (1, 20_000):
    steps = list(range(size))
    assert hosts.together(lambda: steps * hosts.index()) == [[], steps]
"""
    address = f"127.0.0.1:{free_port()}"
    with Process([address, 0], program=("-c", program)) as leader:
        run_apart([address, 1], program=("-c", program))
        leader.finish()


def test_sharded_and_preempted_in_a_bucket_then_resumed_on_another_layout(bucket, one_device):
    command = train_command("gs://bucket/run", RUN | {"checkpoint.every": 1000})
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
    for split in ("train", "valid"):
        assert_trees_close(bucket.losses("run", split), losses(one_device, split), 1e-4)
    assert bucket.names("run/results.json")


def test_a_dead_host_ends_the_other_with_an_error(tmp_path):
    with two_hosts(train_command(tmp_path, RUN), program=IMPATIENT) as (leader, follower):
        leader.wait_for("step 3/")
        follower.popen.kill()
        # Either a collective fails first, or JAX misses the heartbeat and aborts.
        assert leader.popen.wait(200) != 0
        assert "another host" in leader.output or "another task died" in leader.output


def test_a_mistake_that_one_host_finds_stops_both(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"\xe9t\xe9")
    command = train_command(tmp_path / "run", {"data.train": tmp_path / "a.txt"})
    with two_hosts(command) as processes:
        assert all("a.txt, line 1: cannot decode" in process.finish(2) for process in processes)


def test_fine_tuning_on_two_hosts_is_as_on_one(pretrained, tmp_path):
    train = toy_tasks.write_questions(tmp_path / "train.json", 100, seed=0)
    changes = {"train.steps": 8, "train.valid_every": 4, "train.log_every": 1}
    with two_hosts(finetune_command("qa", pretrained, train, tmp_path / "two", changes)) as hosts:
        assert "(2 hosts)" in hosts[0].finish()
        hosts[1].finish()
    assert run_here(*finetune_command("qa", pretrained, train, tmp_path / "one", changes)) == 0
    for split in ("train", "valid"):
        assert_trees_close(losses(tmp_path / "two", split), losses(tmp_path / "one", split), 1e-4)


def test_hosts_that_do_not_share_the_cache_are_refused(tmp_path):
    words = ["prepare", *flags({"cache_dir": "~/cache"}), "--num_processes=2"]
    words.append(f"--coordinator_address=127.0.0.1:{free_port()}")
    with (
        Process([*words, "--process_id=0"], 1, {"HOME": str(tmp_path / "a")}) as leader,
        Process([*words, "--process_id=1"], 1, {"HOME": str(tmp_path / "b")}) as follower,
    ):
        assert all("do not share" in process.finish(2) for process in (leader, follower))
