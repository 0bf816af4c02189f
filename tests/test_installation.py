import json
import os
import subprocess
import sys

import pytest

from tests.harness import logged

pytestmark = pytest.mark.slow


def install_and_train(requirement, folder):
    target = folder / "installed"
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", f"--target={target}", requirement]
    subprocess.run(pip, check=True)
    assert (target / "spanbert_jax/configs/tiny.py").exists()
    done = subprocess.run(
        [target / "bin/spanbert", "train", "--config=tiny"],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(target), "JAX_NUM_CPU_DEVICES": "1", "XLA_FLAGS": ""},
        check=True,
        stdout=subprocess.PIPE,
    )
    return json.loads(done.stdout)


def test_tiny_learns_from_a_wheel(repository, tmp_path):
    subprocess.run([sys.executable, "-m", "build", "-w", "-o", tmp_path, repository], check=True)
    results = install_and_train(next(tmp_path.glob("*.whl")), tmp_path)
    start = logged(tmp_path / "runs/tiny", "valid")[0]
    assert results["mlm_loss"] < start["mlm_loss"] - 1
    assert results["sbo_loss"] < start["sbo_loss"] - 1
