"""The head of question answering, and its loss."""

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from spanbert_jax.models.execution import Execution
from spanbert_jax.models.layers import dense


def answer_head(hidden_size: int, rngs: nnx.Rngs) -> nnx.Module:
    """Build the layer that scores each token as the start and as the end of the answer."""
    return dense(hidden_size, 2, Execution(), rngs)


def answer_losses(
    scores: Float[Array, "batch length 2"],
    answer_edges: Float[Array, "batch length 2"],
    segment_ids: Int[Array, "batch length"],
) -> Float[Array, "batch length"]:
    """Return the mean of the start's and the end's cross-entropy, each taken over one window.

    Args:
      scores: The start and end score of each token.
      answer_edges: At each window's first token, the answer's first and last token, counted from
        there. The result is meaningful only at those first tokens.
      segment_ids: Equal for the tokens of one window.
    """
    is_same_window = (segment_ids[:, :, None] == segment_ids[:, None, :])[:, None]
    window_scores = jnp.where(is_same_window, scores.swapaxes(1, 2)[:, :, None, :], -jnp.inf)
    log_normalisers = jax.nn.logsumexp(window_scores, axis=-1)
    positions = jnp.arange(segment_ids.shape[1])[:, None] + answer_edges.astype(jnp.int32)
    gold_scores = jnp.take_along_axis(scores, positions, axis=1)
    return log_normalisers.mean(axis=1) - gold_scores.mean(axis=-1)
