"""Records samples of what a release stores in a new way.

    python -m tests.stored.record /tmp/v3 && tar -cJf tests/stored/RELEASE.tar.xz -C /tmp v3

Each sample is a run that was killed after its last log line, with the exports and the predictions
of its checkpoint. What it started from is not kept, since a run must not need that.
"""

import contextlib
import io
import json
import os
import random
import shutil
import sys
import tempfile
from pathlib import Path

from tests.harness import MODERN, ROOT, finetune_command, run_here, train_command
from tests.stored.samples import STORED
from tests.tasks.coref.test_corpora import write_corpora
from tests.tasks.coref.test_linking import SETTINGS as LINKER
from tests.tasks.test_extraction import abstract, save

OWN_TASK = f"--config={ROOT}/examples/own_task.py"
CHECKPOINT, END = 100, 105
SIZES = {"model.hidden_size": 16, "model.mlp_size": 32, "model.max_positions": 64}
ENCODERS = {
    "modernbert": MODERN
    | {"modernbert.window": 4, "data.vocab_size": 512}
    | {"data.train": "data/corpus.txt,data/story.txt", "data.weights": "3,1"},
    "roberta": {"model.architecture": "roberta", "data.tokenizer": "data/bytes.json"},
    "distilbert": {"model.architecture": "distilbert", "data.tokenizer": "data/vocab.txt"},
    "bert": {"data.tokenizer": "data/vocab.txt", "objective.nsp": True},
}
RANKER = {"train.batch_size": 1, "coref.ffnn_size": 16, "coref.max_span_length": 6}
EXTRACTOR = {"entities.ffnn_size": 16, "extraction.ffnn_size": 16}
CORPORA = {"data.train": "data/story.jsonl,data/values.jsonl,data/gap.tsv"}
CORPORA |= {"linking.size": 12, "linking.depth": 2, "train.best_metric": None}
# The recipe, the encoder, the data and any changes.
TASKS = {
    "entities": ("entities", "modernbert", "entities.jsonl", {"entities.ffnn_size": 16}),
    "classification": ("classification", "roberta", "label_sets.jsonl", {}),
    "linker": ("coref:fast", "roberta", "story.jsonl", LINKER | {"linking.size": 12}),
    "ranker": ("coref:small", "roberta", "story.jsonl", RANKER),
    "qa": ("qa", "distilbert", "questions.json", {}),
    "relation": ("relation", "modernbert", "relations.txt", {"train.optimizer": "muon"}),
    "punctuation": (None, "bert", "story.txt", {"punctuation.words_per_example": 5}),
    "extraction": ("extraction", "distilbert", "abstracts.jsonl", EXTRACTOR),
    "corpora": ("coref", "roberta", "story.jsonl", LINKER | CORPORA),
}
NEW = ("adapted", "corpora", "extraction", "relation")


def write_data(folder):
    shutil.copytree(STORED / "v2/data", folder, ignore=shutil.ignore_patterns("bytes.*", "vocab.*"))
    rng = random.Random(0)
    save(folder / "abstracts.jsonl", (abstract(rng, n) for n in range(30)))
    write_corpora(folder)


def spanbert(*words):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert run_here(*words) == 0
    return json.loads(output.getvalue() or "null")


def last_command(name, run):
    """The command that takes a sample's run to its end."""
    often = {"train.valid_every": 1000, "checkpoint.every": 1000, "train.log_every": 35}
    last = often | {"train.schedule": "constant", "train.steps": END}
    if name in ENCODERS:
        changes = SIZES | {"data.train": "data/corpus.txt", "data.max_length": 32}
        return train_command(run, changes | ENCODERS[name] | last)
    if name == "adapted":
        changes = {"init_from": "start", "data.train": "data/corpus.txt"} | last
        flags = (f"--config.{key}={value}" for key, value in changes.items())
        return ["train", "--config=adapt", *flags, f"--workdir={run}"]
    recipe, _, data, changes = TASKS[name]
    changes = {"data.valid": f"data/{data}", "train.learning_rate": 1e-2} | changes
    changes |= {"train.warmup_steps": 10} | last
    command = finetune_command(recipe, "start", f"data/{data}", run, changes)
    return command if recipe else [command[0], OWN_TASK, *command[2:]]


def record(name, data):
    """The run is amended, so that the sample holds an amendment too."""
    run, length = Path(name, "run"), "--config.train.steps"
    command = [word for word in last_command(name, run) if not word.startswith(length)]
    spanbert(*command, f"{length}={CHECKPOINT}")
    spanbert("export", f"--model={run}", f"--output={name}/export")
    spanbert("export", f"--model={run}", f"--output={name}/onnx", "--format=onnx")
    spanbert("predict", f"--model={run}", f"--input={data}", f"--output={name}/predictions")
    with tempfile.TemporaryDirectory() as aside:
        shutil.copytree(run / "checkpoints", f"{aside}/checkpoints")
        results = spanbert(*command, "--amend", f"{length}={END}")
        for folder in ("checkpoints", "tensorboard"):
            shutil.rmtree(run / folder)
        shutil.move(f"{aside}/checkpoints", run)
    for marker in run.rglob("commit_success.txt"):
        marker.write_text("")  # Orbax writes the local path there, and never reads it.
    (run / "results.json").unlink()
    (run / ".lock").unlink(missing_ok=True)
    Path(name, "expected.json").write_text(
        json.dumps({"input": data, "results": results}, indent=1)
    )


def main(folder):
    write_data(folder / "data")
    os.chdir(folder)
    for name in NEW:
        encoder, data = TASKS[name][1:3] if name in TASKS else ("bert", "questions.json")
        shutil.copytree(STORED / "v2" / encoder / "export", "start")
        record(name, f"data/{data}")
        shutil.rmtree("start")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
