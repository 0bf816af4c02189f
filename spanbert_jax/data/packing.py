"""Cuts documents into blocks, and packs the blocks into sequences of one length."""

import bisect
import itertools
from collections.abc import Iterator
from typing import Generic, TypeVar

import numpy as np
from jaxtyping import Bool, Integer

from spanbert_jax.tokenizers.base import SpecialIds

# A block that could stay whole is cut only to fill a gap of more than this fraction of a sequence.
_TOLERATED_GAP = 0.03
_SPECIAL_TOKENS_PER_BLOCK = 2  # [CLS] and [SEP]

Block = tuple[int, int]  # The start and end of a run of tokens from one document.
Item = TypeVar("Item")


def cut_blocks(
    word_starts: Bool[np.ndarray, " tokens"], document_starts: list[int], max_tokens: int
) -> Iterator[Block]:
    """Cut tokenised documents at word starts into blocks of at most `max_tokens` tokens.

    Every token lands in exactly one block, and no block crosses the end of a document.

    Args:
        word_starts: Whether each token of the concatenated documents starts a word.
        document_starts: The index of each document's first token.
        max_tokens: The greatest length of a block.
    """
    starts_as_bytes = word_starts.tobytes()
    for start, end in itertools.pairwise([*document_starts, len(word_starts)]):
        while end - start > max_tokens:
            # Only a word that is longer than a whole sequence is ever split.
            cut = _last_word_start(starts_as_bytes, start, start + max_tokens) or start + max_tokens
            yield start, cut
            start = cut
        if start < end:
            yield start, end


def pack(
    word_starts: Bool[np.ndarray, " tokens"], document_starts: list[int], length: int
) -> list[list[Block]]:
    """Pack tokenised documents into sequences of `length` tokens, cutting only between words.

    `word_starts` says which tokens of the concatenated documents start a word, and
    `document_starts` has the index of each document's first token. The result lists, for each
    sequence, the (start, end) token ranges that fill it. Room is left for `[CLS]` and `[SEP]`
    around each range.
    """
    pool: Pool[Block] = Pool()
    for start, end in cut_blocks(word_starts, document_starts, length - _SPECIAL_TOKENS_PER_BLOCK):
        pool.add(end - start, (start, end))
    starts_as_bytes = word_starts.tobytes()
    sequences = []
    while pool.sizes:
        sequences.append(list(_fill_sequence(pool, length, starts_as_bytes)))
    return sequences


def lay_out(
    values: Integer[np.ndarray, " tokens"],
    sequences: list[list[Block]],
    length: int,
    special: SpecialIds = SpecialIds(0, 0, 0, 0, 0),
) -> Integer[np.ndarray, "sequences length"]:
    """Copy packed token ranges into a padded array, with each range between `[CLS]` and `[SEP]`.

    Args:
        values: A value for each token of the concatenated documents, such as its id.
        sequences: The blocks of each sequence, as `pack` returns them.
        length: The length of a sequence.
        special: The values to write for `[CLS]`, `[SEP]` and padding. They are 0 by default.
    """
    table = np.full((len(sequences), length), special.pad, values.dtype)
    for row, blocks in zip(table, sequences, strict=True):
        column = 0
        for start, end in blocks:
            last = column + end - start + 1
            row[column], row[last] = special.cls, special.sep
            row[column + 1 : last] = values[start:end]
            column = last + 1
    return table


class Pool(Generic[Item]):
    """Items that are waiting to be packed into a sequence, indexed by their size."""

    def __init__(self) -> None:
        """Create an empty pool of items that are waiting to be packed into sequences."""
        self.sizes: list[int] = []
        self._items: dict[int, list[Item]] = {}

    def add(self, size: int, item: Item) -> None:
        """Add an item of `size` tokens to those that are waiting to be packed into a sequence."""
        if not self._items.setdefault(size, []):
            bisect.insort(self.sizes, size)
        self._items[size].append(item)

    def take_longest(self, at_most: int) -> Item | None:
        """Remove and return the longest waiting item of up to `at_most` tokens, or None if none."""
        index = bisect.bisect_right(self.sizes, at_most) - 1
        if index < 0:
            return None
        items = self._items[self.sizes[index]]
        if len(items) == 1:
            del self.sizes[index]
        return items.pop()


def _fill_sequence(pool: Pool[Block], length: int, word_starts: bytes) -> Iterator[Block]:
    """Remove from `pool` and yield the token ranges that fill one sequence, longest first.

    If a large part of its `length` stays empty, one more range is cut at a word start to fill it,
    and the rest returns to the pool. `word_starts` has a byte for each token, which is 1 at a
    word's start.
    """
    gap = length
    while block := pool.take_longest(gap - _SPECIAL_TOKENS_PER_BLOCK):
        yield block
        gap -= block[1] - block[0] + _SPECIAL_TOKENS_PER_BLOCK
    if gap > max(_SPECIAL_TOKENS_PER_BLOCK, _TOLERATED_GAP * length) and (
        block := pool.take_longest(length)
    ):
        start, end = block
        if cut := _last_word_start(word_starts, start, start + gap - _SPECIAL_TOKENS_PER_BLOCK):
            yield start, cut
            start = cut
        pool.add(end - start, (start, end))


def _last_word_start(word_starts: bytes, after: int, at_most: int) -> int | None:
    """Return the index of the last token in (`after`, `at_most`] that starts a word, or None.

    `word_starts` has a byte for each token, which is 1 at a word's start.
    """
    position = word_starts.rfind(1, after + 1, at_most + 1)
    return None if position < 0 else position
