"""Times QA fine-tuning and prediction beside transformers with dynamic padding.

    python -m benchmarks.question_answering --train=SQUAD.json --dev=SQUAD.json [--model=NAME]

Each figure is a whole process by the wall clock: imports, loading, tokenising, compiling (with an
empty cache) and saving included. Fine-tuning is one epoch, followed by prediction on dev.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.processes import seconds_for

LENGTH, STRIDE, BATCH, RATE, LONGEST_ANSWER = 384, 128, 32, 5e-4, 30


def peer_windows(path: str, tokenizer: Any) -> tuple[list[tuple[str, dict[str, Any]]], Any]:
    """Return a SQuAD file's passages and questions, and transformers' windows over them."""
    articles = json.loads(Path(path).read_text())["data"]
    entries = [(p["context"], q) for a in articles for p in a["paragraphs"] for q in p["qas"]]
    windows = tokenizer(
        [entry["question"].strip() for _, entry in entries],
        [context for context, _ in entries],
        truncation="only_second",
        max_length=LENGTH,
        stride=STRIDE,  # An overlap in transformers, so the peer has no more windows than we do.
        return_overflowing_tokens=True,
        return_offsets_mapping=True,
    )
    return entries, windows


def peer_batch(windows: Any, indices: list[int], tokenizer: Any) -> Any:
    """Return some of the windows as one batch, padded to the longest of them."""
    columns = {
        name: [windows[name][i] for i in indices] for name in ("input_ids", "token_type_ids")
    }
    return tokenizer.pad(columns, return_tensors="pt")


def peer_finetune(model: Any, tokenizer: Any, path: str) -> None:
    """Fine-tune a transformers model on a SQuAD file for one epoch."""
    import torch
    from transformers import get_linear_schedule_with_warmup

    entries, windows = peer_windows(path, tokenizer)
    targets = []
    for index, owner in enumerate(windows["overflow_to_sample_mapping"]):
        if not entries[owner][1]["answers"]:
            targets.append([0, 0])
            continue
        answer = entries[owner][1]["answers"][0]
        edges = answer["answer_start"], answer["answer_start"] + len(answer["text"]) - 1
        tokens = [windows.char_to_token(index, edge, sequence_index=1) for edge in edges]
        targets.append([0, 0] if None in tokens else tokens)
    batches = torch.randperm(len(targets)).split(BATCH)
    optimizer = torch.optim.AdamW(model.parameters(), RATE, weight_decay=0.01, fused=True)
    schedule = get_linear_schedule_with_warmup(optimizer, len(batches) // 10, len(batches))
    model.train()
    for indices in batches:
        starts, ends = torch.tensor([targets[index] for index in indices]).T
        inputs = peer_batch(windows, indices.tolist(), tokenizer)
        model(**inputs, start_positions=starts, end_positions=ends).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()


def peer_predict(model: Any, tokenizer: Any, path: str) -> dict[str, str]:
    """Return a transformers model's answer to each question of a SQuAD file, by its id."""
    import torch

    entries, windows = peer_windows(path, tokenizer)
    best: dict[str, tuple[float, str]] = {}
    model.eval()
    for indices in torch.arange(len(windows["input_ids"])).split(BATCH):
        with torch.inference_mode():
            output = model(**peer_batch(windows, indices.tolist(), tokenizer))
        for index, starts, ends in zip(
            indices.tolist(), output.start_logits, output.end_logits, strict=True
        ):
            first, last = windows.sequence_ids(index).index(1), len(windows["input_ids"][index]) - 1
            padded = torch.nn.functional.pad(ends[first:last], (0, LONGEST_ANSWER - 1), value=-1e9)
            spans = starts[first:last, None] + padded.unfold(0, LONGEST_ANSWER, 1)
            start, extra = divmod(int(spans.argmax()), LONGEST_ANSWER)
            offsets = windows["offset_mapping"][index][first + start :]
            context, entry = entries[windows["overflow_to_sample_mapping"][index]]
            found = float(spans.max()), context[offsets[0][0] : offsets[extra][1]]
            best[entry["id"]] = max(found, best.get(entry["id"], found))
    return {key: text for key, (_, text) in best.items()}


def run_peer(options: argparse.Namespace) -> None:
    """Fine-tune with transformers unless that was done already, and predict for the dev file."""
    from transformers import AutoModelForQuestionAnswering, AutoTokenizer

    folder = Path(options.peer_folder)
    origin = folder if folder.exists() else options.model
    model = AutoModelForQuestionAnswering.from_pretrained(origin)
    tokenizer = AutoTokenizer.from_pretrained(origin)
    if not folder.exists():
        peer_finetune(model, tokenizer, options.train)
        model.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    (folder / "predictions.json").write_text(
        json.dumps(peer_predict(model, tokenizer, options.dev))
    )


def main() -> None:
    """Run the benchmark that the command line describes, and print its results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--train", required=True)
    parser.add_argument("--dev", required=True)
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--peer-folder", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peer_folder:
        run_peer(options)
        return

    settings = {
        "init_from": options.model,
        "data.train": options.train,
        "data.valid": options.dev,
        "data.max_length": LENGTH,
        "train.batch_size": BATCH,
        "train.learning_rate": RATE,
        "train.epochs": 1,
    }
    flags = [f"--config.{key}={value}" for key, value in settings.items()]
    with tempfile.TemporaryDirectory() as scratch:
        files = [
            f"--model={scratch}/ours",
            f"--input={options.dev}",
            f"--output={scratch}/ours.json",
        ]
        commands = {
            "fine-tuning": [
                "train",
                "--config=finetune/qa:paper",
                *flags,
                f"--workdir={scratch}/ours",
            ],
            "prediction": ["predict", *files],
        }
        for name, words in commands.items():
            ours = seconds_for("spanbert_jax", *words)
            peer = seconds_for(
                "benchmarks.question_answering", *sys.argv[1:], f"--peer-folder={scratch}/peer"
            )
            print(
                f"{name}: ours {ours:.1f} s, transformers {peer:.1f} s, ratio {ours / peer:.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
