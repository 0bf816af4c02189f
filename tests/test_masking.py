import functools
import itertools

import jax
import numpy as np
import pytest
from scipy import stats

from spanbert_jax import MaskingConfig, mask_spans
from spanbert_jax.config.schema import Config, DataConfig
from spanbert_jax.masking.schemes import draw_span_lengths
from spanbert_jax.pretraining.inputs.corpus import masking_vocabulary, open_corpus
from spanbert_jax.runtime import storage
from tests.examples import MASK, VOCAB_SIZE, make_row, random_rows, vocabulary

COUNT = 300  # Tests that use the same shapes and config share one compiled masker.
ALWAYS_RANDOM = MaskingConfig(mask_probability=0.0, random_probability=1.0)


@functools.partial(jax.jit, static_argnames="config")
def _mask_rows(keys, tokens, word_starts, vocab, config):
    return jax.vmap(lambda *row: mask_spans(*row, vocab, config))(keys, tokens, word_starts)


def mask(rows, vocab=None, seed=0, config=MaskingConfig()):
    keys = jax.random.split(jax.random.key(seed), len(rows["tokens"]))
    vocab = vocab or vocabulary()
    return jax.device_get(_mask_rows(keys, rows["tokens"], rows["word_starts"], vocab, config))


def repeated(blocks, length, times=COUNT):
    tokens, starts = make_row(blocks, length, np.random.default_rng(0))
    return {"tokens": np.tile(tokens, (times, 1)), "word_starts": np.tile(starts, (times, 1))}


def checked_spans(rows, masked, vocab):
    """Check every rule of masking with plain loops, and return each span before and after it."""
    special = [vocab.pad_id, vocab.cls_id, vocab.sep_id]
    spans = []
    for row, (tokens, starts) in enumerate(zip(rows["tokens"], rows["word_starts"], strict=True)):
        inputs, *targets, valid = (field[row] for field in masked)
        positions, labels, span_starts, span_ends = (field[valid].tolist() for field in targets)
        assert positions == sorted(set(positions))
        assert labels == tokens[positions].tolist()
        assert not set(labels) & set(special)
        assert len(positions) <= -(-15 * (~np.isin(tokens, special)).sum() // 100)
        np.testing.assert_array_equal(np.delete(inputs, positions), np.delete(tokens, positions))
        for _, run in itertools.groupby(enumerate(positions), lambda pair: pair[1] - pair[0]):
            slots, places = zip(*run, strict=True)
            start, end = places[0], places[-1] + 1
            assert {(span_starts[slot], span_ends[slot]) for slot in slots} == {(start, end)}
            assert starts[start] and starts[end]
            after = inputs[start:end]
            assert not np.isin(after, special).any()
            assert len(set(after == vocab.mask_id)) == 1
            spans.append((tokens[start:end], after))
    return spans


def test_drawn_lengths_follow_the_truncated_geometric():
    lengths = np.asarray(draw_span_lengths(jax.random.key(0), 200_000, MaskingConfig()))
    expected = 0.2 * 0.8 ** np.arange(10) / (1 - 0.8**10)
    assert stats.chisquare(np.bincount(lengths)[1:], expected * len(lengths)).pvalue > 0.001
    assert lengths.mean() == pytest.approx(3.797, abs=0.02)


@pytest.mark.parametrize(("length", "config"), [(16, ALWAYS_RANDOM), (128, MaskingConfig())])
def test_random_packed_sequences_obey_every_rule(length, config):
    rows = random_rows(COUNT, length)
    assert len(checked_spans(rows, mask(rows, config=config), vocabulary())) > 100


@pytest.mark.parametrize(
    ("blocks", "targets"),
    [
        pytest.param([], 0, id="only padding"),
        pytest.param([[]], 0, id="empty block"),
        pytest.param([[1]], 1, id="one word"),
        pytest.param([[126]], 0, id="one huge word"),
        pytest.param([[100] + [1] * 26], 19, id="a huge word does not starve the rest"),
        pytest.param([[1] * 100], 15, id="the budget is exact"),
        pytest.param([[1] * 101], 16, id="and rounds up"),
        pytest.param([[1]] * 42, 7, id="one-word blocks"),
    ],
)
def test_extreme_sequences_spend_exactly_their_budget(blocks, targets):
    rows = repeated(blocks, 128)
    masked = mask(rows)
    checked_spans(rows, masked, vocabulary())
    assert masked.valid.sum(axis=1).max() == targets
    assert masked.valid.sum(axis=1).mean() >= 0.99 * targets


def test_masks_depend_on_the_key_alone():
    rows = repeated([[1] * 126], 128)
    np.testing.assert_array_equal(mask(rows).inputs, mask(rows).inputs)
    assert len(np.unique(mask(rows).positions, axis=0)) == len(rows["tokens"])


def test_random_replacements_follow_the_unigram_distribution():
    counts = np.zeros(VOCAB_SIZE)
    counts[[0, 2, 3, MASK, 10, 20, 599]] = [900, 900, 900, 900, 6, 3, 1]
    masked = mask(repeated([[1] * 14], 16), vocabulary(counts), config=ALWAYS_RANDOM)
    drawn = np.take_along_axis(masked.inputs, masked.positions, axis=1)[masked.valid]
    tokens, seen = np.unique(drawn, return_counts=True)
    assert tokens.tolist() == [10, 20, 599]
    assert stats.chisquare(seen, np.array([0.6, 0.3, 0.1]) * len(drawn)).pvalue > 0.001


@pytest.mark.parametrize(
    "tokenizer_name", [None, pytest.param("google-bert/bert-base-cased", marks=pytest.mark.slow)]
)
def test_masks_on_novels_have_the_papers_statistics(real_data, tokenizer_name):
    novels = sorted(real_data.glob("text/books/train/*"))[::10]
    # A larger vocabulary would have a token for nearly every word of so few novels.
    config = DataConfig(train=tuple(map(str, novels)), tokenizer=tokenizer_name, vocab_size=14000)
    train = open_corpus(Config(data=config), storage.local_cache()).train[0]
    rows, vocab = train.take(np.arange(len(train))), masking_vocabulary(train)
    spans = checked_spans(rows, mask(rows, vocab), vocab)

    targets = sum(len(before) for before, _ in spans)
    tokens = (~np.isin(rows["tokens"], [vocab.pad_id, vocab.cls_id, vocab.sep_id])).sum()
    assert 0.147 <= targets / tokens <= 0.153
    assert targets / len(spans) == pytest.approx(4.3, abs=0.2)
    masked = np.mean([after[0] == vocab.mask_id for _, after in spans])
    unchanged = np.mean([(before == after).all() for before, after in spans])
    assert (masked, unchanged) == pytest.approx((0.8, 0.1), abs=0.01)
    assert np.mean(rows["tokens"] != vocab.pad_id) > 0.97
