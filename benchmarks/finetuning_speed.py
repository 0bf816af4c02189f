"""Trains all of an encoder's layers for the same steps as transformers, and compares the times.

    python -m benchmarks.finetuning_speed --task=entities --train=train.txt --dev=dev.txt

Each time is a whole process: imports, compiling (with an empty cache), training, predicting for the
dev file, and saving. The peer has a bare loop with a fused optimiser, batches of similar lengths,
and bfloat16 on a GPU or if the processor has it. Classes are read from a CSV file of texts and
labels.
"""

import argparse
import csv
import itertools
import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.entities import peer_inputs, sentences_in
from benchmarks.processes import has_bfloat16, seconds_for

_BATCHES_SORTED_TOGETHER = 50  # As with `group_by_length` in transformers' Trainer.
Inputs = list[dict[str, Any]]


def peer_data(options: argparse.Namespace, tokenizer: Any) -> tuple[list[Inputs], list[str]]:
    """Return the encoded training and dev examples, and the names of the labels."""
    paths = options.train, options.dev
    if options.task == "entities":
        tags = sorted({row[-1] for path in paths for rows in sentences_in(path) for row in rows})
        return [peer_inputs(path, tokenizer, tags) for path in paths], tags
    tables = [list(csv.reader(Path(path).read_text().splitlines(True)))[1:] for path in paths]
    labels = sorted({label for rows in tables for _, label in rows})
    return [
        [{"input_ids": tokenizer(text)["input_ids"], "labels": labels.index(x)} for text, x in rows]
        for rows in tables
    ], labels


def in_sorted_batches(inputs: Inputs, size: int) -> list[Inputs]:
    """Return batches of examples that have similar lengths."""
    ordered = sorted(inputs, key=lambda example: len(example["input_ids"]))
    return [ordered[first : first + size] for first in range(0, len(ordered), size)]


def training_batches(inputs: Inputs, size: int) -> Iterator[Inputs]:
    """Yield full batches without end. Each has examples of similar lengths."""
    epochs = itertools.chain.from_iterable(
        random.sample(inputs, len(inputs)) for _ in itertools.count()
    )
    count = min(_BATCHES_SORTED_TOGETHER, len(inputs) // size)
    while True:
        yield from random.sample(
            in_sorted_batches(list(itertools.islice(epochs, count * size)), size), count
        )


def run_peer(options: argparse.Namespace) -> None:
    """Train with transformers, predict for the dev file, and save the model."""
    import torch
    import transformers

    transformers.set_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    (train, dev), labels = peer_data(options, tokenizer)
    kind, collator = (
        transformers.AutoModelForSequenceClassification,
        transformers.DataCollatorWithPadding,
    )
    if options.task == "entities":
        kind = transformers.AutoModelForTokenClassification
        collator = transformers.DataCollatorForTokenClassification
    model, collate = (
        kind.from_pretrained(options.model, id2label=dict(enumerate(labels))),
        collator(tokenizer),
    )
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model.to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 5e-5, weight_decay=0.01, fused=True)
    in_bfloat16 = device == "cuda" or has_bfloat16()
    model.train()
    for batch in itertools.islice(training_batches(train, options.batch_size), options.steps):
        with torch.autocast(device, torch.bfloat16, enabled=in_bfloat16):
            loss = model(**collate(batch).to(device)).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    model.eval()
    with torch.inference_mode(), torch.autocast(device, torch.bfloat16, enabled=in_bfloat16):
        for batch in in_sorted_batches(dev, 32):
            model(**collate(batch).to(device)).logits.argmax(-1)
    model.save_pretrained(options.peer_folder)
    tokenizer.save_pretrained(options.peer_folder)


def main() -> None:
    """Run the benchmark that the command line describes, and print its results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", required=True, choices=["entities", "classification"])
    for name in ("--train", "--dev"):
        parser.add_argument(name, required=True)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--peer-folder", help="train only the peer, and save it in this folder")
    options = parser.parse_args()
    if options.peer_folder:
        run_peer(options)
        return

    settings = {"init_from": options.model, "data.train": options.train, "data.valid": options.dev}
    settings |= {"train.steps": options.steps, "train.valid_every": options.steps}
    settings["train.batch_size"] = options.batch_size
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    with tempfile.TemporaryDirectory() as scratch:
        command = "train", f"--config=finetune/{options.task}", f"--workdir={scratch}/ours"
        ours = seconds_for("spanbert_jax", *command, *flags)
        peer = seconds_for(__spec__.name, *sys.argv[1:], f"--peer-folder={scratch}/peer")
    print(f"ours {ours:.0f} s, transformers {peer:.0f} s: {peer / ours:.2f} times as fast")


if __name__ == "__main__":
    main()
