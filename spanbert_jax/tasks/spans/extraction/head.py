"""The head that scores pairs of mentions for relations and for coreference, and its loss."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import nnx
from jaxtyping import Array, Float, Int

from spanbert_jax.models.abstract import params_of
from spanbert_jax.models.encoder import Hidden
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.layers import dense, embedding
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.spans.extraction.features import NOT_COUNTED, ExtractionState
from spanbert_jax.tasks.spans.extraction.pairs import NUM_CUE_VALUES, pair_logits
from spanbert_jax.training.programs import Program

_UNRELATED_BIAS = -4.0  # Hardly any pair is related, so a new head starts out predicting none.


class MentionPairHead(nnx.Module):
    """Holds the weights of `pair_logits`, and applies it to the gold mentions in training.

    Args:
      hidden_size: The size of the encoder's vectors.
      size: The size of the head's hidden layers.
      num_types: The number of entity types.
      num_relations: The number of relations.
      rngs: The random numbers for the initial weights.
    """

    def __init__(
        self, hidden_size: int, size: int, num_types: int, num_relations: int, rngs: nnx.Rngs
    ) -> None:
        """Create a head that scores pairs of mentions for each relation and for coreference.

        `hidden_size` is the size of the encoder's vectors, and `size` is that of the head's hidden
        layers. `num_types` is the number of entity types.
        """
        self.mentions = dense(5 * hidden_size, size, Execution(), rngs)
        self.types = embedding(num_types, size, rngs)
        # `cues` embeds a pair's distance and spelling features. Stored weights need this name.
        self.cues = embedding(NUM_CUE_VALUES, size, rngs)
        self.hidden = dense(3 * size + hidden_size, size, Execution(), rngs)
        bias = nnx.initializers.constant(_UNRELATED_BIAS)
        self.output = dense(size, 2 * num_relations + 1, Execution(), rngs, bias_init=bias)

    def __call__(self, vectors: Hidden, token_targets: dict[str, Any] | None = None) -> Array:
        """Return relation and coreference logits for the pairs of mentions in `token_targets`.

        Without targets, return the encoder's `vectors` as float32. In prediction the mentions are
        not known yet, so decoding scores their pairs from those vectors later.
        """
        vectors = vectors.astype(jnp.float32)
        if not token_targets:
            return vectors
        batch_size, length, _ = vectors.shape
        # The targets' indices are relative to the token that stores them.
        positions = jnp.arange(length)
        cues = token_targets["cues"]
        logits = jax.vmap(functools.partial(pair_logits, params_of(self)))(
            vectors,
            token_targets["boundaries"] + positions[:, None],
            token_targets["types"],
            (token_targets["pairs"] + positions[:, None, None]).reshape(batch_size, -1, 2),
            cues.reshape(batch_size, -1, cues.shape[-1]),
        )
        return logits.reshape(token_targets["pair_labels"].shape)


def pair_head(context: Context[ExtractionState], rngs: nnx.Rngs) -> MentionPairHead:
    """Build the head that scores pairs of mentions for relations and for coreference."""
    config, state = context.config, context.state
    sizes = config.model.head_input_size, config.extraction.ffnn_size
    return MentionPairHead(*sizes, len(state.labels), len(state.relations), rngs)


def pair_weights_program(context: Context[ExtractionState]) -> Program:
    """Return an exportable function without inputs that outputs the weights of the pair head.

    That head scores pairs of mentions for relations and coreference. Prediction applies it with
    NumPy, and this function is how it gets the weights, from an ONNX export too.
    """

    def build(execution: Execution, rngs: nnx.Rngs) -> nnx.Module:
        """Build the head that scores pairs of mentions, under the name of its weights."""
        return nnx.Dict(pairs=pair_head(context, rngs))

    return Program(build, {}, lambda model, _: params_of(model.pairs), has_batch_axis=False)


def pair_losses(
    logits: Float[Array, "batch length pairs outputs"],
    labels: Int[Array, "batch length pairs outputs"],
) -> Float[Array, "batch length"]:
    """Return the binary cross-entropy of relations and coreference, summed for each token.

    Training averages this over tokens, which puts it on much the same scale as the entity loss.

    The arrays store a few pairs of mentions at each token. Labels of NOT_COUNTED are ignored.
    """
    losses = optax.sigmoid_binary_cross_entropy(logits, labels == 1)
    return losses.sum(axis=(2, 3), where=labels != NOT_COUNTED)
