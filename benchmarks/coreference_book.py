"""Times the resolution of a tenth of a book and then of all of it, each in one call.

python -m benchmarks.coreference_book --model=WORKDIR --book=TEXT --names Elizabeth Jane "Mr. Darcy"

For each name, it reports how many of the mentions with exactly that text lie in one cluster, and
that cluster's most frequent mentions.
"""

import argparse
import collections
import time

import spanbert_jax
from benchmarks.processes import peak_memory
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.text_files import read_text


def main() -> None:
    """Print the speed, the peak memory and the cluster of each name."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--book", required=True)
    parser.add_argument("--names", nargs="*", default=[])
    options = parser.parse_args()
    model, book = spanbert_jax.load(options.model), read_text(storage.as_path(options.book))
    tenth = book[: len(book) // 10]
    model.resolve(book[: len(book) // 30])  # Compile first, so that only resolving is timed.

    seconds = []
    for text in (tenth, book):
        started = time.perf_counter()
        clusters = model.resolve(text).clusters
        seconds.append(time.perf_counter() - started)
        widest = max(len(text[cluster[0].start : cluster[-1].end].split()) for cluster in clusters)
        print(
            f"{len(text.split()):,} words: {seconds[-1]:.1f} s, "
            f"{len(text.split()) / seconds[-1]:,.0f} a second, {sum(map(len, clusters)):,} "
            f"mentions in {len(clusters):,} clusters, the widest over {widest:,} words"
        )
    print(f"{seconds[1] / seconds[0]:.1f}x the time; peak memory {peak_memory() / 1e9:.2f} GB")
    counts = [
        collections.Counter(" ".join(mention.text.split()) for mention in cluster)
        for cluster in clusters
    ]
    for name in options.names:
        best = max(counts, key=lambda texts: texts[name])
        total = sum(texts[name] for texts in counts)
        print(f"{name}: {best[name]:,} of {total:,}, in a cluster of {dict(best.most_common(12))}")


if __name__ == "__main__":
    main()
