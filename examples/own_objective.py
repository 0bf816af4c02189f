"""Pre-trains with a third loss: a span's two boundaries must also tell how long it is.

    spanbert train --config=examples/own_objective.py --config.span_length.weight=0.2

The loss is logged as `span_length_loss`, and its head is saved and exported as `span_length.*`.
"""

import jax.numpy as jnp
import optax
from flax import nnx

import spanbert_jax


@spanbert_jax.pretraining_loss
class SpanLength(nnx.Module):
    """Predicts a masked span's length in tokens from the two tokens just outside it."""

    def __init__(self, config, vocab_size, *, rngs, longest: int = 10, weight: float = 0.5):
        self.longest, self.weight = longest, weight
        self.layers = nnx.Sequential(
            nnx.Linear(2 * config.hidden_size, config.hidden_size, rngs=rngs),
            nnx.gelu,
            nnx.Linear(config.hidden_size, longest, rngs=rngs),
        )

    def __call__(self, batch):
        """Return a loss for each masked token, and which of those losses count."""
        starts, ends = batch.spans.span_starts, batch.spans.span_ends
        boundaries = [
            jnp.take_along_axis(batch.vectors, position[..., None], axis=1, mode="clip")
            for position in (starts - 1, ends)
        ]
        logits = self.layers(jnp.concatenate(boundaries, axis=-1))
        lengths = jnp.clip(ends - starts, 1, self.longest)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits, lengths - 1)
        # Each span counts once, at its first token.
        return self.weight * losses, batch.spans.valid & (batch.spans.positions == starts)


def get_config():
    """Return the tiny config, with the new loss added to MLM and SBO."""
    config = spanbert_jax.load_config("tiny")
    config.objective.losses = ["span_length"]
    return config
