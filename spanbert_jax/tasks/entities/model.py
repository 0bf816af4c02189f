"""Scores every span up to a length from the vectors at its boundaries."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from spanbert_jax.models.architecture import Architecture, EncoderModel
from spanbert_jax.models.dropout import DropoutKeys, dropout, fork
from spanbert_jax.models.encoder import Hidden
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.layers import dense, embedding

LogChances = Float[Array, "batch length widths classes"]

_WIDTH_ROWS = 64  # Longer spans share the last.
_NO_ENTITY_BIAS = 5.0  # Hardly any candidate is an entity, which a new head should know.


class SpanHead(nnx.Module):
    """One hidden layer over a span's two edges, the tokens beside them, its mean and its width.

    That layer is linear in each part, so the parts are projected once for each token, and a span
    costs only a sum.
    """

    def __init__(
        self, hidden: int, size: int, types: int, execution: Execution, rngs: nnx.Rngs
    ) -> None:
        self.parts = dense(hidden, 5 * size, execution, rngs)
        self.widths = embedding(_WIDTH_ROWS, size, rngs)
        self.output = dense(
            size,
            1 + types,
            Execution(cpu_gradients=execution.cpu_gradients),
            rngs,
            kernel_init=nnx.initializers.lecun_normal(),
            bias_init=lambda _, shape, dtype: jnp.zeros(shape, dtype).at[0].set(_NO_ENTITY_BIAS),
        )

    def __call__(self, vectors: Hidden, widths: int) -> LogChances:
        """Spans that run past their input get scores too, which nothing reads."""
        parts = jnp.split(self.parts(vectors).astype(jnp.float32), 5, axis=-1)
        before, first, inside, last, after = parts
        opening, closing = jnp.roll(before, 1, axis=1) + first, last + jnp.roll(after, -1, axis=1)
        closing, inside = (jnp.pad(x, [(0, 0), (0, widths), (0, 0)]) for x in (closing, inside))

        # One width at a time keeps the hidden layer in the cache.
        @jax.checkpoint
        def score(total: Array, width: Array) -> tuple[Array, Array]:
            def at_end(x: Array) -> Array:
                return jax.lax.dynamic_slice_in_dim(x, width, vectors.shape[1], axis=1)

            total += at_end(inside)
            hidden = opening + at_end(closing) + total / (width + 1)
            hidden += self.widths(jnp.minimum(width, _WIDTH_ROWS - 1))
            return total, self.output(jax.nn.relu(hidden))

        _, scores = jax.lax.scan(score, jnp.zeros_like(opening), jnp.arange(widths))
        return jax.nn.log_softmax(jnp.moveaxis(scores, 0, 2))


class SpanClassifier(EncoderModel):
    def __init__(
        self,
        architecture: Architecture,
        vocab_size: int,
        head: tuple[int, int, int],
        execution: Execution,
        rngs: nnx.Rngs,
    ) -> None:
        """`head` has the size of its hidden layer, and the numbers of types and of widths."""
        super().__init__(architecture, vocab_size, execution, rngs)
        size, types, self._widths = head
        self.entities = SpanHead(architecture.config.hidden_size, size, types, execution, rngs)

    def __call__(self, rows: dict[str, Any], dropout_keys: DropoutKeys = None) -> LogChances:
        vectors = super().__call__(rows, fork(dropout_keys, 0))
        dropped = dropout(vectors, self.encoder.config.dropout, fork(dropout_keys, 1))
        return self.entities(dropped, self._widths)
