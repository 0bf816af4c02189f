"""Scores every span up to a length from the vectors at its boundaries."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from spanbert_jax.models.encoder import Hidden
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.layers import dense, embedding
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.spans.entities.features import NO_CANDIDATE, EntityState, widths_of

LogProbs = Float[Array, "batch length widths classes"]

_WIDTH_ROWS = 64  # Longer spans share the last.
_NO_ENTITY_BIAS = 5.0  # Hardly any candidate is an entity, which a new head should know.


class SpanHead(nnx.Module):
    """One hidden layer over a span's two edges, the tokens beside them, its mean and its width.

    That layer is linear in each part, so the parts are projected once for each token, and a span
    costs only a sum.
    """

    def __init__(
        self, hidden: int, size: int, types: int, widths: int, execution: Execution, rngs: nnx.Rngs
    ) -> None:
        self.longest = widths
        self.parts = dense(hidden, 5 * size, execution, rngs)
        self.widths = embedding(_WIDTH_ROWS, size, rngs)
        self.output = dense(
            size,
            1 + types,
            execution.for_small_layers(),
            rngs,
            kernel_init=nnx.initializers.lecun_normal(),
            bias_init=lambda _, shape, dtype: jnp.zeros(shape, dtype).at[0].set(_NO_ENTITY_BIAS),
        )

    def __call__(self, vectors: Hidden) -> LogProbs:
        """Spans that run past their input get scores too, which nothing reads."""
        parts = jnp.split(self.parts(vectors).astype(jnp.float32), 5, axis=-1)
        before, first, inside, last, after = parts
        opening, closing = jnp.roll(before, 1, axis=1) + first, last + jnp.roll(after, -1, axis=1)
        closing, inside = (
            jnp.pad(x, [(0, 0), (0, self.longest), (0, 0)]) for x in (closing, inside)
        )

        # One width at a time keeps the hidden layer in the cache.
        @jax.checkpoint
        def score(total: Array, width: Array) -> tuple[Array, Array]:
            def at_end(x: Array) -> Array:
                return jax.lax.dynamic_slice_in_dim(x, width, vectors.shape[1], axis=1)

            total += at_end(inside)
            hidden = opening + at_end(closing) + total / (width + 1)
            hidden += self.widths(jnp.minimum(width, _WIDTH_ROWS - 1))
            return total, self.output(jax.nn.relu(hidden))

        _, scores = jax.lax.scan(score, jnp.zeros_like(opening), jnp.arange(self.longest))
        return jax.nn.log_softmax(jnp.moveaxis(scores, 0, 2))


class Tagger(nnx.Linear):
    """The last layer of a published token classifier."""

    def __call__(self, inputs: Array, out_sharding: Any = None) -> Array:
        return jax.nn.log_softmax(super().__call__(inputs))


def entity_heads(
    context: Context[EntityState], execution: Execution, rngs: nnx.Rngs
) -> dict[str, nnx.Module]:
    hidden, widths = context.config.model.hidden_size, widths_of(context)
    if tags := context.state.tags:
        return {"tagger": dense(hidden, len(tags), Execution(), rngs, Tagger)}
    size, types = context.config.entities.ffnn_size, len(context.state.labels)
    return {"entities": SpanHead(hidden, size, types, widths, execution, rngs)}


def entity_losses(outputs: LogProbs, classes: Array) -> tuple[Array, Array]:
    """A word's loss is the sum of those of the candidates that it starts."""
    is_wanted = classes[..., None] == jnp.arange(outputs.shape[-1])
    return -outputs.sum(axis=(2, 3), where=is_wanted), (classes != NO_CANDIDATE).any(axis=-1)
