"""The wheel, with the newest libraries that pip picks, on Python 3.13 if that is at hand."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.harness import logged
from tests.stored.test_stored import V2, text_and_fractions

pytestmark = pytest.mark.slow


def test_tiny_learns_and_models_export_from_a_wheel(repository, tmp_path):
    variables = {"PYENV_VERSION": "3.13", "PIP_COMPILE": "false", "PYTHONPATH": ""}
    variables |= {"JAX_NUM_CPU_DEVICES": "1", "XLA_FLAGS": ""}

    def run(*words):
        return subprocess.check_output(words, cwd=tmp_path, env=os.environ | variables)

    run(sys.executable, "-m", "build", "-w", "-o", tmp_path, repository)
    run(shutil.which("python3.13") or sys.executable, "-m", "venv", "fresh")
    run("fresh/bin/pip", "install", "--quiet", f"{next(tmp_path.glob('*.whl'))}[onnx]")
    results = json.loads(run("fresh/bin/spanbert", "train", "--config=tiny"))
    start = logged(tmp_path / "runs/tiny", "valid")[0]
    assert results["mlm_loss"] < start["mlm_loss"] - 1
    assert results["sbo_loss"] < start["sbo_loss"] - 1
    # Between them, these use nearly every primitive that has a translation.
    for sample in ("entities", "linker", "ranker"):
        source = V2 / json.loads((V2 / sample / "expected.json").read_text())["input"]
        model, out = V2 / sample / "export", tmp_path / f"{sample}.out"
        run(
            "fresh/bin/spanbert",
            "export",
            f"--model={model}",
            f"--output={sample}",
            "--format=onnx",
        )
        run(
            "fresh/bin/spanbert",
            "predict",
            f"--model={sample}",
            f"--input={source}",
            f"--output={out}",
        )
        assert text_and_fractions(out)[0] == text_and_fractions(V2 / sample / "predictions")[0]
    shutil.rmtree(tmp_path / "fresh")
