"""Counts the short texts whose marked mentions a model groups as they are marked.

    python -m benchmarks.coreference_sentences --model=runs/coref

The texts are in coreference_sentences.txt. They are model-labelled, and nothing was tuned on them.
A marked mention stands for the predicted one that overlaps it best, and others are not judged.
"""

import argparse
import itertools
import re
from pathlib import Path

import spanbert_jax
from spanbert_jax.document import Edges


def parsed(line: str) -> tuple[str, dict[Edges, str]]:
    """Takes "[1 Ann] lost [1 her] hat"."""
    text, entities = "", {}
    for before, entity, mention in re.findall(r"([^[]*)(?:\[(\d) ([^]]*)\])?", line):
        text += before + mention
        if entity:
            entities[len(text) - len(mention), len(text)] = entity
    return text, entities


def is_right(wanted: dict[Edges, str], given: dict[Edges, int]) -> bool:
    def cluster_of(marked: Edges) -> int | Edges:
        def overlap(span: Edges) -> float:
            (first, start), (stop, last) = map(sorted, zip(span, marked, strict=True))
            return (stop - start) / (last - first)

        best = max(given, key=overlap, default=None)
        return given[best] if best and overlap(best) >= 0.5 else marked

    pairs = itertools.combinations(wanted, 2)
    return all((wanted[a] == wanted[b]) == (cluster_of(a) == cluster_of(b)) for a, b in pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--texts", type=Path, default=Path(__file__).with_suffix(".txt"))
    options = parser.parse_args()
    model, lines = spanbert_jax.load(options.model), options.texts.read_text().splitlines()
    right = 0
    for text, wanted in map(parsed, lines):
        clusters = model.resolve(text).clusters
        if is_right(wanted, {(x.start, x.end): n for n, own in enumerate(clusters) for x in own}):
            right += 1
        else:
            print(text, [[x.text for x in own] for own in clusters if own[1:]], sep="\n  ")
    print(f"{right} of {len(lines)} are right.")


if __name__ == "__main__":
    main()
