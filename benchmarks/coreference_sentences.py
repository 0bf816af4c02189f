"""Counts the short texts whose marked mentions a model groups as they are marked.

    python -m benchmarks.coreference_sentences --model=runs/coref

The texts are in coreference_sentences.txt. They are model-labelled, and nothing was tuned on them.
Each marked mention is matched with the predicted one that overlaps it best. Others are ignored.
"""

import argparse
import itertools
import re
from pathlib import Path

import spanbert_jax
from spanbert_jax.document import Edges


def parse_markup(line: str) -> tuple[str, dict[Edges, str]]:
    """Return the text of a line such as "[1 Ann] lost [1 her] hat", and each mention's cluster."""
    text, clusters = "", {}
    for before, cluster, mention in re.findall(r"([^[]*)(?:\[(\d) ([^]]*)\])?", line):
        text += before + mention
        if cluster:
            clusters[len(text) - len(mention), len(text)] = cluster
    return text, clusters


def is_correct(gold: dict[Edges, str], predicted: dict[Edges, int]) -> bool:
    """Return whether a prediction groups the gold mentions exactly as their clusters do."""

    def predicted_cluster(marked: Edges) -> int | Edges:
        def overlap(span: Edges) -> float:
            (first, start), (stop, last) = map(sorted, zip(span, marked, strict=True))
            return (stop - start) / (last - first)

        best = max(predicted, key=overlap, default=None)
        return predicted[best] if best and overlap(best) >= 0.5 else marked

    return all(
        (gold[first] == gold[second]) == (predicted_cluster(first) == predicted_cluster(second))
        for first, second in itertools.combinations(gold, 2)
    )


def main() -> None:
    """Print each text that the model gets wrong, and the number that it gets right."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--texts", type=Path, default=Path(__file__).with_suffix(".txt"))
    options = parser.parse_args()
    model, lines = spanbert_jax.load(options.model), options.texts.read_text().splitlines()
    correct = 0
    for text, gold in map(parse_markup, lines):
        clusters = model.resolve(text).clusters
        predicted = {
            (mention.start, mention.end): number
            for number, cluster in enumerate(clusters)
            for mention in cluster
        }
        if is_correct(gold, predicted):
            correct += 1
        else:
            linked = [[mention.text for mention in cluster] for cluster in clusters if cluster[1:]]
            print(text, linked, sep="\n  ")
    print(f"{correct} of {len(lines)} are right.")


if __name__ == "__main__":
    main()
