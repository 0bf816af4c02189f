"""Shows that ten times the input takes at most twelve times the time and the memory.

    python -m benchmarks.growth [--cases score replaced ...]

Each size runs in a process of its own. Memory is that process's peak.
"""

import argparse
import contextlib
import gzip
import io
import json
import random
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

from benchmarks.processes import measure_apart, peak_memory
from tests.stored.samples import STORED

Work = Callable[[], object]


def score(clusters: int, folder: Path) -> Work:
    """Return the work of scoring one document in which a fifth of the mentions are misplaced."""
    rng = random.Random(0)
    for name, error_rate in [("gold", 0), ("given", 0.2)]:
        own: dict[int, list[list[int]]] = {}
        for word in range(4 * clusters):
            number = rng.randrange(clusters) if rng.random() < error_rate else word % clusters
            own.setdefault(number, []).append([word, word])
        record = {"sentences": [["word"] * 4 * clusters], "clusters": list(own.values())}
        (folder / name).write_text(json.dumps(record))
    return _command(
        "score", "--task=coref", f"--gold={folder}/gold", f"--predictions={folder}/given"
    )


def replaced(mentions: int, _: Path) -> Work:
    """Return the work of replacing the pronouns in one cluster of this many mentions."""
    from spanbert_jax.tasks.coref.replacing import Mention
    from spanbert_jax.tasks.coref.resolution import Resolution

    sentence = "Ann said she left. "
    cluster = [
        Mention(word, n * len(sentence) + start, n * len(sentence) + start + 3)
        for n in range(mentions // 2)
        for word, start in [("Ann", 0), ("she", 9)]
    ]
    return Resolution(sentence * (mentions // 2), [cluster]).replaced


def too_many_blanks(blanks: int, _: Path) -> Work:
    """Return the work of refusing a text with this many [MASK] tokens."""
    import spanbert_jax

    model, text = spanbert_jax.load(STORED / "v1/export"), "a [MASK] " * blanks

    def refuse() -> None:
        with contextlib.suppress(spanbert_jax.UserError):
            model.fill(text)

    return refuse


def top_k(count: int, _: Path) -> Work:
    """Return the work of finding this many candidates for a blank of three tokens."""
    import spanbert_jax

    model = spanbert_jax.load("google/bert_uncased_L-2_H-128_A-2")
    return lambda: model.fill("She went to [MASK] [MASK] [MASK].", top_k=count)


def predict_lines(lines: int, folder: Path, header: str = "", name: str = "in.txt") -> Work:
    """Return the work of classifying a file of this many lines."""
    texts = (f"the name {number} is not the value of it\n" for number in range(lines))
    with open(folder / name, "w") as file:
        file.writelines([header, *texts] if header else texts)
    model = STORED / "v1_tasks/glue_wordpiece/export"
    return _command(
        "predict",
        f"--model={model}",
        f"--input={folder / name}",
        f"--output={folder}/out",
        "--lines",
    )


def predict_table(rows: int, folder: Path) -> Work:
    """Return the work of classifying a CSV file of this many rows."""
    return predict_lines(rows, folder, "text\n", "in.csv")


def _write_pile(count: int, folder: Path) -> Path:
    """Write this many short records of random words, and return the path."""
    words, rng = (STORED / "v4/data/corpus.txt").read_text().split(), random.Random(0)
    with open(folder / "pile.jsonl", "w") as file:
        for number in range(count):
            print(json.dumps({"id": number, "text": " ".join(rng.choices(words, k=8))}), file=file)
    return folder / "pile.jsonl"


def predict_rows(records: int, folder: Path) -> Work:
    """Return the work of classifying this many records as a stream."""
    paths = f"--input={_write_pile(records, folder)}", f"--output={folder}/rows.jsonl"
    return _command("predict", f"--model={STORED}/v4/head_first/export", *paths)


def suggest(texts: int, folder: Path) -> Work:
    """Return the work of choosing 50 texts to label from a pile of this many."""
    paths = f"--input={_write_pile(texts, folder)}", f"--output={folder}/chosen.jsonl"
    return _command("suggest", f"--model={STORED}/v4/fast_entities/export", *paths, "--count=50")


def archive_bomb(megabytes: int, folder: Path) -> Work:
    """Return the work of refusing a compressed file that unpacks to more than the size limit."""
    megabyte = gzip.compress(b"some text,label\n" * 2**16)
    (folder / "a.csv.gz").write_bytes(gzip.compress(b"text,label\n") + megabyte * megabytes)
    return _command(
        "score",
        "--task=classification",
        f"--gold={folder}/a.csv.gz",
        "--predictions=none",
        status=2,
    )


def parquet_corpus(rows: int, folder: Path) -> Work:
    """Return the work of reading a Parquet corpus of this many rows."""
    import pyarrow
    import pyarrow.parquet

    from spanbert_jax.config.schema import DataConfig
    from spanbert_jax.data.sources import find_sources

    schema = pyarrow.schema({"text": pyarrow.string()})
    with pyarrow.parquet.ParquetWriter(folder / "a.parquet", schema) as writer:
        for first in range(0, rows, 10_000):
            writer.write(
                pyarrow.table({"text": [f"{first + n} words " * 80 for n in range(10_000)]})
            )
    (source,) = find_sources([str(folder)], DataConfig(), "data.train")
    return lambda: sum(1 for _ in source.passages())


# Each with its usual size, and how often it is repeated for the fastest time.
CASES = {
    "score": (score, 1_000, 5),
    "replaced": (replaced, 2_000, 5),
    "too_many_blanks": (too_many_blanks, 2_000, 5),
    "top_k": (top_k, 100, 5),
    "predict_lines": (predict_lines, 100_000, 1),
    "predict_table": (predict_table, 100_000, 1),
    "predict_rows": (predict_rows, 100_000, 1),
    "suggest": (suggest, 5_000, 1),
    "archive_bomb": (archive_bomb, 4_000, 1),
    "parquet_corpus": (parquet_corpus, 100_000, 2),
}


def _command(*words: str, status: int = 0) -> Work:
    """Return a function that runs a `spanbert` command and checks its exit status."""
    from spanbert_jax.cli.main import main

    def run() -> None:
        try:
            with contextlib.redirect_stdout(io.StringIO()):
                main(words)
        except SystemExit as stop:
            assert stop.code == status
        else:
            assert not status

    return run


def main() -> None:
    """Run the benchmark that the command line describes, and print its results."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--size", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    for name in options.cases:
        prepare, size, repeats = CASES[name]
        if options.size:
            with tempfile.TemporaryDirectory() as folder:
                seconds = min(
                    timeit.repeat(prepare(options.size, Path(folder)), number=1, repeat=repeats)
                )
            print(json.dumps({"seconds": seconds, "memory": peak_memory()}))
            continue
        usual, large = (
            measure_apart("benchmarks.growth", f"--cases={name}", f"--size={n}")
            for n in (size, 10 * size)
        )
        print(
            f"{name}, {size:,} and {10 * size:,}: {usual['seconds']:.3g} s and "
            f"{large['seconds']:.3g} s "
            f"({large['seconds'] / usual['seconds']:.1f}x), {usual['memory'] / 1e9:.2f} GB and "
            f"{large['memory'] / 1e9:.2f} GB ({large['memory'] / usual['memory']:.1f}x)",
            flush=True,
        )


if __name__ == "__main__":
    main()
