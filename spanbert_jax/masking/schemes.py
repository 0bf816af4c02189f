"""What to mask: the five schemes of the paper's ablation, and a way to add more.

A scheme draws more `[start, end)` spans than can be needed. `mask_spans` takes them in order until
its budget is spent, merges them and replaces them.
"""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from spanbert_jax.config.pretraining import MaskingConfig
from spanbert_jax.config.registry import SCHEMES

Draws = Int[Array, " draws"]
Spans = tuple[Draws, Draws]


@dataclasses.dataclass(frozen=True, kw_only=True)
class MaskingRow:
    """One row, as a scheme sees it."""

    tokens: Int[Array, " length"]
    is_text: Bool[Array, " length"]
    word_starts: Int[Array, " length"]  # Where each piece's word starts,
    word_ends: Int[Array, " length"]  # and ends.
    phrase_lengths: Int[Array, " length"]  # In pieces, of the phrase that starts here, or 0.
    budget: Int[Array, ""]
    draws: int  # As many single pieces, drawn at random, are enough to spend the budget.

    @property
    def fits_budget(self) -> Bool[Array, " length"]:
        """A word that is longer than the whole budget could never be masked."""
        return self.is_text & (self.word_ends - self.word_starts <= self.budget)

    def draw(self, key: PRNGKeyArray, allowed: Bool[Array, " length"], count: int) -> Draws:
        """Positions, uniformly among the allowed ones. With none, position 0, which is no text."""
        (positions,) = jnp.nonzero(allowed, size=len(allowed), fill_value=0)
        return positions[jax.random.randint(key, (count,), 0, allowed.sum())]


Scheme = Callable[[PRNGKeyArray, MaskingRow, MaskingConfig], Spans]

# The schemes that need phrases, and the JSON Lines field that may hold them.
PHRASE_FIELDS = {"named_entity": "entities", "noun_phrase": "noun_phrases"}


def masking_scheme(scheme: Scheme) -> Scheme:
    """A decorator that makes a function's name a value of `masking.scheme`.

    Args:
      scheme: Takes a random key, a row and the `MaskingConfig`. Returns the starts and the ends of
        `row.draws` spans, in the order in which to take them.
    """
    SCHEMES.add_own(scheme, has_keys=False)
    return scheme


@masking_scheme
def spans(key: PRNGKeyArray, row: MaskingRow, config: MaskingConfig) -> Spans:
    """Whole words, as many as a geometric distribution says."""
    start_key, length_key = jax.random.split(key)
    starts = row.word_starts[row.draw(start_key, row.fits_budget, row.draws)]
    words = draw_span_lengths(length_key, row.draws, config)
    ends = starts
    for word in range(config.max_span_words):
        ends = jnp.where(word < words, row.word_ends.at[ends].get(mode="clip"), ends)
    return starts, jnp.minimum(ends, next_where(~row.fits_budget)[starts])


@masking_scheme
def subword(key: PRNGKeyArray, row: MaskingRow, config: MaskingConfig) -> Spans:
    pieces = row.draw(key, row.is_text, row.draws)
    return pieces, pieces + 1


@masking_scheme
def whole_word(key: PRNGKeyArray, row: MaskingRow, config: MaskingConfig) -> Spans:
    pieces = row.draw(key, row.fits_budget, row.draws)
    return row.word_starts[pieces], row.word_ends[pieces]


@masking_scheme
def named_entity(key: PRNGKeyArray, row: MaskingRow, config: MaskingConfig) -> Spans:
    return _phrases_or_words(key, row, config)


@masking_scheme
def noun_phrase(key: PRNGKeyArray, row: MaskingRow, config: MaskingConfig) -> Spans:
    return _phrases_or_words(key, row, config)


def _phrases_or_words(key: PRNGKeyArray, row: MaskingRow, config: MaskingConfig) -> Spans:
    # Twice the draws, since a row's few phrases come up again and again.
    row = dataclasses.replace(row, draws=2 * row.draws)
    word_key, phrase_key, coin_key = jax.random.split(key, 3)
    word_starts, word_ends = whole_word(word_key, row, config)

    ends = jnp.arange(len(row.tokens)) + row.phrase_lengths
    is_whole = (row.phrase_lengths > 0) & (ends <= next_where(~row.fits_budget))
    starts = row.draw(phrase_key, is_whole, row.draws)
    is_phrase = jax.random.bernoulli(coin_key, shape=starts.shape) & is_whole.any()
    return jnp.where(is_phrase, starts, word_starts), jnp.where(is_phrase, ends[starts], word_ends)


def draw_span_lengths(key: PRNGKeyArray, count: int, config: MaskingConfig) -> Int[Array, " count"]:
    """Lengths in words, from a geometric distribution that is truncated and renormalised."""
    weights = (1 - config.geometric_p) ** np.arange(config.max_span_words)
    thresholds = np.cumsum(weights / weights.sum())[:-1]
    return 1 + (jax.random.uniform(key, (count, 1)) >= thresholds).sum(axis=1)


def next_where(condition: Bool[Array, " length"]) -> Int[Array, " length"]:
    """For each position, the first one from there on where the condition holds, or the length."""
    length = len(condition)
    return jax.lax.cummin(jnp.where(condition, jnp.arange(length), length), reverse=True)
