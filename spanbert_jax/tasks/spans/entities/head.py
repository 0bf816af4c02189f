"""The entity head, which classifies every span up to a maximum length, and its loss."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Bool, Float

from spanbert_jax.models.encoder import Hidden
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.layers import dense, embedding
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.spans.entities.candidates import (
    NO_CANDIDATE,
    NO_ENTITY,
    UNKNOWN,
    possible_classes,
)
from spanbert_jax.tasks.spans.entities.features import EntityState, max_span_length
from spanbert_jax.tasks.spans.scan import scan_span_widths

LogProbs = Float[Array, "batch length widths classes"]

_WIDTH_EMBEDDINGS = 64  # Longer spans share the last embedding.
_NO_ENTITY_BIAS = 5.0  # Hardly any span is an entity, so a new head starts out predicting none.


class SpanHead(nnx.Module):
    """Classifies spans from their first and last tokens, the tokens beside them, mean and width.

    The hidden layer is linear in each of these parts. So each token is projected only once, and a
    span costs only a sum of projections.

    Args:
      hidden_size: The size of the encoder's vectors.
      size: The size of the head's hidden layer.
      num_types: The number of entity types.
      num_widths: The number of tokens in the longest span.
      execution: The precision to compute in.
      rngs: The random numbers for the initial weights.
    """

    def __init__(
        self,
        hidden_size: int,
        size: int,
        num_types: int,
        num_widths: int,
        execution: Execution,
        rngs: nnx.Rngs,
    ) -> None:
        """Create a head that classifies each span as one of `num_types` entity types, or as none.

        Spans have up to `num_widths` tokens. `hidden_size` is the size of the encoder's vectors,
        and `size` is that of the head's hidden layer.
        """
        self.num_widths = num_widths
        self.parts = dense(hidden_size, 5 * size, execution, rngs)
        self.widths = embedding(_WIDTH_EMBEDDINGS, size, rngs)
        self.output = dense(
            size,
            1 + num_types,
            execution.for_small_layers(),
            rngs,
            kernel_init=nnx.initializers.lecun_normal(),
            bias_init=lambda _, shape, dtype: jnp.zeros(shape, dtype).at[0].set(_NO_ENTITY_BIAS),
        )

    def __call__(self, vectors: Hidden) -> LogProbs:
        """Return each span's log-probabilities of being no entity and of having each type.

        Spans that run past the end of their text get scores too, which nothing reads.
        """
        parts = jnp.split(self.parts(vectors).astype(jnp.float32), 5, axis=-1)
        before, first, inside, last, after = parts
        opening = jnp.roll(before, 1, axis=1) + first
        closing = last + jnp.roll(after, -1, axis=1)

        def score(width: Array, ends: list[Array], mean: Array) -> Array:
            """Return the class logits of the span of `width + 1` tokens at each start."""
            width_vector = self.widths(jnp.minimum(width, _WIDTH_EMBEDDINGS - 1))
            return self.output(jax.nn.relu(opening + ends[0] + mean + width_vector))

        scores = scan_span_widths(score, self.num_widths, at_end=[closing], to_pool=inside)
        return jax.nn.log_softmax(jnp.moveaxis(scores, 0, 2))


class Tagger(nnx.Linear):
    """The last layer of a published token classifier."""

    def __call__(self, inputs: Array, out_sharding: Any = None) -> Array:
        """Return each token's log-probability of each tag."""
        return jax.nn.log_softmax(super().__call__(inputs))


def entity_heads(
    context: Context[EntityState], execution: Execution, rngs: nnx.Rngs
) -> dict[str, nnx.Module]:
    """Build the head for entity recognition, keyed by the name of its weights.

    It classifies whole spans. A token classifier that was imported from Hugging Face gets a linear
    layer over its tags instead.
    """
    hidden_size = context.config.model.head_input_size
    if tags := context.state.tags:
        return {"tagger": dense(hidden_size, len(tags), Execution(), rngs, Tagger)}
    size, num_types = context.config.entities.ffnn_size, len(context.state.labels)
    num_widths = max_span_length(context)
    return {"entities": SpanHead(hidden_size, size, num_types, num_widths, execution, rngs)}


def entity_losses(
    log_probs: LogProbs, targets: Mapping[str, Array]
) -> tuple[Float[Array, "batch length"], Bool[Array, "batch length"]]:
    """Return the entity classification loss at each token, and a mask of the tokens that count.

    A token's loss is summed over the candidate spans that start at it. A token counts if any such
    span has a label.

    Args:
      log_probs: The span head's outputs.
      targets: The spans' gold `classes`. With partial labels it also has `open_classes`, a mask of
        the entity types that were not annotated. With soft labels it has `certainties`, and the
        rest of each span's probability belongs to "no entity".
    """
    classes = targets["classes"]
    if "open_classes" in targets:
        is_possible = possible_classes(classes, targets["open_classes"][:, :, None].astype(bool))
        losses = -jax.nn.logsumexp(jnp.where(is_possible, log_probs, -jnp.inf), axis=-1)
    else:
        is_gold = classes[..., None] == jnp.arange(log_probs.shape[-1])
        losses = -log_probs.sum(axis=-1, where=is_gold)
    if "certainties" in targets:
        certainties = targets["certainties"].astype(jnp.float32)
        losses = certainties * losses - (1 - certainties) * log_probs[..., NO_ENTITY]
    is_counted = (classes != NO_CANDIDATE) & (classes != UNKNOWN)
    return losses.sum(axis=-1, where=is_counted), is_counted.any(axis=-1)
