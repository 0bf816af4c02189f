"""Pre-trains with a custom masking scheme.

spanbert train --config=examples/own_scheme.py
"""

import jax.numpy as jnp

import spanbert_jax


@spanbert_jax.masking_scheme
def word_ends(key, sequence, config):
    """Draw spans that mask all of a word except its first token."""
    is_inner = sequence.fits_budget & (sequence.word_starts < jnp.arange(len(sequence.tokens)))
    positions = sequence.draw(key, is_inner, sequence.draws)
    return sequence.word_starts[positions] + 1, sequence.word_ends[positions]


def get_config():
    """Return the tiny config, with the new scheme in place of span masking."""
    config = spanbert_jax.load_config("tiny")
    config.masking.scheme = "word_ends"
    return config
