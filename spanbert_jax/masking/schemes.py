"""The five masking schemes of the paper's ablation (section 6.1), and a way to add more.

A scheme draws more `[start, end)` spans than can be needed. `mask_spans` takes them in order until
its budget is spent, merges them and replaces their tokens.
"""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from spanbert_jax.config.pretraining import MaskingConfig
from spanbert_jax.config.registry import SCHEMES, name_of
from spanbert_jax.config.schema import Config
from spanbert_jax.config.user_code import digest_definition

Draws = Int[Array, " draws"]
Spans = tuple[Draws, Draws]  # Their starts, and their exclusive ends.
Statistics = Mapping[str, Any]  # Arrays by name.
Progress = float | Float[Array, ""]  # 0 at a run's first step, and 1 at its last.
_Definition = TypeVar("_Definition")

# A digest of the code of each scheme that has statistics, or None if its code cannot be digested.
CODE_DIGESTS: dict[str, str | None] = {}


@dataclasses.dataclass(frozen=True, kw_only=True)
class MaskingSequence:
    """One sequence, as a masking scheme sees it.

    Attributes:
      tokens: The token ids.
      is_text: False for [CLS], [SEP] and padding.
      word_starts: The position at which each token's word starts.
      word_ends: The position just after each token's word.
      phrase_lengths: The number of tokens in the phrase that starts at each position, or 0.
      budget: How many tokens are to be masked.
      draws: How many spans to draw. This many random single tokens are enough to spend the budget.
      progress: How far training has come: 0 at the first step, and 1 at the last.
      statistics: The arrays that the scheme's `compute_statistics` returned, if it has one.
    """

    tokens: Int[Array, " length"]
    is_text: Bool[Array, " length"]
    word_starts: Int[Array, " length"]
    word_ends: Int[Array, " length"]
    phrase_lengths: Int[Array, " length"]
    budget: Int[Array, ""]
    draws: int
    progress: Progress = 0.0
    statistics: Statistics = dataclasses.field(default_factory=dict)

    @property
    def fits_budget(self) -> Bool[Array, " length"]:
        """Whether each token is in a word that is no longer than the number of tokens to mask."""
        return self.is_text & (self.word_ends - self.word_starts <= self.budget)

    def draw(self, key: PRNGKeyArray, allowed: Bool[Array, " length"], count: int) -> Draws:
        """Draw `count` positions uniformly, with replacement, from those that are allowed.

        If none is allowed, the result is position 0, which holds [CLS] and so is never masked.
        """
        (positions,) = jnp.nonzero(allowed, size=len(allowed), fill_value=0)
        return positions[jax.random.randint(key, (count,), 0, allowed.sum())]

    def span_ends(self, starts: Draws, word_counts: Draws | Int[Array, ""] | int) -> Draws:
        """Return the exclusive ends of spans that begin at `starts` and have so many words."""
        word_numbers = jnp.cumsum(self.word_starts == jnp.arange(len(self.tokens)))
        return jnp.searchsorted(word_numbers, word_numbers[starts] + word_counts)


Scheme = Callable[[PRNGKeyArray, MaskingSequence, MaskingConfig], Spans]

# The schemes that mask phrases, each with the JSON Lines field that may hold those phrases.
PHRASE_FIELDS = {"named_entity": "entities", "noun_phrase": "noun_phrases"}


def masking_scheme(scheme: _Definition) -> _Definition:
    """Register a masking scheme, so that `masking.scheme` can be set to its name.

    Use this as a decorator. A class's name is written in snake case. The keyword-only arguments of
    the function, or of the class's constructor, become the keys of a config section with that name.

    Args:
      scheme: A function of a random key, a sequence and the `MaskingConfig`. It returns the starts
        and the exclusive ends of `sequence.draws` spans, in the order in which to take them. It may
        also be a class whose instances are called in that way. Such a class can define
        `compute_statistics(corpus)`, whose dict of arrays is cached, and is passed to the scheme as
        `sequence.statistics`.

    Example:
      ```python
      @spanbert_jax.masking_scheme
      def fixed_length(key, sequence, config, *, words: int = 3):
          positions = sequence.draw(key, sequence.fits_budget, sequence.draws)
          starts = sequence.word_starts[positions]
          return starts, sequence.span_ends(starts, words)
      ```
    """
    SCHEMES.add_decorated(scheme)
    if inspect.isclass(scheme) and hasattr(scheme, "compute_statistics"):
        # The file is read now, because it may be edited before the statistics are computed.
        CODE_DIGESTS[name_of(scheme)] = digest_definition(scheme)
    return scheme


def configured_scheme(config: Config) -> Any:
    """Return the `Scheme` that a config names, with the values of its own keys."""
    scheme = SCHEMES.configured(config.masking.scheme, config)
    return scheme() if inspect.isclass(SCHEMES[config.masking.scheme]) else scheme


@masking_scheme
def spans(key: PRNGKeyArray, sequence: MaskingSequence, config: MaskingConfig) -> Spans:
    """Draw spans of whole words to mask, with geometrically distributed lengths as in SpanBERT.

    Returns their starts and exclusive ends.
    """
    start_key, length_key = jax.random.split(key)
    starts = sequence.word_starts[sequence.draw(start_key, sequence.fits_budget, sequence.draws)]
    lengths = draw_span_lengths(length_key, sequence.draws, config)
    ends = starts
    for word in range(config.max_span_words):
        ends = jnp.where(word < lengths, sequence.word_ends.at[ends].get(mode="clip"), ends)
    return starts, jnp.minimum(ends, next_true_index(~sequence.fits_budget)[starts])


@masking_scheme
def subword(key: PRNGKeyArray, sequence: MaskingSequence, config: MaskingConfig) -> Spans:
    """Draw single tokens to mask, as the original BERT does."""
    positions = sequence.draw(key, sequence.is_text, sequence.draws)
    return positions, positions + 1


@masking_scheme
def whole_word(key: PRNGKeyArray, sequence: MaskingSequence, config: MaskingConfig) -> Spans:
    """Draw single words to mask, each with all of its tokens."""
    positions = sequence.draw(key, sequence.fits_budget, sequence.draws)
    return sequence.word_starts[positions], sequence.word_ends[positions]


@masking_scheme
def named_entity(key: PRNGKeyArray, sequence: MaskingSequence, config: MaskingConfig) -> Spans:
    """Draw spans to mask, of which half are named entities and half are random words."""
    return _draw_phrases_or_words(key, sequence, config)


@masking_scheme
def noun_phrase(key: PRNGKeyArray, sequence: MaskingSequence, config: MaskingConfig) -> Spans:
    """Draw spans to mask, of which half are noun phrases and half are random words."""
    return _draw_phrases_or_words(key, sequence, config)


def _draw_phrases_or_words(
    key: PRNGKeyArray, sequence: MaskingSequence, config: MaskingConfig
) -> Spans:
    """Draw spans to mask, each with equal probability a marked phrase or a single random word.

    The phrases are the sequence's named entities or noun phrases. Returns the spans' starts and
    exclusive ends.
    """
    # A sequence's few phrases come up again and again, so twice as many draws are needed.
    sequence = dataclasses.replace(sequence, draws=2 * sequence.draws)
    word_key, phrase_key, coin_key = jax.random.split(key, 3)
    word_starts, word_ends = whole_word(word_key, sequence, config)

    ends = jnp.arange(len(sequence.tokens)) + sequence.phrase_lengths
    is_maskable = (sequence.phrase_lengths > 0) & (ends <= next_true_index(~sequence.fits_budget))
    starts = sequence.draw(phrase_key, is_maskable, sequence.draws)
    is_phrase = jax.random.bernoulli(coin_key, shape=starts.shape) & is_maskable.any()
    return jnp.where(is_phrase, starts, word_starts), jnp.where(is_phrase, ends[starts], word_ends)


def draw_span_lengths(key: PRNGKeyArray, count: int, config: MaskingConfig) -> Int[Array, " count"]:
    """Draw `count` lengths of masked spans, in words, from a truncated geometric distribution."""
    weights = (1 - config.geometric_p) ** np.arange(config.max_span_words)
    thresholds = np.cumsum(weights / weights.sum())[:-1]
    return 1 + (jax.random.uniform(key, (count, 1)) >= thresholds).sum(axis=1)


def next_true_index(condition: Bool[Array, " length"]) -> Int[Array, " length"]:
    """Return, for each position, the first one from there on that is True, or else the length."""
    length = len(condition)
    return jax.lax.cummin(jnp.where(condition, jnp.arange(length), length), reverse=True)
