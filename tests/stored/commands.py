"""The commands that made the stored samples.

The tests repeat these commands, so an entry must not change once its sample has been recorded.
Paths are relative to a folder that holds the archive's `data`.
"""

from tests.harness import MODERN, ROOT, finetune_command, train_command

CHECKPOINT_STEP, LAST_STEP = 100, 105

_SIZES = {"model.hidden_size": 16, "model.mlp_size": 32, "model.max_positions": 64}
# The settings of each run that pre-trains a new encoder.
ENCODERS = {
    "modernbert": MODERN
    | {"modernbert.window": 4, "data.vocab_size": 512}
    | {"data.train": "data/corpus.txt,data/story.txt", "data.weights": "3,1"},
    "roberta": {"model.architecture": "roberta", "data.tokenizer": "data/bytes.json"},
    "distilbert": {"model.architecture": "distilbert", "data.tokenizer": "data/vocab.txt"},
    "bert": {"data.tokenizer": "data/vocab.txt", "objective.nsp": True},
    "user_loss": {"data.tokenizer": "data/vocab.txt"},
    "phases": {"data.tokenizer": "data/vocab.txt", "train.phases": "steps=50 max_length=16"},
}

_LINKER = {
    "data.max_length": 24,
    "train.batch_size": 2,
    "coref.max_span_length": 4,
    "coref.dropout": 0,
    "linking.size": 12,
    "linking.depth": 1,
    "linking.pair_size": 8,
    "linking.words": 48,
    "linking.mentions": 16,
}
_CORPORA = _LINKER | {
    "data.train": "data/story.jsonl,data/values.jsonl,data/gap.tsv",
    "linking.depth": 2,
    "train.best_metric": None,
}
_DIALOGUE_LINKER = _LINKER | {"coref.dropout": 0.2}
_RANKER = {"train.batch_size": 1, "coref.ffnn_size": 16, "coref.max_span_length": 6}
_HEAD_FIRST = {"train.head_steps": 20, "train.encoder_layers": 1, "model.head_layers": 2}
_HEAD_FIRST |= {"train.sequence_length": 56, "train.soft_labels": True}
_EXTRACTOR = {"entities.ffnn_size": 16, "extraction.ffnn_size": 16}
# For each fine-tuning run: its recipe, the sample in v2 that it starts from, its data file and
# its other settings. A run without a recipe uses a user's config file.
TASKS = {
    "entities": ("entities", "modernbert", "entities.jsonl", {"entities.ffnn_size": 16}),
    "classification": ("classification", "roberta", "label_sets.jsonl", {}),
    "linker": ("coref:fast", "roberta", "story.jsonl", _LINKER),
    "ranker": ("coref:small", "roberta", "story.jsonl", _RANKER),
    "qa": ("qa", "distilbert", "questions.json", {}),
    "relation": ("relation", "modernbert", "relations.txt", {"train.optimizer": "muon"}),
    "relation_cls": ("relation", "bert", "relations.txt", {"relation.head": "cls"}),
    "punctuation": (None, "bert", "story.txt", {"punctuation.words_per_example": 5}),
    "extraction": ("extraction", "distilbert", "abstracts.jsonl", _EXTRACTOR),
    "corpora": ("coref", "roberta", "story.jsonl", _CORPORA),
    "dialogue_linker": ("coref:fast", "roberta", "dialogue.jsonl", _DIALOGUE_LINKER),
    # A linker of release 0.2.0 that is trained further keeps the features of that release.
    "continued_linker": ("coref:fast", "linker", "dialogue.jsonl", _DIALOGUE_LINKER),
    "fast_entities": ("entities:fast", "modernbert", "entities.jsonl", {"entities.ffnn_size": 16}),
    "head_first": ("classification", "roberta", "label_sets.jsonl", _HEAD_FIRST),
}
USER_CONFIGS = {
    "punctuation": f"--config={ROOT}/examples/own_task.py",
    "user_loss": f"--config={ROOT}/examples/own_objective.py",
}


def starting_sample(name):
    """Return the name of the sample in v2 that a run starts from, or None for a new encoder."""
    if name in ENCODERS:
        return None
    return "bert" if name == "adapted" else TASKS[name][1]


def training_command(name, workdir, changes=None):
    """Return the command that takes a sample's run to its last step.

    Args:
        name: A key of `ENCODERS` or `TASKS`, or "adapted".
        workdir: The run's work directory.
        changes: Settings that replace those of the sample.
    """
    schedule = {
        "train.valid_every": 1000,
        "checkpoint.every": 1000,
        "train.log_every": 35,
        "train.schedule": "constant",
        "train.steps": LAST_STEP,
    } | (changes or {})
    if name in ENCODERS:
        settings = _SIZES | {"data.train": "data/corpus.txt", "data.max_length": 32}
        command = train_command(workdir, settings | ENCODERS[name] | schedule)
    elif name == "adapted":
        settings = {"init_from": "start", "data.train": "data/corpus.txt"} | schedule
        flags = [f"--config.{key}={value}" for key, value in settings.items()]
        command = ["train", "--config=adapt", *flags, f"--workdir={workdir}"]
    else:
        recipe, _, data, task_settings = TASKS[name]
        settings = {"data.valid": f"data/{data}", "train.learning_rate": 1e-2}
        settings |= task_settings | {"train.warmup_steps": 10} | schedule
        command = finetune_command(recipe, "start", f"data/{data}", workdir, settings)
    command[1] = USER_CONFIGS.get(name, command[1])
    return command


def first_steps_command(name, workdir, start):
    """Return the command that runs a sample's first three steps, and logs each of them.

    Args:
        name: A key of `ENCODERS` or `TASKS`, or "adapted".
        workdir: The run's work directory.
        start: The folder of the samples in v2, one of which the run may start from.
    """
    changes = {"train.steps": 3, "train.log_every": 1, "train.precision": "float32"}
    if starting_sample(name):
        changes["init_from"] = start / starting_sample(name) / "export"
    if name in TASKS:
        # Coreference has a single document, so nothing can be held out for validation.
        is_coreference = str(TASKS[name][0]).startswith("coref")
        changes["data.valid"] = "data/names.jsonl" if is_coreference else ""
        changes["train.best_metric"] = None
    return training_command(name, workdir, changes)
