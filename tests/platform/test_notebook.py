"""Every path through the notebook, and its installation in an environment like Colab's."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from spanbert_jax.config import keys
from tests.harness import ROOT, logged, run_here
from tests.public_data import write_litbank

BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"
COLAB = ["numpy==2.1.3", "jax==0.7.2", "ipython==7.34.0", "tensorflow-cpu==2.21.*", "ipykernel<7"]
RUNNER = """import nbclient, nbformat
notebook = nbformat.read("notebook.ipynb", as_version=4)
nbclient.execute(notebook, timeout=1200)
nbformat.write(notebook, "notebook.ipynb")"""


def notebook_with(form):
    """Return the notebook, with these values typed into its form."""
    notebook = json.loads((ROOT / "notebooks/colab_tpu.ipynb").read_text())
    for cell in notebook["cells"]:
        cell["source"] = "".join(cell["source"])
    settings = notebook["cells"][1]
    for name, value in form.items():
        field = rf"(?m)^{name} = .*  # @param"
        settings["source"], count = re.subn(field, f"{name} = {value!r}  #", settings["source"])
        assert count == 1, f"The form has no field {name}."
    return notebook


def code_cells(form):
    return [cell["source"] for cell in notebook_with(form)["cells"] if cell["cell_type"] == "code"]


@pytest.mark.parametrize(
    ("form", "steps"),
    [({}, None), ({"FROM_SCRATCH": True}, 1000), ({"FROM_SCRATCH": True, "STEPS": 7}, 7)],
)
def test_the_form_gives_a_run_of_the_length_that_the_notebook_states(form, steps):
    settings, *others = code_cells(form)
    variables = {}
    exec(settings, variables)
    exec(next(cell for cell in others if "load_config(RECIPE)" in cell), variables)
    config = keys.to_config(keys.flatten(variables["config"].to_dict()))
    assert keys.to_settings(config)["train.steps"] == steps
    assert config.train.auto == bool(config.init_from) == (steps is None)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:FigureCanvasAgg is non-interactive")
def test_the_notebook_pretrains_from_scratch_on_the_disk(
    pretrained, real_data, tmp_path, monkeypatch, capsys
):
    """The cells run in this process. The next test covers installing, cloning and the bucket."""
    import matplotlib

    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    write_litbank(real_data, tmp_path / "litbank")
    form = {"FROM_SCRATCH": True, "STEPS": 2, "ENCODER": str(pretrained)}
    settings, _install, inspect, *others = code_cells(form)
    variables = {}
    exec(settings, variables)
    command = inspect.partition("-m spanbert_jax")[2].replace("\\\n", "").format(**variables)
    assert run_here(*shlex.split(command)) == 0
    assert "[CLS]" in capsys.readouterr().out
    for cell in others:
        exec(cell, variables)

    plotted = {line.get_label(): line.get_xdata()[-1] for line in variables["plt"].gca().lines}
    variables["plt"].close()
    assert plotted == {"mlm_loss": 2, "sbo_loss": 2}
    assert logged(tmp_path / "runs/from_scratch_entities")[-1]["step"] == 2
    assert variables["scores"].keys() == {"before", "after"}


@pytest.mark.slow
def test_the_notebook_installs_itself_and_adapts_in_a_bucket(
    bucket, repository, real_data, tmp_path
):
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
    write_litbank(real_data, tmp_path / "novels")
    form = {"SOURCE": f"git+{repository.as_uri()}", "BUCKET": "gs://bucket", "STEPS": 2}
    form |= {"ENCODER": BERT_TINY, "LITBANK": (tmp_path / "novels").as_uri()}
    (tmp_path / "notebook.ipynb").write_text(json.dumps(notebook_with(form)))
    run("colab/bin/python", "-c", RUNNER)

    cells = json.loads((tmp_path / "notebook.ipynb").read_text())["cells"]
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    shown = str(outputs)
    assert all(sign in shown for sign in ("[CLS]", "Resuming from step 2", "Answer("))
    assert "Bristol" in "".join(outputs[-1]["data"]["text/html"])
    assert bucket.names("spanbert/adapted/results.json")
    assert list(tmp_path.glob("colab/lib/*/site-packages/numpy-2.1.3.dist-info"))
    shutil.rmtree(tmp_path / "colab")
