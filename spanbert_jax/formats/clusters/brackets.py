"""Reads and writes mentions as brackets on words, as in `(3(5)` and `3)`."""

import collections
from collections.abc import Callable

from spanbert_jax.document import Clusters, Edges
from spanbert_jax.runtime.errors import UserError


class BracketReader:
    """Pairs each closing bracket with the latest open bracket of its cluster."""

    def __init__(self, file_name: str) -> None:
        """Prepare to pair up a document's coreference brackets. `file_name` is for messages."""
        self._file_name = file_name
        self._opened: list[tuple[str, int, int]] = []  # The cluster, the first word and the line.
        self._unclosed: dict[str, list[int]] = collections.defaultdict(list)
        self._ends: dict[int, int] = {}

    def open(self, cluster: str, start: int, line: int) -> None:
        """Begin a mention of `cluster` at the word index `start`, from a bracket on line `line`."""
        self._unclosed[cluster].append(len(self._opened))
        self._opened.append((cluster, start, line))

    def close(self, cluster: str, end: int, line: int) -> None:
        """End the latest open mention of `cluster` before the word index `end`."""
        if not self._unclosed[cluster]:
            raise self._unbalanced(line, f"{cluster}) closes no mention. Add ({cluster}")
        self._ends[self._unclosed[cluster].pop()] = end

    def mentions(self) -> list[tuple[str, Edges]]:
        """Return (cluster id, (first word, exclusive end)) for each mention, in order of opening.

        A bracket that was never closed is an error.
        """
        if unclosed := [number for numbers in self._unclosed.values() for number in numbers]:
            cluster, _, line = self._opened[min(unclosed)]
            raise self._unbalanced(line, f"({cluster} is never closed. Add {cluster})")
        return [
            (cluster, (start, self._ends[number]))
            for number, (cluster, start, _) in enumerate(self._opened)
        ]

    def _unbalanced(self, line: int, problem: str) -> UserError:
        """Return the error for a coreference bracket on line `line` that has no partner."""
        return UserError(
            f"{self._file_name}, line {line}: unbalanced brackets: {problem} or remove the bracket."
        )


def brackets_by_word(
    clusters: Clusters, name: Callable[[int], str] = str, attributes: str = ""
) -> dict[int, list[str]]:
    """Return CoNLL coreference brackets, such as "(3" and "3)", by the index of their word.

    Each word's brackets are in an order that nests and can be read without separators.

    Args:
      clusters: Clusters that count words.
      name: Returns a cluster's name, given its index.
      attributes: Text that follows the name in each opening bracket.
    """
    opening: dict[int, list[str]] = collections.defaultdict(list)
    single: dict[int, list[str]] = collections.defaultdict(list)
    closing: dict[int, list[str]] = collections.defaultdict(list)
    mentions = [(start, -end, n) for n, cluster in enumerate(clusters) for start, end in cluster]
    for start, negated_end, number in sorted(mentions):
        last = -negated_end - 1
        if start == last:
            single[start].append(f"({name(number)}{attributes})")
        else:
            opening[start].append(f"({name(number)}{attributes}")
            closing[last].insert(0, f"{name(number)})")
    return {
        word: closing[word] + opening[word] + single[word]
        if opening[word]
        else single[word] + closing[word]
        for word in {*opening, *single, *closing}
    }
