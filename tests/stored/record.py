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

NEW_SAMPLES = (
    *("bert", "entities", "classification", "qa", "ranker", "punctuation"),
    "continued_linker",
)
FIRST_LOSSES = (
    *("roberta", "bert", "adapted", "user_loss"),
    *("qa", "classification", "entities", "extraction", "relation", "relation_cls"),
    *("ranker", "dialogue_linker", "continued_linker", "punctuation"),
)
# Each line is a sentence, and a mention is written as [CLUSTER words ]. The text has what the
# linker's rules look for: titles, acronyms, speech, nested mentions and two people of one name.
DIALOGUE = """\
[0 Mr. Tom Reed ] joined [1 the River Board ] with [2 [0 his ] sister ] .
[2 Miss Reed ] did not trust [1 the RB ] , and [2 she ] told [0 him ] so .
" [2 I ] know [1 them ] , [0 Tom ] , " said [2 Ann ] to [0 [2 her ] brother ] .
" [2 You ] know [3 [1 their ] clerk ] , " [0 he ] replied .
[3 The clerk ] came from [4 the United States ] , and [3 he ] missed [4 the US ] .
[5 Dr. Hale ] and [6 [5 his ] wife ] met [0 Tom ] at [7 the mill ] .
[6 Mrs. Hale ] asked , " Is [7 it ] [0 your ] mill , [0 Mr. Reed ] ? "
" [7 It ] is [0 mine ] , " said [0 Tom ] , " but [1 the RB ] wants [7 it ] . "
[5 Hale ] laughed , and [2 Ann ] took [6 the doctor 's wife ] to [8 the ferry ] .
[0 Tom ] wrote to [1 the River Board ] , and [3 its clerk ] answered [0 Tom ] .
"""


def write_data(folder):
    """Write the data files of the earlier samples, and the dialogue with and without labels."""
    for earlier in ("v2", "v3"):
        shutil.copytree(STORED / earlier / "data", folder, dirs_exist_ok=True)
    sentences, clusters, open_mentions, word_count = [], {}, [], 0
    for line in DIALOGUE.splitlines():
        sentences.append([])
        for item in line.split():
            if item.startswith("["):
                open_mentions.append((item, word_count))
            elif item == "]":
                cluster, first = open_mentions.pop()
                clusters.setdefault(cluster, []).append([first, word_count - 1])
            else:
                sentences[-1].append(item)
                word_count += 1
    record = {"sentences": sentences, "clusters": list(clusters.values())}
    (folder / "dialogue.jsonl").write_text(json.dumps(record) + "\n")
    text = " ".join(word for sentence in sentences for word in sentence)
    text = re.sub(r'" (.*?) "', r'"\1"', re.sub(r" ([,.?]|'s)", r"\1", text))
    (folder / "dialogue.txt").write_text(text + "\n")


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


def record_old_linker():
    """Export the linker of release 0.2.0 to ONNX, and record how it resolves the dialogue."""
    export = STORED / "v2/linker/export"
    spanbert("export", f"--model={export}", "--output=v2_linker/onnx", "--format=onnx")
    record_predictions(export, "data/dialogue.txt", Path("v2_linker/predictions"))


def first_losses(name, workdir):
    """Train for three steps, and return each step's losses by name."""
    spanbert(*commands.first_steps_command(name, workdir, STORED / "v2"))
    return [
        {key: value for key, value in step.items() if key.endswith("loss")}
        for step in logged(workdir)
    ]


def main(folder):
    print("Recording with", Path(spanbert_jax.__file__).parent)
    write_data(folder / "data")
    os.chdir(folder)
    with tempfile.TemporaryDirectory() as runs:
        losses = {name: first_losses(name, Path(runs, name)) for name in FIRST_LOSSES}
    Path("first_losses.json").write_text(json.dumps(losses, indent=1))
    record_old_linker()
    for name in NEW_SAMPLES:
        data = commands.TASKS[name][2] if name in commands.TASKS else "blanks.txt"
        if name == "continued_linker":
            data = "dialogue.txt"  # Predictions for plain text show the mentions' confidences.
        if start := commands.starting_sample(name):
            shutil.copytree(STORED / "v2" / start / "export", "start")
        record_run(name, f"data/{data}")
        shutil.rmtree("start", ignore_errors=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
