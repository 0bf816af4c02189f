import itertools

import numpy as np
import pytest

from spanbert_jax.data.packing import lay_out, pack
from spanbert_jax.tokenizers.base import SpecialIds

SPECIAL = SpecialIds(*range(5))


def packed_blocks(sizes, length, word_start_fraction=0.8):
    """Tokens are numbered from 5, so each block shows where it came from."""
    document_starts = [0, *itertools.accumulate(sizes)][:-1]
    word_starts = np.random.default_rng(0).random(sum(sizes)) < word_start_fraction
    word_starts[[start for start in document_starts if start < sum(sizes)]] = True
    packed = pack(word_starts, document_starts, length)
    rows = lay_out(np.arange(sum(sizes)) + 5, packed, length, SPECIAL)
    blocks = []
    for row in rows:
        real = np.trim_zeros(row, "b")
        for block in np.split(real, np.flatnonzero(real == SPECIAL.cls)[1:]):
            assert (block[0], block[-1]) == (SPECIAL.cls, SPECIAL.sep)
            assert len(block) > 2
            blocks.append(block[1:-1] - 5)
    return rows, sorted(blocks, key=lambda block: block[0]), word_starts, document_starts


@pytest.mark.parametrize("length", [128, 512])
@pytest.mark.parametrize(("shortest", "longest"), [(0, 30), (60, 200), (290, 310), (1, 5000)])
def test_packing_keeps_every_token_keeps_documents_apart_and_pads_little(length, shortest, longest):
    sizes = (
        np.random.default_rng(1).integers(shortest, longest, min(200_000 // longest, 1000)).tolist()
    )
    rows, blocks, word_starts, document_starts = packed_blocks(sizes, length)
    np.testing.assert_array_equal(np.concatenate(blocks), np.arange(sum(sizes)))
    assert all(word_starts[block[0]] for block in blocks)
    assert not np.isin(np.concatenate([block[1:] for block in blocks]), document_starts).any()
    assert np.mean(rows != SPECIAL.pad) > 0.97


def test_documents_that_fit_together_stay_whole():
    rows, blocks, *_ = packed_blocks([44, 80, 24, 100], 128)
    assert (len(rows), [len(block) for block in blocks]) == (2, [44, 80, 24, 100])


def test_only_a_word_longer_than_a_sequence_is_split():
    _, blocks, *_ = packed_blocks([300], 128, word_start_fraction=0)
    assert [len(block) for block in blocks] == [126, 126, 48]
