"""Span masking (section 3.1 of the paper) as a pure function with fixed shapes."""

import dataclasses
import math
from fractions import Fraction
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, Integer, PRNGKeyArray, Shaped

from spanbert_jax.config.pretraining import MaskingConfig
from spanbert_jax.config.registry import SCHEMES
from spanbert_jax.masking.schemes import PHRASE_FIELDS, Draws, MaskingRow, next_where

_SPARE_DRAWS = 8
_COUNT_SCALE = 2**30


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class MaskingVocabulary:
    """What masking needs to know of a vocabulary. Build it with `from_counts`."""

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
        """Describes a vocabulary.

        Args:
          counts: How often each piece occurs. Random replacements follow it.
          pad_id: The id of padding.
          cls_id: Of the token that opens a block.
          sep_id: Of the one that closes it.
          mask_id: Of the one that hides a piece.
        """
        weights = np.array(counts, np.float64)
        weights[[pad_id, cls_id, sep_id, mask_id]] = 0
        if not weights.sum() > 0:
            raise ValueError("counts must be positive for at least one ordinary piece.")
        # Integers, because a float32 running sum would give absent pieces a sliver of probability.
        scaled = np.ceil(weights / weights.sum() * _COUNT_SCALE).astype(np.int32)
        return cls(pad_id, cls_id, sep_id, mask_id, np.cumsum(scaled, dtype=np.int32))

    def draw(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Int[Array, "*shape"]:
        """Draws pieces by their frequencies.

        Args:
          key: Decides the draws.
          shape: Of the result.
        """
        cumulative = jnp.asarray(self.cumulative_counts)
        tickets = jax.random.randint(key, shape, 0, cumulative[-1])
        return jnp.searchsorted(cumulative, tickets, side="right")

    def probability_of(self, pieces: Int[Array, "*shape"]) -> Float[Array, "*shape"]:
        """Gives the chance that one draw is each of these.

        Args:
          pieces: Their ids.
        """
        cumulative = jnp.asarray(self.cumulative_counts)
        return jnp.diff(cumulative, prepend=0)[pieces] / cumulative[-1]


class MaskedSpans(NamedTuple):
    """A masked row and its targets, left to right. Slots past the last target are not `valid`."""

    inputs: Int[Array, "*batch length"]
    positions: Int[Array, "*batch targets"]
    labels: Int[Array, "*batch targets"]
    span_starts: Int[Array, "*batch targets"]
    span_ends: Int[Array, "*batch targets"]  # Exclusive, so also the right boundary's position.
    valid: Bool[Array, "*batch targets"]


def mask_spans(
    key: PRNGKeyArray,
    tokens: Int[Array, " length"],
    word_starts: Bool[Array, " length"],
    vocabulary: MaskingVocabulary,
    config: MaskingConfig = MaskingConfig(),
    phrase_lengths: Integer[Array, " length"] | None = None,
) -> MaskedSpans:
    """Masks what the config's scheme draws, in one row of `[CLS] ... [SEP]` blocks and padding.

    Works under `jax.jit` (with `config` static) and `jax.vmap`.

    Args:
      key: Decides the spans and what replaces them.
      tokens: The row's ids.
      word_starts: Whether each piece is the first of its word.
      vocabulary: The special ids, and the frequencies of random replacements.
      config: The scheme and its rates.
      phrase_lengths: For the two phrase schemes, the length of the phrase that starts at each
        piece, or 0.

    Returns:
      The masked row, and for each target its position, its label and the edges of its span.
    """
    if config.scheme in PHRASE_FIELDS and phrase_lengths is None:
        raise ValueError(f"The scheme {config.scheme} needs phrase_lengths.")
    choice_key, replacement_key = jax.random.split(key)
    row = describe_row(tokens, word_starts, vocabulary, config, phrase_lengths)
    chosen = _spend_budget(row, *SCHEMES[config.scheme](choice_key, row, config))

    # Runs of chosen pieces are the spans, which merges those that touch or overlap.
    length = len(tokens)
    starts = jax.lax.cummax(jnp.where(chosen, 0, jnp.arange(length) + 1))
    ends = jnp.minimum(next_where(~chosen), length - 1)
    (positions,) = jnp.nonzero(chosen, size=max_targets(length, config), fill_value=0)
    valid = jnp.arange(len(positions)) < chosen.sum()

    labels = tokens[positions]
    rank_in_span = positions - starts[positions]
    replacements = _replace(replacement_key, labels, rank_in_span, vocabulary, config)
    inputs = tokens.at[jnp.where(valid, positions, length)].set(replacements, mode="drop")
    return MaskedSpans(inputs, positions, labels, starts[positions], ends[positions], valid)


def max_targets(length: int, config: MaskingConfig) -> int:
    return max(1, int(_budget(length - 2, config)))


def _budget(pieces: Any, config: MaskingConfig) -> Any:
    # In integers: in floating point, ceil(0.15 * 100) is 16.
    rate = Fraction(config.rate).limit_denominator(10_000)
    return -(-pieces * rate.numerator // rate.denominator)


def describe_row(
    tokens: Int[Array, " length"],
    word_starts: Bool[Array, " length"],
    vocabulary: MaskingVocabulary,
    config: MaskingConfig,
    phrase_lengths: Integer[Array, " length"] | None = None,
) -> MaskingRow:
    length = len(tokens)
    markers = jnp.array([vocabulary.pad_id, vocabulary.cls_id, vocabulary.sep_id])
    is_text, firsts, ends = find_words(tokens, word_starts, markers)
    # Draws collide, so covering a share of the row takes more than that share of draws.
    expected_draws = -math.log1p(-config.rate) * length
    if phrase_lengths is None:
        phrase_lengths = jnp.zeros_like(tokens)
    return MaskingRow(
        tokens=tokens,
        is_text=is_text,
        word_starts=firsts,
        word_ends=ends,
        phrase_lengths=phrase_lengths.astype(jnp.int32),
        budget=jnp.minimum(_budget(is_text.sum(), config), max_targets(length, config)),
        draws=math.ceil(expected_draws + math.sqrt(expected_draws)) + _SPARE_DRAWS,
    )


def find_words(
    tokens: Int[Array, " length"], word_starts: Bool[Array, " length"], markers: Int[Array, " ids"]
) -> tuple[Bool[Array, " length"], Int[Array, " length"], Int[Array, " length"]]:
    """Whether each token is text, and its word's `[start, end)`. A marker is a word of its own."""
    is_text = (tokens[:, None] != markers).all(axis=1)
    opens = word_starts | ~is_text | ~jnp.roll(is_text, 1)
    starts = jax.lax.cummax(jnp.where(opens, jnp.arange(len(tokens)), 0))
    return is_text, starts, 1 + next_where(jnp.append(opens[1:], True))


def _spend_budget(row: MaskingRow, starts: Draws, ends: Draws) -> Bool[Array, " length"]:
    """Takes the draws in order. The one that overspends stops at the last whole word that fits."""
    index, turns = jnp.arange(len(row.tokens)), len(starts)
    ends = jnp.minimum(ends, next_where(~row.is_text)[starts])

    # A loop, as a CPU would write a [draws, length] array out before reducing it.
    def cover(turn: Array, first_turn: Array) -> Array:
        covers = (starts[turn] <= index) & (index < ends[turn])
        return jnp.where(covers, jnp.minimum(first_turn, turn), first_turn)

    first_turn = jax.lax.fori_loop(0, turns, cover, jnp.full_like(index, turns + 1), unroll=4)
    last_turn = (jnp.cumsum(jnp.bincount(first_turn, length=turns)) <= row.budget).sum()
    taken, contested = first_turn < last_turn, first_turn == last_turn
    cost_by_word_end = jnp.cumsum(contested)[row.word_ends - 1]
    return taken | (contested & (taken.sum() + cost_by_word_end <= row.budget))


def _replace(
    key: PRNGKeyArray,
    labels: Int[Array, " targets"],
    rank_in_span: Int[Array, " targets"],
    vocabulary: MaskingVocabulary,
    config: MaskingConfig,
) -> Int[Array, " targets"]:
    """Each whole span becomes [MASK], becomes random pieces, or stays as it is."""
    fate_key, piece_key = jax.random.split(key)
    first_of_span = jnp.arange(len(labels)) - rank_in_span
    fate = jax.random.uniform(fate_key, labels.shape)[first_of_span]
    replaced = config.mask_probability + config.random_probability
    pieces = jnp.where(fate < replaced, vocabulary.draw(piece_key, labels.shape), labels)
    pieces = jnp.where(fate < config.mask_probability, vocabulary.mask_id, pieces)
    return pieces.astype(labels.dtype)
