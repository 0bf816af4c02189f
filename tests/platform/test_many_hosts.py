import json
import os
import signal

import pytest

from tests.harness import Process, assert_trees_close, flags, losses, run_apart, train_command
from tests.platform.servers import free_port, two_hosts

pytestmark = pytest.mark.slow

RUN = {"train.steps": 40, "train.valid_every": 20, "checkpoint.every": 20}
ENDLESS = RUN | {"train.steps": 100_000, "checkpoint.every": 100_000}


@pytest.fixture(scope="module")
def one_device(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("one_device")
    run_apart(train_command(workdir, RUN))
    return workdir


@pytest.mark.parametrize("fsdp", [1, -1], ids=["data parallel", "fsdp"])
def test_two_hosts_log_the_losses_of_one_device(tmp_path, one_device, fsdp):
    with two_hosts(train_command(tmp_path, RUN | {"mesh.fsdp": fsdp})) as (leader, follower):
        output = leader.finish()
        assert "step" not in (followed := follower.finish())
    assert "4 x cpu (2 hosts" in output
    for split in ("train", "valid"):
        assert_trees_close(losses(tmp_path, split), losses(one_device, split), 1e-4)

    assert "This is host 1 of 2. Progress is logged by host 0" in followed
    if fsdp == -1:
        assert "weights sharded over 4" in output
        for part in ("params", "first_moments", "second_moments"):
            array = tmp_path / f"checkpoints/40/state/{part}.encoder.tokens.embedding/.zarray"
            assert json.loads(array.read_text())["chunks"] == [150, 32]
    else:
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
from spanbert_jax import hosts
hosts.connect(sys.argv[1], 2, int(sys.argv[2]))
for size in (1, 20_000):
    steps = list(range(size))
    assert hosts.together(lambda: steps * hosts.index()) == [[], steps]
"""
    address = f"127.0.0.1:{free_port()}"
    with Process([address, 0], program=("-c", program)) as leader:
        run_apart([address, 1], program=("-c", program))
        leader.finish()


def test_preempted_in_a_bucket_and_resumed_on_another_layout(bucket, one_device):
    command = train_command("gs://bucket/run", RUN | {"checkpoint.every": 1000})
    with two_hosts([*command, "--config.mesh.fsdp=-1"], bucket.environment) as (leader, follower):
        leader.wait_for("step 3/")
        follower.popen.send_signal(signal.SIGTERM)
        follower.finish()
        output = leader.finish()
    saved = bucket.losses("run")[-1][0]
    assert f"Saved step {saved} and stopped" in output
    assert saved < 40

    output = run_apart(command, devices=4, environment=bucket.environment)
    assert f"Resuming from step {saved} " in output
    assert_trees_close(bucket.losses("run"), losses(one_device), 1e-4)
    assert bucket.names("run/results.json")


def test_a_dead_host_ends_the_other_with_an_error(tmp_path):
    with two_hosts(train_command(tmp_path, ENDLESS)) as (leader, follower):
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


def test_slurm_is_found_without_flags(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    job = {
        "SLURM_JOB_ID": "1",
        "SLURM_STEP_NODELIST": "localhost",
        "SLURM_NTASKS": "2",
        "SLURM_STEP_NUM_TASKS": "2",
        "SLURM_LOCALID": "0",
        "JAX_COORDINATOR_ADDRESS": address,
        "JAX_COORDINATOR_BIND_ADDRESS": address,
    }
    command = train_command(tmp_path, RUN | {"train.steps": 1})
    with (
        Process(command, 2, job | {"SLURM_PROCID": "0"}) as leader,
        Process(command, 2, job | {"SLURM_PROCID": "1"}) as follower,
    ):
        assert "(2 hosts)" in leader.finish()
        follower.finish()
    assert os.listdir(tmp_path / "checkpoints") == ["1"]


def test_hosts_that_do_not_share_the_cache_are_refused(tmp_path):
    words = ["prepare", *flags({"cache_dir": "~/cache"}), "--num_processes=2"]
    words.append(f"--coordinator_address=127.0.0.1:{free_port()}")
    with (
        Process([*words, "--process_id=0"], 1, {"HOME": str(tmp_path / "a")}) as leader,
        Process([*words, "--process_id=1"], 1, {"HOME": str(tmp_path / "b")}) as follower,
    ):
        assert all("do not share" in process.finish(2) for process in (leader, follower))
