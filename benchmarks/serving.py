"""Times `tag` on one text and on a batch, beside transformers and bare ONNX Runtime.

    python -m benchmarks.serving --text=book.txt

Each contender has a process of its own, and the rounds take them in turn. transformers runs its
pipeline, with sorted batches. Bare ONNX Runtime runs PyTorch's export of the model on ready-made
ids, and decodes nothing.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.processes import has_bfloat16, measure_apart, peak_memory

WORDS, BATCH = (8, 25, 110), 128
Tag = Callable[[list[str]], Any]


def ours(model: str, precision: str = "float32") -> Tag:
    """Load a model with this package, and return its `tag` method."""
    import spanbert_jax

    return spanbert_jax.load(model, precision=precision).tag


def transformers(model: str, precision: str) -> Tag:
    """Return a function that tags texts with transformers' pipeline, in sorted batches."""
    from transformers import pipeline

    tag = pipeline("ner", model, dtype=precision, aggregation_strategy="first", device="cpu")
    return lambda texts: tag(sorted(texts, key=len), batch_size=min(len(texts), 16))


def bare(model: str, graph: str) -> Tag:
    """Return a function that only runs PyTorch's ONNX export, on token ids that it has cached."""
    import onnxruntime
    from tokenizers import Tokenizer

    session, known = onnxruntime.InferenceSession(graph), {}
    tokenizer = Tokenizer.from_file(f"{model}/tokenizer.json")
    tokenizer.enable_padding()

    def batch_of(texts: list[str]) -> dict[str, Any]:
        encoded = tokenizer.encode_batch(texts)
        return {"ids": [x.ids for x in encoded], "mask": [x.attention_mask for x in encoded]}

    def run(texts: list[str]) -> None:
        if (key := tuple(texts)) not in known:
            ordered = sorted(texts, key=len)
            known[key] = [batch_of(ordered[n : n + 16]) for n in range(0, len(texts), 16)]
        for batch in known[key]:
            session.run(None, batch)

    return run


CONTENDERS = {each.__name__: each for each in (ours, transformers, bare)}


def measure(text: str, contender: str, *arguments: str) -> dict[str, float]:
    """Return one contender's start-up time, its memory, and its seconds for each case."""
    words = Path(text).read_text().split()[1000:20_000]
    cases = {f"{count} words": [" ".join(words[:count])] for count in WORDS}
    cases["batch"] = [" ".join(words[40 * n :][: 8 + n % 33]) for n in range(BATCH)]
    started, tag = time.perf_counter(), CONTENDERS[contender](*arguments)
    tag(cases["25 words"])
    figures = {"first answer": time.perf_counter() - started, "GB": peak_memory() / 1e9}
    for name, texts in cases.items():
        seconds = []
        for _ in range(2 if name == "batch" else 10):
            started = time.perf_counter()
            tag(texts)
            seconds.append(time.perf_counter() - started)
        figures[name] = statistics.median(seconds[1:])
    return figures


def export_from_pytorch(model: str, graph: str) -> None:
    """Export a transformers token classifier to ONNX with PyTorch's own exporter."""
    import torch
    from transformers import AutoModelForTokenClassification

    peer = AutoModelForTokenClassification.from_pretrained(model, attn_implementation="eager")
    names, example = ["ids", "mask"], torch.ones((2, 9), dtype=torch.long)
    axes = {name: {0: "batch", 1: "length"} for name in names}
    inputs = example, example.tril(7)
    torch.onnx.export(peer, inputs, graph, input_names=names, dynamic_axes=axes, dynamo=False)


def compare(model: str, text: str, calibration: str | None, rounds: int, folder: str) -> None:
    """Export the model, measure all contenders in turn, and print their medians over the rounds."""
    from onnxruntime.quantization import quantize_dynamic

    sample = Path(folder, "sample.txt")
    sample.write_text(Path(text).read_text()[:10_000])
    export = [sys.executable, "-m", "spanbert_jax", "export", f"--model={model}", "--format=onnx"]
    subprocess.run([*export, f"--output={folder}/float32"], check=True)
    subprocess.run(
        [*export, f"--output={folder}/int8", "--quantize=int8", f"--data={calibration or sample}"],
        check=True,
    )
    export_from_pytorch(model, f"{folder}/bare.onnx")
    quantize_dynamic(f"{folder}/bare.onnx", f"{folder}/bare_int8.onnx")
    runs = {
        "transformers, float32": ["transformers", model, "float32"],
        "transformers, bfloat16": ["transformers", model, "bfloat16"],
        "JAX, float32": ["ours", model],
        "JAX, bfloat16": ["ours", model, "bfloat16"],
        "bare ONNX Runtime": ["bare", f"{folder}/float32", f"{folder}/bare.onnx"],
        "bare ONNX Runtime, int8": ["bare", f"{folder}/float32", f"{folder}/bare_int8.onnx"],
        "ONNX, float32": ["ours", f"{folder}/float32"],
        "ONNX, int8": ["ours", f"{folder}/int8"],
    }
    if not has_bfloat16():  # Emulating it is much slower than float32.
        runs = {name: words for name, words in runs.items() if "bfloat16" not in words}
    results = [
        {
            name: measure_apart("benchmarks.serving", f"--text={text}", "--only", *x)
            for name, x in runs.items()
        }
        for _ in range(rounds)
    ]
    for name in runs:
        medians = {
            x: statistics.median(each[name][x] for each in results) for x in results[0][name]
        }
        print(f"{name}: {', '.join(f'{x} {value:.3g}' for x, value in medians.items())}")


def main() -> None:
    """Run the benchmark that the command line describes, and print its results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", required=True, help="at least 7,000 words")
    parser.add_argument("--model", default="dslim/bert-base-NER")
    parser.add_argument("--calibration", help="the int8 export's --data (default: some of --text)")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only:
        print(json.dumps(measure(options.text, *options.only)))
        return
    with tempfile.TemporaryDirectory() as folder:
        compare(options.model, options.text, options.calibration, options.rounds, folder)


if __name__ == "__main__":
    main()
