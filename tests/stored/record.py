"""Records a sample of each architecture and task, when a stored format gets a new version.

    python -m tests.stored.record /tmp/v3 && tar -cJf tests/stored/RELEASE.tar.xz -C /tmp v3

Each sample is a run that was killed after its last log line, with the export and the predictions
of its checkpoint. What it started from is not kept, since a run must not need that.
"""

import contextlib
import io
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import tokenizers

from tests import toy_tasks
from tests.harness import MODERN, ROOT, finetune_command, run_here, train_command
from tests.stored.samples import STORED
from tests.tasks.coref.test_linking import SETTINGS as LINKER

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
# The recipe, the encoder, the data and any changes.
TASKS = {
    "entities": ("entities", "modernbert", "entities.jsonl", {"entities.ffnn_size": 16}),
    "classification": ("classification", "roberta", "label_sets.jsonl", {}),
    "linker": ("coref:fast", "roberta", "story.jsonl", LINKER | {"linking.size": 12}),
    "ranker": ("coref:small", "roberta", "story.jsonl", RANKER),
    "qa": ("qa", "distilbert", "questions.json", {}),
    "relation": ("relation", "modernbert", "relations.txt", {"train.optimizer": "muon"}),
    "punctuation": (None, "bert", "story.txt", {"punctuation.words_per_example": 5}),
}


def write_data(folder):
    folder.mkdir(parents=True)
    corpus = (STORED / "v1/corpus.txt").read_text()
    text = f"{corpus}\n{' '.join(toy_tasks.WORDS)} not with 0 1 2 3.\n{toy_tasks.STORY}\n" * 9
    (folder / "corpus.txt").write_text(text)
    (folder / "story.txt").write_text(toy_tasks.STORY * 9)
    (folder / "blanks.txt").write_text("The ferry left the [MASK] [MASK] dawn.\n")
    toy_tasks.write_entities(folder / "entities.jsonl", 30, 0)
    toy_tasks.write_label_sets(folder / "label_sets.jsonl", 30, 0)
    toy_tasks.write_questions(folder / "questions.json", 30, 0)
    toy_tasks.write_semeval(folder / "relations.txt", 30, 0)
    toy_tasks.write_story(folder / "story.jsonl")

    in_bytes, special = (
        tokenizers.ByteLevelBPETokenizer(),
        ["<s>", "<pad>", "</s>", "<unk>", "<mask>"],
    )
    in_bytes.train_from_iterator([text], 340, special_tokens=special, show_progress=False)
    in_bytes.save(str(folder / "bytes.json"), pretty=False)
    wordpiece = tokenizers.BertWordPieceTokenizer()
    wordpiece.train_from_iterator([text], 200, show_progress=False)
    wordpiece.save_model(str(folder))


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
    recipe, _, data, changes = TASKS[name]
    changes = {"data.valid": f"data/{data}", "train.learning_rate": 1e-2} | changes
    changes |= {"train.warmup_steps": 10} | last
    command = finetune_command(recipe, "start", f"data/{data}", run, changes)
    return command if recipe else [command[0], OWN_TASK, *command[2:]]


def record(name, data, config=()):
    """The run is amended, so that the sample holds an amendment too."""
    run, length = Path(name, "run"), "--config.train.steps"
    command = [word for word in last_command(name, run) if not word.startswith(length)]
    spanbert(*command, f"{length}={CHECKPOINT}")
    spanbert("export", f"--model={run}", f"--output={name}/export")
    model = [f"--model={run}", *config]
    spanbert("predict", *model, f"--input={data}", f"--output={name}/predictions")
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
    for name in ENCODERS:
        record(name, "data/blanks.txt")
    for name, (recipe, encoder, data, _) in TASKS.items():
        shutil.copytree(f"{encoder}/export", "start")
        record(name, f"data/{data}", [] if recipe else [OWN_TASK])
        shutil.rmtree("start")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
