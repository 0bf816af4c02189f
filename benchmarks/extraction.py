"""Times `extract` beside `tag`, on a set's texts and on one text of ten times their length.

    python -m benchmarks.extraction --extractor=WORKDIR --tagger=WORKDIR --data=dev.json

The two models should have the same encoder, and be trained on the same files.
"""

import argparse
import statistics
import timeit
from collections.abc import Callable
from typing import Any

import spanbert_jax
from spanbert_jax.config import keys
from spanbert_jax.formats.entities.files import EntityFiles
from spanbert_jax.formats.reading import read_one


def seconds_of(method: Callable[[Any], Any], texts: Any, rounds: int) -> float:
    """Return the median seconds of a method's calls, after a first call that compiles."""
    return statistics.median(timeit.repeat(lambda: method(texts), number=1, repeat=1 + rounds)[1:])


def main() -> None:
    """Run the benchmark that the command line describes, and print its results."""
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--extractor", "--tagger", "--data"):
        parser.add_argument(name, required=True)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    files = EntityFiles(keys.to_config({"task": "entities"}), None)
    texts = [x.text for x in read_one(files, options.data, "--data", labelled=False)]
    extract, tag = (
        spanbert_jax.load(options.extractor).extract,
        spanbert_jax.load(options.tagger).tag,
    )

    extracting, tagging = (seconds_of(x, texts, options.rounds) for x in (extract, tag))
    print(f"extract {extracting:.2f} s, tag {tagging:.2f} s: {extracting / tagging:.2f}x")
    short, long = (seconds_of(extract, "\n\n".join(texts * n), options.rounds) for n in (1, 10))
    print(f"as one text {short:.2f} s, ten times that text {long:.2f} s: {long / short:.1f}x")


if __name__ == "__main__":
    main()
