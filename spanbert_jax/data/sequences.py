"""Packs whole examples into rows, so that short ones do not pay for padding."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from spanbert_jax.data.packing import Pool
from spanbert_jax.tokenizers.template import Input


def arrange(inputs: Sequence[Input], length: int) -> list[list[int]]:
    """Best fit, longest first. Returns the indices of each row's inputs."""
    pool: Pool[int] = Pool()
    for index, each in enumerate(inputs):
        pool.add(len(each.ids), index)
    rows = []
    while pool.sizes:
        row, gap = [], length
        while (taken := pool.take_longest(gap)) is not None:
            row.append(taken)
            gap -= len(inputs[taken].ids)
        assert row, "An input is longer than a row."
        rows.append(row)
    return rows


def balanced_order(sizes: Sequence[int], batch_size: int, seed: int) -> Callable[[int], int]:
    """Gives the input at any position of an endless order, which shuffles each epoch anew.

    A batch takes one input from each band of lengths. So all batches are about equally long, and
    little of their common shape is padding.
    """

    @functools.lru_cache(4)
    def epoch(number: int) -> np.ndarray:
        rng = np.random.default_rng([seed, number])
        ranked = np.argsort(sizes + rng.random(len(sizes)))
        batches = -(-len(sizes) // batch_size)
        bands = np.full((batch_size, batches), -1)
        # The last batch may be short. It lacks some bands, which are chosen at random.
        counts = batches - (rng.permutation(batch_size) < bands.size - len(sizes))
        for band, members in zip(bands, np.split(ranked, np.cumsum(counts)[:-1]), strict=True):
            band[: len(members)] = rng.permutation(members)
        return bands.T[bands.T >= 0]

    return lambda position: int(epoch(position // len(sizes))[position % len(sizes)])


def fill_rows(
    inputs: Sequence[Input], arrangement: list[list[int]], rows: int, length: int
) -> dict[str, Any]:
    """An input's `targets` sit at its first token. Segment 0 is padding, as are any spare rows."""
    tokens, token_types, segment_ids = np.zeros((3, rows, length), np.int32)
    is_first = np.zeros((rows, length), bool)
    targets = np.zeros((rows, length, len(inputs[0].targets)), np.float32)
    named = {
        name: np.zeros((rows, length, *x.shape[1:]), x.dtype)
        for name, x in inputs[0].token_targets.items()
    }
    for row, indices in enumerate(arrangement):
        start = 0
        for segment, index in enumerate(indices, 1):
            each = inputs[index]
            end = start + len(each.ids)
            tokens[row, start:end], segment_ids[row, start:end] = each.ids, segment
            token_types[row, start + (each.second_text or len(each.ids)) : end] = each.has_types
            is_first[row, start], targets[row, start] = True, each.targets
            for name, values in each.token_targets.items():
                named[name][row, start:end] = values
            start = end
    return {
        "tokens": tokens,
        "token_types": token_types,
        "segment_ids": segment_ids,
        "is_first": is_first,
        "targets": targets,
        "token_targets": named,
    }
