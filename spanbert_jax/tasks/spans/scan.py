"""Scores every span up to a maximum length, without holding a vector for each span in memory."""

from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

TokenVectors = Float[Array, "*batch tokens size"]
# Takes the width, the values at the spans' last tokens, and the spans' pooled vectors.
ScoreSpans = Callable[[Array, list[TokenVectors], TokenVectors], Array]
# The running sum. With attention, the running average and the log of the softmax's denominator.
_Pooling = tuple[Array, ...]


def scan_span_widths(
    score: ScoreSpans,
    num_widths: int,
    at_end: Sequence[TokenVectors],
    to_pool: TokenVectors,
    attention_logits: Float[Array, "*batch tokens 1"] | None = None,
) -> Float[Array, "widths ..."]:
    """Score all spans of up to `num_widths` tokens, by growing them one token at a time.

    A span's width is its number of tokens minus one. Each step handles the spans of one width, one
    span for each first token. That keeps the scorer's hidden layer in the processor's cache, and
    the backward pass recomputes it instead of storing it. Spans that run past the last token are
    scored too, on zeros, so the caller must ignore them.

    Args:
      score: Called once for each width as `score(width, ends, pooled)`. Both `ends`, which has one
        array for each of `at_end`, and `pooled` are indexed by the span's first token.
      num_widths: The number of tokens in the longest span.
      at_end: The arrays whose values at a span's last token `score` needs.
      to_pool: The vectors to average over each span.
      attention_logits: If given, the average is weighted by their softmax over the span.

    Returns:
      The results of `score`, stacked along a new first axis.
    """
    num_tokens = to_pool.shape[-2]
    padding = [(0, 0)] * (to_pool.ndim - 2) + [(0, num_widths), (0, 0)]
    padded_ends = [jnp.pad(array, padding) for array in at_end]
    padded_vectors = jnp.pad(to_pool, padding)

    def at_last_token(padded: Array, width: Array) -> Array:
        """Shift an array so that each position holds the value `width` tokens after it."""
        return jax.lax.dynamic_slice_in_dim(padded, width, num_tokens, axis=padded.ndim - 2)

    if attention_logits is None:
        initial: _Pooling = (jnp.zeros_like(to_pool),)
    else:
        initial = to_pool, jnp.full(attention_logits.shape, jnp.finfo(jnp.float32).min)
        padded_logits = jnp.pad(attention_logits, padding)

    @jax.checkpoint
    def grow(state: _Pooling, width: Array) -> tuple[_Pooling, Array]:
        """Extend every span by one token, and return the new pooling state and the scores."""
        added = at_last_token(padded_vectors, width)
        if attention_logits is None:
            state = (state[0] + added,)
            pooled = state[0] / (width + 1)
        else:
            logit = at_last_token(padded_logits, width)
            log_total = jnp.logaddexp(state[1], logit)
            pooled = state[0] + jnp.exp(logit - log_total) * (added - state[0])
            state = pooled, log_total
        return state, score(width, [at_last_token(ends, width) for ends in padded_ends], pooled)

    _, scores = jax.lax.scan(grow, initial, jnp.arange(num_widths))
    return scores
