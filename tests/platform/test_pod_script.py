"""The pod launcher, with mocks of gcloud and uv that run its commands on this machine."""

import json
import os
import shlex
import sys
import time

import pytest

from tests.harness import run_apart

TRAIN = ["--config=base", "--workdir=gs://b/run", "--config.data.train=gs://b/it's $(a) `b` *; c"]
GCLOUD = """
import os, shutil, subprocess, sys
if sys.argv[4] == "scp":
    shutil.copy(sys.argv[5], os.environ["HOME"])
else:
    sys.exit(subprocess.call(["bash", "-c", sys.argv[-1].removeprefix("--command=")]))
"""
PYTHON = "import json, sys, time; print(json.dumps(sys.argv[1:]), flush=True); time.sleep(8)"


def launch(*words, **options):
    words = ["--tpu=my-tpu", "--zone=us-east5-b", *words]
    return run_apart(words, program=("launch/tpu_pod.py",), **options)


def write_program(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!{sys.executable}\n{source}")
    path.chmod(0o755)


@pytest.mark.skipif(sys.platform != "linux", reason="Needs flock and setsid, as on a TPU VM.")
def test_arguments_arrive_unchanged_and_a_running_job_is_left_alone(tmp_path):
    write_program(tmp_path / "bin/gcloud", GCLOUD)
    write_program(tmp_path / "bin/sleep", "import time; time.sleep(1)")
    write_program(tmp_path / "spanbert-jax/tools/bin/uv", "import sys; print(*sys.argv)")
    write_program(tmp_path / "spanbert-jax/.venv/bin/python", PYTHON)
    environment = {"HOME": str(tmp_path), "PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}
    assert (
        "\ntools/bin/uv pip install --quiet --python .venv --torch-backend=cpu torch>="
        in launch("--", *TRAIN, environment=environment)
    )
    log, deadline = tmp_path / "spanbert-jax/train.log", time.monotonic() + 30
    while not log.read_text() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert json.loads(log.read_text()) == ["launch/train.py", *TRAIN]
    assert (tmp_path / "spanbert-jax/configs/base.py").exists()
    assert "\nA run is active" in launch("--", *TRAIN, environment=environment, status=1)


def test_a_dry_run_prints_commands_for_all_workers():
    words = shlex.split(launch("--dry-run", "--project=p", "--", *TRAIN))
    assert words[:5] == ["gcloud", "compute", "tpus", "tpu-vm", "scp"]
    assert [words.count(word) for word in ("--worker=all", "--zone=us-east5-b", "--project=p")] == [
        3
    ] * 3


def test_a_local_workdir_or_a_config_outside_the_checkout_is_refused():
    assert "gs://" in launch("--dry-run", "--", "--config=base", "--workdir=here", status=2)
    assert "configs/" in launch("--dry-run", "--", "--config=/x.py", "--workdir=gs://b/r", status=2)
