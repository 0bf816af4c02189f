"""The pod launcher, with mocks of gcloud and uv that run its commands on this machine."""

import json
import os
import shlex
import sys
import time

import pytest

from tests.harness import ROOT, run_apart

TRAIN = ["--config=base", "--workdir=gs://b/run", "--config.data.train=gs://b/it's $(a) `b` *; c"]
GCLOUD = """
import os, shutil, subprocess, sys
if sys.argv[4] == "scp":
    shutil.copy(sys.argv[5], os.environ["HOME"])
else:
    sys.exit(subprocess.call(["bash", "-c", sys.argv[-1].removeprefix("--command=")]))
"""
PYTHON = "import json, sys, time; print(json.dumps(sys.argv[1:]), flush=True); time.sleep(8)"
SLEEP_UNTIL_THE_END = """
import os, time
for _ in range(600):
    if not os.system("cd ~/spanbert-jax && [ -s status ] && flock run.lock true"):
        break
    time.sleep(0.05)
"""
PROJECT = {
    "work/experiments/mine.py": """
import spanbert_jax
from sizes import WIDTH
def get_config(steps):
    from lab.rates import RATE
    config = spanbert_jax.load_config("shared.py")
    config.masking.rate, config.data.max_length = RATE, WIDTH
    config.data.train = open("corpus name.txt").read()
    raise spanbert_jax.UserError(f"{steps} {RATE} {WIDTH} {config.seed} {config.data.train}")
""",
    "work/experiments/sizes.py": "WIDTH = 48",
    "work/experiments/private.py": "",
    "work/shared.py": """
from ml_collections import ConfigDict
get_config = lambda: ConfigDict({"seed": 5})
""",
    "work/corpus name.txt": "books",
    "library/lab/__init__.py": "",
    "library/lab/rates.py": "from .constants import RATE",
    "library/lab/constants.py": "RATE = 0.25",
}
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="Needs flock and setsid.")


def launch(*words, **options):
    words = ["--tpu=my-tpu", "--zone=us-east5-b", *words]
    return run_apart(words, program=(str(ROOT / "launch/tpu_pod.py"),), **options)


def write_program(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!{sys.executable}\n{source}")
    path.chmod(0o755)


def mock_worker(home, python):
    """Make `home` a worker's home folder, and return the variables that lead the launcher there."""
    write_program(home / "bin/gcloud", GCLOUD)
    write_program(home / "bin/sleep", "import time; time.sleep(1)")
    write_program(home / "spanbert-jax/tools/bin/uv", "import sys; print(*sys.argv)")
    write_program(home / "spanbert-jax/.venv/bin/python", python)
    return {"HOME": str(home), "PATH": f"{home}/bin:{os.environ['PATH']}"}


@needs_linux
def test_arguments_arrive_unchanged_and_a_running_job_is_left_alone(tmp_path):
    environment = mock_worker(tmp_path, PYTHON)
    assert (
        "\ntools/bin/uv pip install --quiet --python .venv --torch-backend=cpu torch>="
        in launch("--", *TRAIN, environment=environment)
    )
    log, deadline = tmp_path / "spanbert-jax/train.log", time.monotonic() + 30
    while not log.read_text() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert json.loads(log.read_text()) == ["-m", "spanbert_jax", "train", *TRAIN]
    assert (tmp_path / "spanbert-jax/configs/base.py").exists()
    assert "\nA run is active" in launch("--", *TRAIN, environment=environment, status=1)


def test_a_dry_run_prints_commands_for_all_workers():
    words = shlex.split(launch("--dry-run", "--project=p", "--", *TRAIN))
    assert words[:5] == ["gcloud", "compute", "tpus", "tpu-vm", "scp"]
    assert [words.count(word) for word in ("--worker=all", "--zone=us-east5-b", "--project=p")] == [
        3
    ] * 3


@needs_linux
def test_a_users_config_runs_on_the_worker_with_all_that_it_imports(tmp_path):
    for name, source in PROJECT.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(source)
    python = "import os, sys; os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
    environment = mock_worker(tmp_path / "home", python) | {"PYTHONPATH": f"{tmp_path}/library"}
    words = ["--upload=corpus name.txt", "--install=my-package>=2", "--", "inspect", "--config"]
    config = f"{tmp_path}/work/experiments/mine.py:7"
    output = launch(*words, config, environment=environment, cwd=tmp_path / "work", status=1)
    assert "\nerror: 7 0.25 48 5 books\n" in output
    assert "requirements.txt jax[tpu] my-package>=2\n" in output
    project = tmp_path / "home/spanbert-jax/project"
    uploaded = {str(path.relative_to(project)) for path in project.rglob("*.*")}
    assert {name for name in uploaded if not name.endswith(".pyc")} == PROJECT.keys() - {
        "work/experiments/private.py"
    }


@needs_linux
@pytest.mark.parametrize("status", [0, 2])
def test_a_run_that_ends_at_once_fails_the_launch_only_if_it_failed(tmp_path, status):
    environment = mock_worker(tmp_path, f"print('The last line.'); raise SystemExit({status})")
    write_program(tmp_path / "bin/sleep", SLEEP_UNTIL_THE_END)
    output = launch("--", "sweep", *TRAIN, environment=environment, status=min(status, 1))
    assert "\nThe last line.\nThe command has already ended.\n" in output


def test_a_command_for_one_host_runs_on_the_first_workers_cpu():
    evaluate = ["--", "evaluate", "--model=gs://b/run", "--data=gs://b/test"]
    output = launch("--dry-run", *evaluate)
    assert output.count("--worker=0") == 3 and "JAX_PLATFORMS=cpu" in output
    assert "JAX_PLATFORMS" not in launch("--dry-run", "--single-host", *evaluate)


def test_predict_runs_on_the_chips_of_all_workers():
    paths = ["--model=gs://b/run", "--input=gs://b/pile", "--output=gs://b/rows.jsonl"]
    output = launch("--dry-run", "--", "predict", *paths)
    assert output.count("--worker=all") == 3 and "JAX_PLATFORMS" not in output


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--config=base", "--workdir", "here"], "--workdir=gs://"),
        (["sweep", "--config=base"], "--workdir=gs://"),
        (["prepare", "--config=base"], "--config.cache_dir=gs://"),
        (["export", "--model=gs://b/r", "--output=here"], "--output=gs://"),
        (["--config=/x.py", "--workdir=gs://b/r"], "there is no config /x.py"),
    ],
)
def test_a_missing_config_or_a_result_that_would_be_lost_is_refused(words, message):
    assert message in launch("--dry-run", "--", *words, status=2)
