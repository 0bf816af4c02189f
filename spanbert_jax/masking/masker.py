"""Span masking (section 3.1 of the paper), as a pure function whose arrays have fixed shapes.

1. The budget is 15% of a sequence's tokens, rounded up.
2. A scheme draws spans, which are taken in order until the budget is spent.
3. Spans that touch or overlap merge, so the two tokens around a span are never masked.
4. Each merged span as a whole becomes [MASK] (80%), becomes random tokens (10%) or stays (10%).
"""

import dataclasses
import math
from fractions import Fraction
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Integer, PRNGKeyArray, Shaped

from spanbert_jax.config.pretraining import MaskingConfig
from spanbert_jax.config.schema import Config
from spanbert_jax.masking.schemes import (
    PHRASE_FIELDS,
    Draws,
    MaskingSequence,
    Progress,
    Scheme,
    Statistics,
    configured_scheme,
    next_true_index,
)
from spanbert_jax.runtime.errors import UserError

_SPARE_DRAWS = 8
_RATE_DENOMINATOR = 10_000  # A rate is treated as a fraction of whole numbers up to this.
_TOTAL_COUNT = 2**30  # Token counts are scaled to about this sum, which fits into an int32.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class MaskingVocabulary:
    """A vocabulary's special token ids and token frequencies. Build one with `from_counts`."""

    pad_id: int = dataclasses.field(metadata={"static": True})
    cls_id: int = dataclasses.field(metadata={"static": True})
    sep_id: int = dataclasses.field(metadata={"static": True})
    mask_id: int = dataclasses.field(metadata={"static": True})
    cumulative_counts: Any

    @classmethod
    def from_counts(
        cls,
        counts: Shaped[np.ndarray, " vocab"],
        *,
        pad_id: int,
        cls_id: int,
        sep_id: int,
        mask_id: int,
    ) -> "MaskingVocabulary":
        """Describe a vocabulary by how often each token occurs, and by its special token ids.

        Args:
          counts: How often each token occurs. Random replacements are drawn in proportion to this,
            but are never one of the four special tokens.
          pad_id: The id of the padding token.
          cls_id: The id of the token that opens a block of text.
          sep_id: The id of the token that closes a block.
          mask_id: The id of the token that hides a masked one.
        """
        weights = np.array(counts, np.float64)
        weights[[pad_id, cls_id, sep_id, mask_id]] = 0
        if not weights.sum() > 0:
            raise ValueError(
                "Random replacements cannot be drawn, because `counts` is zero for every token "
                "that is not a special one. Pass each token's count in your corpus, or all ones."
            )
        # A running sum in float32 would give absent tokens a small probability, so use integers.
        scaled = np.ceil(weights / weights.sum() * _TOTAL_COUNT).astype(np.int32)
        return cls(pad_id, cls_id, sep_id, mask_id, np.cumsum(scaled, dtype=np.int32))

    def draw(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Int[Array, "*shape"]:
        """Draw random token ids in proportion to the tokens' frequencies.

        Args:
          key: The random key.
          shape: The shape of the result.
        """
        cumulative = jnp.asarray(self.cumulative_counts)
        points = jax.random.randint(key, shape, 0, cumulative[-1])
        return jnp.searchsorted(cumulative, points, side="right")

    def probability_of(self, tokens: Int[Array, "*shape"]) -> Float[Array, "*shape"]:
        """Return the probability that each of some tokens is drawn as a random replacement.

        Args:
          tokens: The ids of the tokens.
        """
        cumulative = jnp.asarray(self.cumulative_counts)
        return jnp.diff(cumulative, prepend=0)[tokens] / cumulative[-1]


class MaskedSpans(NamedTuple):
    """A masked sequence and its targets, which are the masked tokens from left to right.

    Attributes:
      inputs: The sequence's token ids after masking.
      positions: The position of each target.
      labels: Its original token id.
      span_starts: The position of the first token of its span.
      span_ends: The position just after the last token of its span, which is the right boundary.
      valid: False for the unused slots after the last target.
    """

    inputs: Int[Array, "*batch length"]
    positions: Int[Array, "*batch targets"]
    labels: Int[Array, "*batch targets"]
    span_starts: Int[Array, "*batch targets"]
    span_ends: Int[Array, "*batch targets"]
    valid: Bool[Array, "*batch targets"]


def mask_spans(
    key: PRNGKeyArray,
    tokens: Int[Array, " length"],
    word_starts: Bool[Array, " length"],
    vocabulary: MaskingVocabulary,
    config: MaskingConfig = MaskingConfig(),
    phrase_lengths: Integer[Array, " length"] | None = None,
    *,
    progress: Progress = 0.0,
    scheme: Scheme | None = None,
    statistics: Statistics | None = None,
) -> MaskedSpans:
    """Mask random spans in one sequence, which consists of `[CLS] ... [SEP]` blocks and padding.

    This works under `jax.jit`, with `config` static, and under `jax.vmap`.

    Args:
      key: Decides the spans and what replaces them.
      tokens: The sequence's token ids.
      word_starts: Whether each token is the first of its word.
      vocabulary: The special token ids, and the frequencies of random replacements.
      config: The masking scheme and its rates.
      phrase_lengths: For the two schemes that mask phrases, the number of tokens in the phrase that
        starts at each position, or 0 where none starts.
      progress: How far training has come, from 0 to 1, for `config.final_rate` and for the scheme.
      scheme: The function that draws the spans. By default it is the one that `config` names, with
        the defaults of any keys of its own.
      statistics: The arrays that the scheme gets as `sequence.statistics`.

    Returns:
      The masked sequence, and each target's position, label and span.
    """
    if config.scheme in PHRASE_FIELDS and phrase_lengths is None:
        raise ValueError(
            f"The masking scheme {config.scheme} needs to know where the phrases are. Pass "
            "`phrase_lengths` to mask_spans, or choose another scheme."
        )
    span_key, replacement_key = jax.random.split(key)
    scheme = scheme or configured_scheme(Config(masking=config))
    sequence = describe_sequence(
        tokens, word_starts, vocabulary, config, phrase_lengths, progress, statistics
    )
    candidates = _checked_spans(config.scheme, scheme(span_key, sequence, config))
    is_masked = _spend_budget(sequence, *candidates)

    # The spans are the runs of masked tokens, which merges those that touch or overlap.
    length = len(tokens)
    starts = jax.lax.cummax(jnp.where(is_masked, 0, jnp.arange(length) + 1))
    ends = jnp.minimum(next_true_index(~is_masked), length - 1)
    (positions,) = jnp.nonzero(is_masked, size=max_targets(length, config), fill_value=0)
    valid = jnp.arange(len(positions)) < is_masked.sum()

    labels = tokens[positions]
    offsets = positions - starts[positions]
    replacements = _draw_replacements(replacement_key, labels, offsets, vocabulary, config)
    inputs = tokens.at[jnp.where(valid, positions, length)].set(replacements, mode="drop")
    return MaskedSpans(inputs, positions, labels, starts[positions], ends[positions], valid)


def max_targets(length: int, config: MaskingConfig) -> int:
    """Return the most tokens that can be masked in a sequence of this length, but at least 1."""
    return max(1, int(_fraction_rounded_up(length - 2, config.highest_rate)))


def _masking_budget(token_count: Any, config: MaskingConfig, progress: Progress) -> Any:
    """Return the number of tokens to mask: `token_count` times the masking rate, rounded up."""
    if config.final_rate is None:
        return _fraction_rounded_up(token_count, config.rate)
    rate = config.rate + progress * (config.final_rate - config.rate)
    numerator = jnp.round(rate * _RATE_DENOMINATOR).astype(jnp.int32)
    return -(-token_count * numerator // _RATE_DENOMINATOR)


def _fraction_rounded_up(count: Any, rate: float) -> Any:
    """Return `count` times `rate`, rounded up."""
    # This is done in integers because, in floating point, ceil(0.15 * 100) is 16.
    fraction = Fraction(rate).limit_denominator(_RATE_DENOMINATOR)
    return -(-count * fraction.numerator // fraction.denominator)


def describe_sequence(
    tokens: Int[Array, " length"],
    word_starts: Bool[Array, " length"],
    vocabulary: MaskingVocabulary,
    config: MaskingConfig,
    phrase_lengths: Integer[Array, " length"] | None = None,
    progress: Progress = 0.0,
    statistics: Statistics | None = None,
) -> MaskingSequence:
    """Return the facts about a sequence that are needed to draw spans to mask in it.

    These are which tokens are text, where each token's word starts and ends, how many tokens to
    mask and how many spans to draw. The arguments are those of `mask_spans`.
    """
    length = len(tokens)
    markers = jnp.array([vocabulary.pad_id, vocabulary.cls_id, vocabulary.sep_id])
    is_text, starts, ends = find_word_bounds(tokens, word_starts, markers)
    # Draws collide, so covering a fraction of the tokens takes more than that fraction of draws.
    expected_draws = -math.log1p(-config.highest_rate) * length
    if phrase_lengths is None:
        phrase_lengths = jnp.zeros_like(tokens)
    budget = _masking_budget(is_text.sum(), config, progress)
    return MaskingSequence(
        tokens=tokens,
        is_text=is_text,
        word_starts=starts,
        word_ends=ends,
        phrase_lengths=phrase_lengths.astype(jnp.int32),
        budget=jnp.minimum(budget, max_targets(length, config)),
        draws=math.ceil(expected_draws + math.sqrt(expected_draws)) + _SPARE_DRAWS,
        progress=jnp.asarray(progress, jnp.float32),
        statistics={name: jnp.asarray(array) for name, array in (statistics or {}).items()},
    )


def find_word_bounds(
    tokens: Int[Array, " length"], word_starts: Bool[Array, " length"], markers: Int[Array, " ids"]
) -> tuple[Bool[Array, " length"], Int[Array, " length"], Int[Array, " length"]]:
    """Return, for each token, whether it is text, and the start and exclusive end of its word.

    Args:
      tokens: The token ids of a sequence.
      word_starts: Whether each token is the first of its word.
      markers: The ids of the tokens that are not text, such as [SEP]. Each is a word by itself.
    """
    is_text = (tokens[:, None] != markers).all(axis=1)
    starts_word = word_starts | ~is_text | ~jnp.roll(is_text, 1)
    starts = jax.lax.cummax(jnp.where(starts_word, jnp.arange(len(tokens)), 0))
    return is_text, starts, 1 + next_true_index(jnp.append(starts_word[1:], True))


def _checked_spans(scheme: str, result: Any) -> tuple[Draws, Draws]:
    """Return a scheme's starts and ends, or raise a `UserError` if it returned anything else."""
    arrays = [jnp.asarray(x) for x in result] if isinstance(result, tuple | list) else []
    are_positions = all(x.ndim == 1 and jnp.issubdtype(x.dtype, jnp.integer) for x in arrays)
    if len(arrays) != 2 or not are_positions or arrays[0].shape != arrays[1].shape:
        found = " and ".join(f"{x.dtype}{list(x.shape)}" for x in arrays) or "no such pair"
        raise UserError(
            f"The masking scheme {scheme} must return the starts and the ends of its spans, as two "
            f"arrays of integers of shape [draws], but it returned {found}."
        )
    return arrays[0], arrays[1]


def _spend_budget(sequence: MaskingSequence, starts: Draws, ends: Draws) -> Bool[Array, " length"]:
    """Return which tokens to mask, by taking candidate spans in order until enough are covered.

    `starts` and the exclusive `ends` give the candidates, and `sequence.budget` is the most tokens
    to mask. The span that would exceed it stops at the last whole word that fits.
    """
    index, draw_count = jnp.arange(len(sequence.tokens)), len(starts)
    ends = jnp.minimum(ends, next_true_index(~sequence.is_text)[starts])

    # Find the first draw that covers each token. Without a loop, a CPU would write out a whole
    # [draws, length] array before reducing it.
    def apply_draw(draw: Array, first_draw: Array) -> Array:
        """Record span number `draw` for each token that it is the first span to cover."""
        is_covered = (starts[draw] <= index) & (index < ends[draw])
        return jnp.where(is_covered, jnp.minimum(first_draw, draw), first_draw)

    never = jnp.full_like(index, draw_count + 1)
    first_draw = jax.lax.fori_loop(0, draw_count, apply_draw, never, unroll=4)
    tokens_so_far = jnp.cumsum(jnp.bincount(first_draw, length=draw_count))
    last_draw = (tokens_so_far <= sequence.budget).sum()

    is_taken = first_draw < last_draw
    is_in_last_draw = first_draw == last_draw
    total_at_word_end = is_taken.sum() + jnp.cumsum(is_in_last_draw)[sequence.word_ends - 1]
    return is_taken | (is_in_last_draw & (total_at_word_end <= sequence.budget))


def _draw_replacements(
    key: PRNGKeyArray,
    labels: Int[Array, " targets"],
    offsets: Int[Array, " targets"],
    vocabulary: MaskingVocabulary,
    config: MaskingConfig,
) -> Int[Array, " targets"]:
    """Return the token that the model sees at each target: [MASK], a random one, or the original.

    The choice is made once for each span. `offsets` are the targets' positions within their spans.
    """
    choice_key, token_key = jax.random.split(key)
    first_of_span = jnp.arange(len(labels)) - offsets
    choice = jax.random.uniform(choice_key, labels.shape)[first_of_span]
    is_replaced = choice < config.mask_probability + config.random_probability
    tokens = jnp.where(is_replaced, vocabulary.draw(token_key, labels.shape), labels)
    tokens = jnp.where(choice < config.mask_probability, vocabulary.mask_id, tokens)
    return tokens.astype(labels.dtype)
