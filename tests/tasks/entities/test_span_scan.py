"""The scan over span widths that the entity head and both coreference models use."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import softmax

from spanbert_jax.tasks.spans.scan import scan_span_widths


@pytest.mark.parametrize("with_attention", [False, True])
def test_each_span_gets_its_width_its_last_token_and_its_average(with_attention):
    rng = np.random.default_rng(0)
    at_end, vectors = rng.normal(size=(2, 7, 3)).astype(np.float32)
    logits = rng.normal(size=(7, 1)).astype(np.float32) if with_attention else None

    def score(width, ends, pooled):
        return jnp.concatenate([ends[0] + width, pooled], axis=1)

    scores = np.asarray(scan_span_widths(score, 4, [at_end], vectors, logits))
    for first, width in itertools.product(range(4), range(4)):
        span = slice(first, first + width + 1)
        weights = softmax(logits[span, 0]) if with_attention else None
        expected = [*(at_end[first + width] + width), *np.average(vectors[span], 0, weights)]
        np.testing.assert_allclose(scores[width, first], expected, atol=1e-5)
