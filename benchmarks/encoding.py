"""Times `encode` on a thousand sentences of mixed lengths, beside transformers with sorted batches.

    python -m benchmarks.encoding --text=FILE [--model=NAME]

Both include tokenising, and ours includes compiling. Loading the model is not timed.
"""

import argparse
import re
import time
from pathlib import Path

import spanbert_jax

SENTENCES, BATCH_SIZE = 1000, 32


def ours(name: str, sentences: list[str]) -> float:
    """Return the seconds that our `encode` takes for the sentences."""
    model = spanbert_jax.load(name)
    started = time.perf_counter()
    model.encode(sentences)
    return time.perf_counter() - started


def pytorch(name: str, sentences: list[str]) -> float:
    """Return the seconds that transformers takes for the sentences, in batches sorted by length."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
    started = time.perf_counter()
    ordered = sorted(sentences, key=len)
    with torch.inference_mode():
        for first in range(0, len(ordered), BATCH_SIZE):
            batch = ordered[first : first + BATCH_SIZE]
            model(**tokenizer(batch, padding=True, return_tensors="pt"))
    return time.perf_counter() - started


def main() -> None:
    """Run the benchmark that the command line describes, and print its results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", required=True, type=Path)
    parser.add_argument("--model", default="answerdotai/ModernBERT-base")
    options = parser.parse_args()
    text = " ".join(options.text.read_text().split())
    sentences = re.split(r"(?<=[.?!]) ", text)[:SENTENCES]
    we, they = ours(options.model, sentences), pytorch(options.model, sentences)
    print(f"ours {we:.1f} s, transformers {they:.1f} s: {we / they:.2f} of its time")


if __name__ == "__main__":
    main()
