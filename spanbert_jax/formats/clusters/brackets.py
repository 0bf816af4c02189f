"""Mentions as brackets on words, as in `(3(5)` and `3)`."""

import collections
from collections.abc import Callable

from spanbert_jax.document import Clusters, Edges
from spanbert_jax.runtime.errors import UserError


class BracketReader:
    """Pairs each closing bracket with the latest open one of its cluster."""

    def __init__(self, path: object) -> None:
        self._path = path
        self._opened: list[tuple[str, int, int]] = []  # The cluster, the first word and the line.
        self._waiting: dict[str, list[int]] = collections.defaultdict(list)
        self._ends: dict[int, int] = {}

    def open(self, cluster: str, start: int, line: int) -> None:
        self._waiting[cluster].append(len(self._opened))
        self._opened.append((cluster, start, line))

    def close(self, cluster: str, end: int, line: int) -> None:
        if not self._waiting[cluster]:
            raise self._unbalanced(line, f"{cluster}) closes no mention. Add ({cluster}")
        self._ends[self._waiting[cluster].pop()] = end

    def mentions(self) -> list[tuple[str, Edges]]:
        """In the order in which they open."""
        if unclosed := [number for numbers in self._waiting.values() for number in numbers]:
            cluster, _, line = self._opened[min(unclosed)]
            raise self._unbalanced(line, f"({cluster} is never closed. Add {cluster})")
        return [(name, (start, self._ends[n])) for n, (name, start, _) in enumerate(self._opened)]

    def _unbalanced(self, line: int, problem: str) -> UserError:
        return UserError(f"{self._path}, line {line}: unbalanced brackets: {problem} or remove it.")


def brackets_by_word(
    clusters: Clusters, name: Callable[[int], str] = str, attributes: str = ""
) -> dict[int, list[str]]:
    """In an order that nests, and that can be read back without separators."""
    sides: list[dict[int, list[str]]] = [collections.defaultdict(list) for _ in range(3)]
    opening, single, closing = sides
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
