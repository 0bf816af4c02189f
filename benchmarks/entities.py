"""Fine-tunes for entities beside transformers' token classifier, and then tags a book.

    python -m benchmarks.entities --train=train.tsv --dev=devel.tsv --book=NOVEL.txt

The files have a word and a BIO tag on each line. Each time is a whole process by the wall clock:
imports, compiling (with an empty cache), five epochs with a validation after each, and saving.
The peer pads each batch to its longest sentence, and is scored by seqeval at its best epoch.
"""

import argparse
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.processes import measure_apart, peak_memory, seconds_for

EPOCHS, BATCH, RATE = 5, 32, 5e-4
_IGNORED = -100


def sentences_in(path: str) -> list[list[list[str]]]:
    """Return a CoNLL file's sentences, each a list of rows of columns."""
    blocks = Path(path).read_text().strip().split("\n\n")
    return [[line.split("\t") for line in block.strip().splitlines()] for block in blocks]


def peer_inputs(path: str, tokenizer: Any, tags: list[str]) -> list[dict[str, list[int]]]:
    """Encode a CoNLL file for transformers. The first token of each word carries its tag."""
    sentences, inputs = sentences_in(path), []
    encoded = tokenizer([[row[0] for row in own] for own in sentences], is_split_into_words=True)
    for index, rows in enumerate(sentences):
        words = encoded.word_ids(index)
        labels = [
            _IGNORED if word in (None, before) else tags.index(rows[word][-1])
            for before, word in zip([None, *words], words, strict=False)
        ]
        inputs.append({"input_ids": encoded["input_ids"][index], "labels": labels})
    return inputs


def run_peer(options: argparse.Namespace) -> None:
    """Fine-tune a transformers token classifier, and score it on the dev file."""
    import torch
    import transformers
    from seqeval.metrics import f1_score

    torch.manual_seed(0)
    tags = sorted({row[-1] for own in sentences_in(options.train) for row in own})
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    model = transformers.AutoModelForTokenClassification.from_pretrained(
        options.model, num_labels=len(tags)
    )
    collate = transformers.DataCollatorForTokenClassification(tokenizer)
    train, dev = (
        torch.utils.data.DataLoader(
            peer_inputs(path, tokenizer, tags), BATCH, shuffle, collate_fn=collate
        )
        for path, shuffle in [(options.train, True), (options.dev, False)]
    )
    optimizer = torch.optim.AdamW(model.parameters(), RATE, weight_decay=0.01, fused=True)
    steps, scores = EPOCHS * len(train), []
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    for _ in range(EPOCHS):
        model.train()
        for batch in train:
            model(**batch).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        model.eval()
        gold, given = [], []
        for batch in dev:
            with torch.inference_mode():
                chosen = model(**batch).logits.argmax(-1)
            for wanted, own in zip(batch["labels"], chosen, strict=True):
                gold.append([tags[n] for n in wanted[wanted != _IGNORED].tolist()])
                given.append([tags[n] for n in own[wanted != _IGNORED].tolist()])
        scores.append(100 * f1_score(gold, given))
    model.save_pretrained(options.peer_folder)
    Path(options.peer_folder, "results.json").write_text(json.dumps({"f1": max(scores)}))


def tag_book(options: argparse.Namespace) -> None:
    """Time our tagger on the text of a book."""
    import spanbert_jax

    model, book = spanbert_jax.load(options.tagger), Path(options.book).read_text()
    tenth, figures = book[: len(book) // 10], {}
    model.tag(tenth)  # Compiles, which would otherwise flatter the ratio.
    for text in (tenth, book):
        started = time.perf_counter()
        model.tag(text)
        figures[f"seconds for {len(text.split()):,} words"] = time.perf_counter() - started
    print(json.dumps(figures | {"peak GB": peak_memory() / 1e9}))


def main() -> None:
    """Run the benchmark that the command line describes, and print its results."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--train", "--dev", "--book"):
        parser.add_argument(name, required=True)
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
    for name in ("--peer-folder", "--tagger"):
        parser.add_argument(name, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer_folder or options.tagger:
        (run_peer if options.peer_folder else tag_book)(options)
        return

    settings = {
        "init_from": options.model,
        "data.train": options.train,
        "data.valid": options.dev,
        "train.batch_size": BATCH,
        "train.learning_rate": RATE,
        "train.epochs": EPOCHS,
    }
    train = "train", "--config=finetune/entities:paper"
    flags, again = (
        [f"--config.{k}={x}" for k, x in settings.items()],
        [__spec__.name, *sys.argv[1:]],
    )
    with tempfile.TemporaryDirectory() as scratch:
        commands = {
            "ours": ["spanbert_jax", *train, *flags, f"--workdir={scratch}/ours"],
            "transformers": [*again, f"--peer-folder={scratch}/transformers"],
        }
        for name, words in commands.items():
            seconds = seconds_for(*words)
            f1 = json.loads(Path(scratch, name, "results.json").read_text())["f1"]
            print(f"{name}: F1 {f1:.1f} in {seconds:.0f} s", flush=True)
        print(measure_apart(*again, f"--tagger={scratch}/ours"))


if __name__ == "__main__":
    main()
