"""Trains on a few labels beside SpanMarker and transformers (entities), or SetFit (classes).

    python -m benchmarks.few_labels --peers=PYTHON --task=entities --train=train.txt --dev=dev.txt

PYTHON has span-marker, setfit and seqeval, which need transformers 4. Each time is a whole process.
The dev set chooses nothing for anyone: ours keeps its last step, at a threshold of 0.5. The peers
for entities run twice, with their documented settings and with our rate, batch and steps.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.entities import peer_inputs, sentences_in
from benchmarks.processes import measure_apart, seconds_for

# From transformers' guide to token classification, and SpanMarker's published training scripts.
DOCUMENTED: dict[str, dict[str, Any]] = {
    "transformers": {
        "learning_rate": 2e-5,
        "per_device_train_batch_size": 16,
        "num_train_epochs": 2,
    },
    "span_marker": {
        "learning_rate": 5e-5,
        "per_device_train_batch_size": 32,
        "num_train_epochs": 3,
    },
}


def trainer_arguments(options: argparse.Namespace) -> Any:
    """Seed transformers, and return its training arguments for the settings under test."""
    import transformers

    transformers.set_seed(0)
    shared = {"weight_decay": 0.01, "warmup_ratio": 0.1, "save_strategy": "no", "report_to": "none"}
    return transformers.TrainingArguments(options.scratch, **shared, **json.loads(options.settings))


def tags_in(options: argparse.Namespace) -> list[str]:
    """Return the sorted tags of the training and dev files."""
    sentences = sentences_in(options.train) + sentences_in(options.dev)
    return sorted({row[-1] for sentence in sentences for row in sentence})


def entity_f1(options: argparse.Namespace, predicted: list[list[str]]) -> float:
    """Return seqeval's F1, in percent, of the tags that were predicted for the dev file."""
    from seqeval.metrics import f1_score

    return 100 * f1_score([[row[-1] for row in x] for x in sentences_in(options.dev)], predicted)


def run_transformers(options: argparse.Namespace) -> float:
    """Train a transformers token classifier, and return its dev F1."""
    import transformers

    arguments, tags = trainer_arguments(options), tags_in(options)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    kind = transformers.AutoModelForTokenClassification
    trainer = transformers.Trainer(
        kind.from_pretrained(options.model, num_labels=len(tags)),
        arguments,
        transformers.DataCollatorForTokenClassification(tokenizer),
        peer_inputs(options.train, tokenizer, tags),
    )
    trainer.train()
    logits, labels, _ = trainer.predict(peer_inputs(options.dev, tokenizer, tags))
    chosen = (x.argmax(-1)[y >= 0] for x, y in zip(logits, labels, strict=True))
    return entity_f1(options, [[tags[n] for n in sentence] for sentence in chosen])


def run_span_marker(options: argparse.Namespace) -> float:
    """Train a SpanMarker model, and return its dev F1."""
    import datasets
    import span_marker

    arguments, tags = trainer_arguments(options), tags_in(options)
    sizes = {"model_max_length": 256, "marker_max_length": 128, "entity_max_length": 8}
    model = span_marker.SpanMarkerModel.from_pretrained(options.model, labels=tags, **sizes)
    train = [
        {"tokens": [row[0] for row in x], "ner_tags": [tags.index(row[-1]) for row in x]}
        for x in sentences_in(options.train)
    ]
    span_marker.Trainer(model, arguments, datasets.Dataset.from_list(train)).train()
    words = [[row[0] for row in sentence] for sentence in sentences_in(options.dev)]
    predicted = [["O"] * len(sentence) for sentence in words]
    for sentence, entities in zip(predicted, model.predict(words), strict=True):
        for entity in entities:
            start, end, label = (entity[x] for x in ("word_start_index", "word_end_index", "label"))
            sentence[start:end] = [f"B-{label}", *[f"I-{label}"] * (end - start - 1)]
    return entity_f1(options, predicted)


def run_setfit(options: argparse.Namespace) -> float:
    """Train a SetFit classifier, and return its dev macro-F1."""
    import datasets
    import setfit
    from sklearn.metrics import f1_score

    train, dev = (
        [
            {key: x[key] for key in ("text", "label")}
            for x in map(json.loads, Path(path).read_text().splitlines())
        ]
        for path in (options.train, options.dev)
    )
    model = setfit.SetFitModel.from_pretrained(options.model)
    arguments = setfit.TrainingArguments(
        options.scratch, num_iterations=options.setfit_pairs, save_strategy="no", report_to="none"
    )
    setfit.Trainer(model, arguments, datasets.Dataset.from_list(train)).train()
    predicted = model.predict([x["text"] for x in dev])
    return 100 * f1_score([x["label"] for x in dev], predicted, average="macro")


def run_ours(options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    """Train our model, print its score, and return its settings under transformers' names."""
    settings = {"init_from": options.model, "data.train": options.train, "data.valid": options.dev}
    settings |= {"train.best_metric": "last", "entities.threshold": 0.5}
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    seconds = seconds_for(
        "spanbert_jax", "train", f"--config=finetune/{options.task}", *flags, f"--workdir={folder}"
    )
    results, config = (
        json.loads((folder / f"{x}.json").read_text()) for x in ("results", "config")
    )
    print(f"ours: {results.get('f1', results.get('macro_f1')):.1f} in {seconds:.0f} s", flush=True)
    names = {"learning_rate": "learning_rate", "per_device_train_batch_size": "batch_size"}
    return {theirs: config["train"][x] for theirs, x in (names | {"max_steps": "steps"}).items()}


def main() -> None:
    """Run the benchmark that the command line describes, and print its results."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--peers", "--train", "--dev"):
        parser.add_argument(name, required=True)
    parser.add_argument("--task", required=True, choices=["entities", "classification"])
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--per-class", type=int, help="train on so many rows of each label")
    parser.add_argument(
        "--setfit-pairs",
        type=int,
        help="how many similar and dissimilar pairs SetFit makes for each text (default: all)",
    )
    for name in ("--peer", "--settings", "--scratch"):
        parser.add_argument(name, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer:
        print(json.dumps({"score": globals()[f"run_{options.peer}"](options)}))
        return

    from benchmarks.defaults import few_of_each_class  # The peers' Python lacks its imports.

    with tempfile.TemporaryDirectory() as scratch:
        if options.per_class:
            options.train = few_of_each_class(options.train, options.per_class, scratch)
        ours = run_ours(options, Path(scratch, "ours"))
        runs = [(peer, x) for peer, documented in DOCUMENTED.items() for x in (documented, ours)]
        for peer, settings in runs if options.task == "entities" else [("setfit", {})]:
            words = [*sys.argv[1:], f"--train={options.train}", f"--scratch={scratch}"]
            words += [f"--peer={peer}", f"--settings={json.dumps(settings)}"]
            started = time.perf_counter()
            score = measure_apart(__spec__.name, *words, python=options.peers)["score"]
            seconds, title = (
                time.perf_counter() - started,
                peer + ", our settings" * (settings is ours),
            )
            print(f"{title}: {score:.1f} in {seconds:.0f} s", flush=True)


if __name__ == "__main__":
    main()
