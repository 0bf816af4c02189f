"""Times preparation at several sizes, beside the bare tokenizer on the same cores.

python -m benchmarks.preparation --corpus=FOLDER_OF_TEXT [--megabytes 100 1000]
"""

import argparse
import itertools
import json
import tempfile
import time
from pathlib import Path

import sentencepiece

from benchmarks.processes import measure_apart, peak_memory
from spanbert_jax.config.schema import DataConfig
from spanbert_jax.data.preparation import prepare_store
from spanbert_jax.data.sources import find_sources
from spanbert_jax.data.store import StoreLayout
from spanbert_jax.data.tokenizer_training import train_sentencepiece
from spanbert_jax.runtime import storage
from spanbert_jax.tokenizers.files import load_tokenizer

BARE_MEGABYTES = 100


def prepare(scratch: Path) -> dict[str, float]:
    """Prepare the corpus in the scratch folder, and return the seconds and the peak memory."""
    tokenizer = load_tokenizer(scratch / "tokenizer.model")
    started = time.perf_counter()
    sources = find_sources([str(scratch / "corpus.txt")], DataConfig(), "data.train")
    prepare_store(sources, tokenizer, StoreLayout(512), storage.as_path(scratch))
    return {"seconds": time.perf_counter() - started, "memory": peak_memory()}


def bare_rate(model: bytes, passages: list[str]) -> float:
    """Return the bytes per second that SentencePiece alone encodes, on clean text in memory."""
    processor = sentencepiece.SentencePieceProcessor(model_proto=model)
    size = sum(len(passage.encode()) for passage in passages)
    rounds = -(-BARE_MEGABYTES * 10**6 // size)
    started = time.perf_counter()
    for _ in range(rounds):
        processor.encode(passages, return_type="numpy", num_threads=-1)
    return rounds * size / (time.perf_counter() - started)


def main() -> None:
    """Run the benchmark that the command line describes, and print its results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", required=True, help="repeated up to each size, as one file")
    parser.add_argument("--megabytes", nargs="+", type=int, default=[100, 1000])
    parser.add_argument("--only-prepare", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.only_prepare:
        print(json.dumps(prepare(Path(options.corpus))))
        return

    sources = find_sources([options.corpus], DataConfig(), "--corpus")
    model = train_sentencepiece(sources, DataConfig().vocab_size)
    passages = [text for source in sources for text, *_ in source.passages()]
    bare = bare_rate(model, [" ".join(passage.split()) for passage in passages])
    print(f"bare tokenizer: {bare / 1e6:.1f} MB/s", flush=True)
    for megabytes in options.megabytes:
        with tempfile.TemporaryDirectory() as scratch:
            Path(scratch, "tokenizer.model").write_bytes(model)
            with open(Path(scratch, "corpus.txt"), "wb") as file:
                for passage in itertools.cycle(passages):
                    file.write(passage.encode())
                    if file.tell() >= megabytes * 10**6:
                        break
            result = measure_apart(
                "benchmarks.preparation", "--only-prepare", f"--corpus={scratch}"
            )
        rate = megabytes * 1e6 / result["seconds"]
        print(
            f"{megabytes} MB: {result['seconds']:.1f} s, {rate / 1e6:.1f} MB/s ({rate / bare:.0%} "
            f"of bare), peak memory {result['memory'] / 1e9:.2f} GB",
            flush=True,
        )


if __name__ == "__main__":
    main()
