"""Runs the product as a user does, on a model small enough for tests."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp

from spanbert_jax.cli.main import main
from spanbert_jax.config import keys
from spanbert_jax.runtime import storage

ROOT = Path(__file__).parent.parent
CASES = ROOT / "tests/cases"
IMPATIENT = ("-m", "tests.impatient")

MICRO = {
    "model.num_layers": 2,
    "model.hidden_size": 32,
    "model.num_heads": 2,
    "model.mlp_size": 64,
    "model.sbo_position_size": 8,
    "data.train": "builtin:pydoc",
    "data.vocab_size": 600,
    "data.max_length": 64,
    "train.batch_size": 8,
    "train.steps": 12,
    "train.warmup_steps": 3,
    "train.learning_rate": 3e-3,
    "train.log_every": 1,
    "train.valid_every": 6,
    "checkpoint.every": 4,
}
MODERN = {
    "model.architecture": "modernbert",
    "masking.rate": 0.3,
    "objective.unigram_start": True,
    "objective.validation": "paper",
    "train.optimizer": "muon",
    "train.schedule": "wsd",
}


def mixed_sources(folder):
    """The built-in corpus, and three times as many rows of another."""
    lines = (f"The mill ground {n * 7} sacks of wheat, and {n} of rye.\n" for n in range(300))
    (folder / "mill.txt").write_text("".join(lines))
    return {"data.train": f"builtin:pydoc,{folder / 'mill.txt'}", "data.weights": "1,3"}


def micro_config(changes=None):
    return keys.to_config(MICRO | (changes or {}))


def flags(changes=None):
    settings = MICRO | (changes or {})
    return ["--config=tiny", *(f"--config.{key}={value}" for key, value in settings.items())]


def train_command(workdir, changes=None):
    return ["train", *flags(changes), f"--workdir={workdir}"]


def run_here(*words):
    """Runs `spanbert` in this process, and returns its exit status."""
    try:
        main([str(word) for word in words])
    except SystemExit as stop:
        return stop.code
    return 0


class Process(contextlib.AbstractContextManager):
    """`spanbert` in a process of its own."""

    def __init__(
        self, words, devices=1, environment=None, program=("-m", "spanbert_jax"), cwd=ROOT
    ):
        self._output = tempfile.NamedTemporaryFile("w+")  # noqa: SIM115
        threads = str(4 * devices) if devices > 1 else None  # conftest.py gives the reason.
        variables = os.environ | {"JAX_NUM_CPU_DEVICES": str(devices), "PJRT_NPROC": threads}
        variables |= environment or {}
        self.popen = subprocess.Popen(
            [sys.executable, *program, *map(str, words)],
            env={name: value for name, value in variables.items() if value is not None},
            cwd=cwd,
            stdout=self._output,
            stderr=subprocess.STDOUT,
        )

    def __exit__(self, *_):
        self.popen.kill()
        self.popen.wait()
        self._output.close()

    @property
    def output(self):
        return Path(self._output.name).read_text()

    def wait_until(self, condition, seconds=300):
        deadline = time.monotonic() + seconds
        while not condition():
            assert self.popen.poll() is None or condition(), self.output
            assert time.monotonic() < deadline, self.output
            time.sleep(0.002)

    def wait_for(self, text):
        self.wait_until(lambda: text in self.output)

    def finish(self, status=0):
        assert self.popen.wait(3600) == status, self.output
        return self.output


def run_apart(words, status=0, **options):
    with Process(words, **options) as process:
        return process.finish(status)


def logged(workdir, split="train"):
    lines = (storage.as_path(workdir) / "metrics.jsonl").read_text().splitlines()
    return [record for record in map(json.loads, lines) if record["split"] == split]


def losses(workdir, split="train"):
    return [(record["step"], record["loss"]) for record in logged(workdir, split)]


def saved_state(workdir, step):
    """Read with plain Orbax, independently of the product's own reader."""
    path = storage.as_path(workdir) / "checkpoints" / str(step) / "state"
    reader = ocp.PyTreeCheckpointer()
    shapes = reader.metadata(path).item_metadata.tree
    as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), shapes)
    return reader.restore(path, restore_args=as_numpy)


def assert_trees_close(actual, expected, tolerance=0.0):
    def compare(path, a, b):
        np.testing.assert_allclose(a, b, rtol=tolerance, atol=tolerance, err_msg=str(path))

    jax.tree.map_with_path(compare, actual, expected)


def printed(capsys, *words):
    """Runs `spanbert` in this process, and returns the JSON that it printed."""
    capsys.readouterr()
    status, output = run_here(*words), capsys.readouterr()
    assert status == 0, output.err
    return json.loads(output.out) if output.out else None


def refusal(capsys, *words):
    """Runs `spanbert` in this process, and returns the message with which it refused."""
    assert run_here(*words) == 2
    return capsys.readouterr().err.split("error: ")[-1]


def finetune_command(config, start, train, workdir, changes=None):
    settings = {
        "init_from": start,
        "data.train": train,
        "data.valid_overlap": "keep",  # Toy tasks have so few texts that they recur.
        "data.max_length": 64,
        "train.batch_size": 16,
        "train.steps": 150,
        "train.valid_every": 50,
        "train.learning_rate": 3e-3,
    } | (changes or {})
    overrides = [f"--config.{key}={value}" for key, value in settings.items()]
    return ["train", f"--config=finetune/{config}", *overrides, f"--workdir={workdir}"]
