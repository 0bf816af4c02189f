"""The whole notebook, installation included, in an environment that starts out as Colab's."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.harness import ROOT

pytestmark = pytest.mark.slow

BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"
COLAB = ["numpy==2.1.3", "jax==0.7.2", "ipykernel", "nbclient"]
RUNNER = """import nbclient, nbformat
notebook = nbformat.read("notebook.ipynb", as_version=4)
nbclient.execute(notebook, timeout=1200)
nbformat.write(notebook, "notebook.ipynb")"""


def test_the_notebook_installs_and_runs_on_a_cpu(bucket, repository, real_data, tmp_path):
    variables = {
        "SPANBERT_BUCKET": "gs://bucket",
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
    run("colab/bin/pip", "install", "--quiet", *COLAB)
    text = (ROOT / "notebooks/colab_tpu.ipynb").read_text().replace("STEPS = 300", "STEPS = 20")
    text = text.replace("sentence-transformers/all-MiniLM-L6-v2", BERT_TINY)
    (clone := tmp_path / "litbank/entities/tsv").mkdir(parents=True)
    for path in sorted(real_data.glob("entities/litbank/train/*"))[:2]:
        shutil.copy(path, clone)
    notebook = json.loads(text.replace('SOURCE = \\"', f'SOURCE = \\"git+{repository.as_uri()}'))
    notebook["cells"][1]["source"].insert(0, "import numpy  # As Colab's kernel has.\n")
    (tmp_path / "notebook.ipynb").write_text(json.dumps(notebook))
    run("colab/bin/python", "-c", RUNNER)

    cells = json.loads((tmp_path / "notebook.ipynb").read_text())["cells"]
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    shown = str(outputs)
    assert all(sign in shown for sign in ("[CLS]", "Resuming from step 20"))
    assert "Bristol" in "".join(outputs[-1]["data"]["text/html"])
    assert bucket.names("spanbert/tiny/results.json")
    assert list(tmp_path.glob("colab/lib/*/site-packages/numpy-2.1.3.dist-info"))
    shutil.rmtree(tmp_path / "colab")
