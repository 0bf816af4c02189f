"""Records samples of what a release stores, for later releases to open.

Edit `NEW_SAMPLES` so that it names what the release stores in a new way, and run:

    python -m tests.stored.record /tmp/FOLDER
    tar --owner=0 --group=0 -cJf tests/stored/RELEASE.tar.xz -C /tmp FOLDER

The folder's name must begin with "v" and differ from those in the earlier archives.

Each sample is a run that was killed after its last log line, with the exports and the predictions
of its checkpoint. The model that it started from is not kept, since a run must not need that.
"""

import contextlib
import io
import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import spanbert_jax
from tests.harness import logged, run_here
from tests.stored import commands
from tests.stored.samples import STORED

NEW_SAMPLES = ("phases", "fast_entities", "head_first")


def spanbert(*words):
    """Run a command, and return the JSON that it printed."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert run_here(*words) == 0
    return json.loads(output.getvalue() or "null")


def read_predictions(path):
    """Return a file of predictions, with the path of its input made relative."""
    return re.sub(r'"source": "[^"]*/data/', '"source": "data/', path.read_text())


def record_predictions(model, data, output):
    """Write a model's predictions for a data file, without any path of this machine."""
    spanbert("predict", f"--model={model}", f"--input={data}", f"--output={output}")
    output.write_text(read_predictions(output))


def record_run(name, data):
    """Record one sample. Its run is amended, so that the sample holds an amendment too."""
    run = Path(name, "run")
    spanbert(*commands.training_command(name, run, {"train.steps": commands.CHECKPOINT_STEP}))
    spanbert("export", f"--model={run}", f"--output={name}/export")
    spanbert("export", f"--model={run}", f"--output={name}/onnx", "--format=onnx")
    record_predictions(run, data, Path(name, "predictions"))
    with tempfile.TemporaryDirectory() as aside:
        shutil.copytree(run / "checkpoints", f"{aside}/checkpoints")
        results = spanbert(*commands.training_command(name, run), "--amend")
        for folder in ("checkpoints", "tensorboard"):
            shutil.rmtree(run / folder)
        shutil.move(f"{aside}/checkpoints", run)
    for marker in run.rglob("commit_success.txt"):
        marker.write_text("")  # Orbax writes the local path there, and never reads it.
    (run / "results.json").unlink()
    (run / ".lock").unlink(missing_ok=True)
    expected = {"input": data, "results": results}
    Path(name, "expected.json").write_text(json.dumps(expected, indent=1))


def record_int8(name, data):
    """Export a sample's model in int8, and record that export's own predictions."""
    flags = "--format=onnx", "--quantize=int8", f"--data={data}"
    spanbert("export", f"--model={name}/export", f"--output={name}/int8", *flags)
    record_predictions(f"{name}/int8", data, Path(name, "int8_predictions"))


def first_losses(name, workdir):
    """Train for three steps, and return each step's losses by name."""
    spanbert(*commands.first_steps_command(name, workdir, STORED / "v2"))
    return [
        {key: value for key, value in step.items() if key.endswith("loss")}
        for step in logged(workdir)
    ]


def main(folder):
    print("Recording with", Path(spanbert_jax.__file__).parent)
    shutil.copytree(STORED / "v3_final/data", folder / "data")
    os.chdir(folder)
    for name in NEW_SAMPLES:
        data = commands.TASKS[name][2] if name in commands.TASKS else "blanks.txt"
        if start := commands.starting_sample(name):
            shutil.copytree(STORED / "v2" / start / "export", "start")
        record_run(name, f"data/{data}")
        shutil.rmtree("start", ignore_errors=True)
    record_int8("fast_entities", "data/entities.jsonl")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
