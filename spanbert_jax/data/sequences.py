"""Packs whole examples into sequences, so that short examples need little padding."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from spanbert_jax.data.packing import Pool
from spanbert_jax.tokenizers.template import Input

_MAX_BATCHES_PER_BLOCK = 256


def pack_inputs(inputs: Sequence[Input], length: int) -> list[list[int]]:
    """Pack tokenised examples into sequences of `length` tokens, without cutting any.

    The result lists, for each sequence, the indices of its examples in `inputs`. Each sequence
    repeatedly takes the longest example that still fits.
    """
    pool: Pool[int] = Pool()
    for index, example in enumerate(inputs):
        pool.add(len(example.ids), index)
    sequences = []
    while pool.sizes:
        sequence, gap = [], length
        while (taken := pool.take_longest(gap)) is not None:
            sequence.append(taken)
            gap -= len(inputs[taken].ids)
        assert sequence, "An input is longer than a sequence. Cut inputs before packing them."
        sequences.append(sequence)
    return sequences


def balanced_order(sizes: Sequence[int], batch_size: int, seed: int) -> Callable[[int], int]:
    """Return a function from a position in an endless shuffled order to the index of an input.

    Each epoch is shuffled anew. A batch takes one input from each band of lengths, so all batches
    have about the same number of tokens, and little of their common shape is padding.

    Args:
        sizes: The length of each input.
        batch_size: The number of inputs in a batch.
        seed: Decides the order.
    """

    @functools.lru_cache(4)
    def order_of_epoch(number: int) -> np.ndarray:
        """Return the indices of all inputs in the shuffled order of epoch `number`."""
        rng = np.random.default_rng([seed, number])
        ranked = np.argsort(sizes + rng.random(len(sizes)))
        batches = math.ceil(len(sizes) / batch_size)
        bands = np.full((batch_size, batches), -1)
        # The last batch may be short. It lacks some bands, which are chosen at random.
        counts = batches - (rng.permutation(batch_size) < bands.size - len(sizes))
        for band, members in zip(bands, np.split(ranked, np.cumsum(counts)[:-1]), strict=True):
            band[: len(members)] = rng.permutation(members)
        return bands.T[bands.T >= 0]

    return lambda position: int(order_of_epoch(position // len(sizes))[position % len(sizes)])


def equal_totals_order(sizes: Sequence[int], batch_size: int, seed: int) -> Callable[[int], int]:
    """Return a function like that of `balanced_order`, whose batches have nearly equal totals.

    The shuffled epochs are cut into blocks of whole batches. A block's inputs are dealt out one
    round at a time, roughly from the longest to the shortest. In each round, the batch with the
    fewest tokens so far gets the longest input. The arguments are those of `balanced_order`.
    """
    lengths, count = np.array(sizes), len(sizes)
    batches = min(math.ceil(count / batch_size), _MAX_BATCHES_PER_BLOCK)
    block_size = batches * batch_size

    @functools.lru_cache(4)
    def order_of_epoch(number: int) -> np.ndarray:
        """Return the indices of all inputs in the shuffled order of epoch `number`."""
        return np.random.default_rng([seed, 0, number]).permutation(count)

    @functools.lru_cache(4)
    def order_of_block(number: int) -> np.ndarray:
        """Return the indices of a block's inputs, one batch after another."""
        rng = np.random.default_rng([seed, 1, number])
        positions = range(number * block_size, (number + 1) * block_size)
        members = np.array([order_of_epoch(at // count)[at % count] for at in positions])
        # The noise keeps a small data set from forming the same batches in every epoch.
        ranked = members[np.argsort(-lengths[members] * rng.lognormal(0, 0.1, block_size))]
        rounds, totals = ranked.reshape(batch_size, batches), np.zeros(batches)
        for dealt in rounds:
            longest_first = dealt[np.argsort(-lengths[dealt], kind="stable")]
            dealt[np.argsort(totals, kind="stable")] = longest_first
            totals += lengths[dealt]
        return rng.permutation(rounds.T).ravel()

    return lambda position: int(order_of_block(position // block_size)[position % block_size])


def packed_arrays(
    inputs: Sequence[Input], arrangement: list[list[int]], rows: int, length: int
) -> dict[str, Any]:
    """Return the model's input arrays, of shape `[rows, length]`, for packed inputs.

    The inputs of a sequence get the segment ids 1, 2 and so on, and padding gets 0. An input's
    `targets` are stored at its first token, where `is_first` is true.

    Args:
        inputs: The tokenised examples.
        arrangement: The indices of each sequence's inputs, as `pack_inputs` returns them.
        rows: The number of sequences. Any beyond the arrangement are all padding.
        length: The length of a sequence.
    """
    tokens, token_types, segment_ids = np.zeros((3, rows, length), np.int32)
    is_first = np.zeros((rows, length), bool)
    targets = np.zeros((rows, length, len(inputs[0].targets)), np.float32)
    token_targets = {
        name: np.zeros((rows, length, *values.shape[1:]), values.dtype)
        for name, values in inputs[0].token_targets.items()
    }
    for row, indices in enumerate(arrangement):
        start = 0
        for segment, index in enumerate(indices, 1):
            example = inputs[index]
            end = start + len(example.ids)
            tokens[row, start:end] = example.ids
            segment_ids[row, start:end] = segment
            token_types[row, start + (example.second_text or len(example.ids)) : end] = (
                example.has_types
            )
            is_first[row, start] = True
            targets[row, start] = example.targets
            for name, values in example.token_targets.items():
                token_targets[name][row, start:end] = values
            start = end
    return {
        "tokens": tokens,
        "token_types": token_types,
        "segment_ids": segment_ids,
        "is_first": is_first,
        "targets": targets,
        "token_targets": token_targets,
    }
