"""Cuts documents into blocks, and packs the blocks into rows of one length."""

import bisect
import itertools
from collections.abc import Iterator
from typing import Generic, TypeVar

import numpy as np
from jaxtyping import Bool, Integer

from spanbert_jax.tokenizers.base import SpecialIds

# A block that could stay whole is cut only to fill a gap of more than this share of a row.
_TOLERATED_GAP = 0.03
_MARKERS = 2  # [CLS] and [SEP]

Block = tuple[int, int]
Item = TypeVar("Item")


def cut_blocks(
    word_starts: Bool[np.ndarray, " pieces"], document_starts: list[int], longest: int
) -> Iterator[Block]:
    """Every piece lands in exactly one block, within one document."""
    starts_as_bytes = word_starts.tobytes()
    for start, end in itertools.pairwise([*document_starts, len(word_starts)]):
        while end - start > longest:
            # Only a word that is longer than a whole row is ever split.
            cut = _last_word_start(starts_as_bytes, start, start + longest) or start + longest
            yield start, cut
            start = cut
        if start < end:
            yield start, end


def pack(
    word_starts: Bool[np.ndarray, " pieces"], document_starts: list[int], length: int
) -> list[list[Block]]:
    """The blocks of each row."""
    pool: Pool[Block] = Pool()
    for start, end in cut_blocks(word_starts, document_starts, length - _MARKERS):
        pool.add(end - start, (start, end))
    starts_as_bytes, rows = word_starts.tobytes(), []
    while pool.sizes:
        rows.append(list(_fill_row(pool, length, starts_as_bytes)))
    return rows


def lay_out(
    values: Integer[np.ndarray, " pieces"],
    rows: list[list[Block]],
    length: int,
    special: SpecialIds = SpecialIds(0, 0, 0, 0, 0),
) -> Integer[np.ndarray, "rows length"]:
    """Writes each block's values between the special tokens `[CLS]` and `[SEP]`."""
    table = np.full((len(rows), length), special.pad, values.dtype)
    for row, blocks in zip(table, rows, strict=True):
        column = 0
        for start, end in blocks:
            last = column + end - start + 1
            row[column], row[last] = special.cls, special.sep
            row[column + 1 : last] = values[start:end]
            column = last + 1
    return table


class Pool(Generic[Item]):
    """Items that wait for a row, by size."""

    def __init__(self) -> None:
        self.sizes: list[int] = []
        self._items: dict[int, list[Item]] = {}

    def add(self, size: int, item: Item) -> None:
        if not self._items.setdefault(size, []):
            bisect.insort(self.sizes, size)
        self._items[size].append(item)

    def take_longest(self, at_most: int) -> Item | None:
        index = bisect.bisect_right(self.sizes, at_most) - 1
        if index < 0:
            return None
        items = self._items[self.sizes[index]]
        if len(items) == 1:
            del self.sizes[index]
        return items.pop()


def _fill_row(pool: Pool[Block], length: int, word_starts: bytes) -> Iterator[Block]:
    gap = length
    while block := pool.take_longest(gap - _MARKERS):
        yield block
        gap -= block[1] - block[0] + _MARKERS
    if gap > max(_MARKERS, _TOLERATED_GAP * length) and (block := pool.take_longest(length)):
        start, end = block
        if cut := _last_word_start(word_starts, start, start + gap - _MARKERS):
            yield start, cut
            start = cut
        pool.add(end - start, (start, end))


def _last_word_start(word_starts: bytes, after: int, at_most: int) -> int | None:
    found = word_starts.rfind(1, after + 1, at_most + 1)
    return None if found < 0 else found
