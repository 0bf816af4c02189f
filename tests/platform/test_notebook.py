"""The whole notebook, installation included, in an environment that starts out as Colab's."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.harness import ROOT
from tests.public_data import write_litbank

pytestmark = pytest.mark.slow

BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"
COLAB = ["numpy==2.1.3", "jax==0.7.2", "ipython==7.34.0", "tensorflow-cpu==2.21.*", "ipykernel<7"]
RUNNER = """import nbclient, nbformat
notebook = nbformat.read("notebook.ipynb", as_version=4)
nbclient.execute(notebook, timeout=1200)
nbformat.write(notebook, "notebook.ipynb")"""


def test_the_notebook_installs_and_runs_on_a_cpu(bucket, repository, real_data, tmp_path):
    variables = {
        "JAX_NUM_CPU_DEVICES": "1",
        "PYTHONPATH": "",
        "XLA_FLAGS": "--xla_backend_optimization_level=0",
        "PYENV_VERSION": "3.13",
        "PIP_COMPILE": "false",
        "PATH": os.pathsep.join([f"{tmp_path}/colab/bin", os.environ["PATH"]]),
    }

    def run(*words):
        environment = os.environ | bucket.environment | variables
        subprocess.run(words, cwd=tmp_path, env=environment, check=True)

    run(shutil.which("python3.13") or sys.executable, "-m", "venv", "colab")
    run("colab/bin/pip", "install", "--quiet", *COLAB, "nbclient")
    write_litbank(real_data, tmp_path / "novels", lines=1000)
    form = {"SOURCE": f"git+{repository.as_uri()}", "BUCKET": "gs://bucket", "STEPS": 20}
    form |= {"ENCODER": BERT_TINY, "LITBANK": (tmp_path / "novels").as_uri()}
    notebook = json.loads((ROOT / "notebooks/colab_tpu.ipynb").read_text())
    settings = notebook["cells"][1]
    settings["source"] = re.sub(
        r"(\w+) = .*  # @param",
        lambda x: f"{x[1]} = {form[x[1]]!r}  #",
        "".join(settings["source"]),
    )
    (tmp_path / "notebook.ipynb").write_text(json.dumps(notebook))
    run("colab/bin/python", "-c", RUNNER)

    cells = json.loads((tmp_path / "notebook.ipynb").read_text())["cells"]
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    shown = str(outputs)
    assert all(sign in shown for sign in ("[CLS]", "Resuming from step 20"))
    assert "Bristol" in "".join(outputs[-1]["data"]["text/html"])
    assert bucket.names("spanbert/adapted/results.json")
    assert list(tmp_path.glob("colab/lib/*/site-packages/numpy-2.1.3.dist-info"))
    shutil.rmtree(tmp_path / "colab")
