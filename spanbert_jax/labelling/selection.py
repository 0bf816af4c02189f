"""Chooses texts to label from a stream: uncertain or varied, and free of near-duplicates."""

import collections
import heapq
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Generic, TypeVar

import numpy as np
from jaxtyping import Float

Entry = TypeVar("Entry")

# Two texts are near-duplicates if this fraction of all their distinct words occurs in both.
_DUPLICATE_OVERLAP = 0.8
# A character counts as a word in the scripts of China and Japan, and all numbers count as one word.
_WORD = re.compile(r"[\u3040-\u30ff\u3400-\u9fff]|[^\W\d_\u3040-\u30ff\u3400-\u9fff]+|(\d+)")
_CLUSTERING_ROUNDS = 15


class Shortlist(Generic[Entry]):
    """Keeps the `size` entries with the highest priority, and only one for each key."""

    def __init__(self, size: int) -> None:
        """Start with no entries."""
        self._size = size
        self._heap: list[tuple[float, bytes, Entry]] = []
        self._keys: set[bytes] = set()

    def offer(self, key: bytes, priority: float, entry: Entry) -> None:
        """Add an entry, and drop the one with the lowest priority if there are then too many."""
        if key in self._keys:
            return
        self._keys.add(key)
        heapq.heappush(self._heap, (priority, key, entry))
        if len(self._heap) > self._size:
            self._keys.remove(heapq.heappop(self._heap)[1])

    def entries(self) -> list[Entry]:
        """Return the entries, from the highest priority down."""
        return [entry for _, _, entry in sorted(self._heap, reverse=True)]


class SeenTexts:
    """Texts that have been labelled or chosen, whose near-duplicates are not worth labelling."""

    def __init__(self, texts: Iterable[str]) -> None:
        """Remember some texts."""
        self._sizes: list[int] = []
        self._texts_with: dict[str, list[int]] = collections.defaultdict(list)
        for text in texts:
            self._remember(_words_of(text))

    def add_if_new(self, text: str) -> bool:
        """Remember a text and return True, unless it is a near-duplicate of one that is known."""
        words = _words_of(text)
        shared = collections.Counter(
            itertools.chain.from_iterable(self._texts_with.get(word, ()) for word in words)
        )
        for other, count in shared.items():
            if count >= _DUPLICATE_OVERLAP * (len(words) + self._sizes[other] - count):
                return False
        self._remember(words)
        return True

    def _remember(self, words: set[str]) -> None:
        """Add a text, given as its words."""
        for word in words:
            self._texts_with[word].append(len(self._sizes))
        self._sizes.append(len(words))


def most_doubtful(
    texts: Sequence[str], doubts: Sequence[Mapping[str, float]], seen: SeenTexts
) -> Iterator[int]:
    """Yield the indices of texts, each time that of the one which would settle the most doubt.

    A doubt about a name or a class counts for less with each chosen text that shares it, so the
    choices spread over everything that the model is unsure about.
    """
    times_chosen: collections.Counter[str] = collections.Counter()

    def gain(index: int) -> float:
        """Return the sum of a text's doubts, after the discount for the texts chosen so far."""
        return sum(size / (1 + times_chosen[about]) for about, size in doubts[index].items())

    # Gains only fall, so one needs computing again only when it reaches the top of the queue.
    queue = sorted((-gain(index), index) for index in range(len(texts)))
    while queue:
        _, index = heapq.heappop(queue)
        if queue and (entry := (-gain(index), index)) > queue[0]:
            heapq.heappush(queue, entry)
        elif seen.add_if_new(texts[index]):
            times_chosen.update(doubts[index].keys())
            yield index


def most_typical(
    texts: Sequence[str], vectors: Float[np.ndarray, "texts size"], count: int, seen: SeenTexts
) -> Iterator[int]:
    """Yield the indices of texts, beginning with the most typical of each of `count` clusters.

    The vectors must have length 1 and be in random order. They are clustered by k-means.
    """
    centres = vectors[:count].copy()
    for _ in range(_CLUSTERING_ROUNDS):
        clusters = (vectors @ centres.T).argmax(axis=1)
        np.add.at(centres, clusters, vectors)  # The old centre keeps an empty cluster in place.
        centres /= np.linalg.norm(centres, axis=1, keepdims=True) + 1e-9
    similarities = vectors @ centres.T
    members = collections.defaultdict(list)
    for index in np.argsort(-similarities.max(axis=1), kind="stable").tolist():
        members[similarities[index].argmax()].append(index)
    queues = [iter(indices) for indices in sorted(members.values(), key=len, reverse=True)]
    while queues:
        queue = queues.pop(0)
        chosen = next((index for index in queue if seen.add_if_new(texts[index])), None)
        if chosen is not None:
            yield chosen
            queues.append(queue)


def _words_of(text: str) -> set[str]:
    """Return the distinct words of a text, in lower case."""
    return {"0" if match[1] else match[0] for match in _WORD.finditer(text.casefold())} or {text}
