import jax
import jax.numpy as jnp
import numpy as np
import pytest

from spanbert_jax.models.dropout import dropout, fork

KEYS = jax.random.bits(jax.random.key(0), (8, 2))
ONES = jnp.ones((8, 256, 256))
# Five standard errors of a correlation between independent masks of this size.
NOISE = 5 / np.sqrt(ONES.size * 0.8)


def correlation(a, b):
    return abs(np.corrcoef(np.ravel(a), np.ravel(b))[0, 1])


@pytest.mark.parametrize("rate", [0.1, 0.3])
def test_dropout_zeroes_its_rate_of_the_elements_and_rescales_the_rest(rate):
    dropped = np.asarray(dropout(ONES, rate, KEYS))
    assert np.mean(dropped == 0) == pytest.approx(rate, abs=0.003)
    np.testing.assert_allclose(np.unique(dropped), [0, 1 / (1 - rate)], rtol=1e-6)


def test_the_masks_of_positions_sequences_and_sites_are_independent():
    masks = np.asarray(dropout(ONES, 0.1, KEYS))
    assert correlation(masks[1:], masks[:-1]) < NOISE
    for lag in (1, 2, 3, 64, 256, 512, 4096):
        assert correlation(masks, np.roll(masks.reshape(8, -1), lag, axis=1)) < NOISE
    sites = [fork(KEYS, 0), fork(KEYS, 1), fork(fork(KEYS, 0), 1), fork(fork(KEYS, 1), 0), KEYS]
    correlations = np.corrcoef([np.ravel(dropout(ONES, 0.1, keys)) for keys in sites])
    assert np.abs(correlations - np.eye(len(sites))).max() < NOISE


def test_a_mask_depends_only_on_its_sequences_key():
    np.testing.assert_array_equal(dropout(ONES[3:5], 0.1, KEYS[3:5]), dropout(ONES, 0.1, KEYS)[3:5])


def test_the_backward_pass_uses_the_same_mask():
    gradient = jax.grad(lambda x: dropout(x, 0.1, KEYS).sum())(ONES)
    np.testing.assert_array_equal(gradient, dropout(ONES, 0.1, KEYS))
