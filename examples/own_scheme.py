"""A masking scheme of your own."""

import jax.numpy as jnp

import spanbert_jax


@spanbert_jax.masking_scheme
def word_ends(key, row, config):
    """Keeps the first piece of a word, and masks the rest of it."""
    is_inner = row.fits_budget & (row.word_starts < jnp.arange(len(row.tokens)))
    pieces = row.draw(key, is_inner, row.draws)
    return row.word_starts[pieces] + 1, row.word_ends[pieces]


def get_config():
    config = spanbert_jax.load_config("tiny")
    config.masking.scheme = "word_ends"
    return config
