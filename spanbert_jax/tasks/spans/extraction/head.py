"""The entity head and a head over pairs of mentions, on one pass of the encoder."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import optax
from flax import nnx

from spanbert_jax.models.abstract import params_of
from spanbert_jax.models.encoder import Hidden
from spanbert_jax.models.execution import Execution
from spanbert_jax.models.layers import dense, embedding
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.spans.extraction.features import NOT_COUNTED, ExtractionState
from spanbert_jax.tasks.spans.extraction.forward import PAIR_WEIGHTS
from spanbert_jax.tasks.spans.extraction.pairs import CUES, pair_logits
from spanbert_jax.training.programs import Program

_UNRELATED_BIAS = -4.0  # Hardly any pair is related, which a new head should know.


class PairHead(nnx.Module):
    """Holds the weights of `pair_logits`, and passes the vectors on to it."""

    def __init__(self, hidden: int, size: int, types: int, relations: int, rngs: nnx.Rngs) -> None:
        self.mentions = dense(5 * hidden, size, Execution(), rngs)
        self.types, self.cues = embedding(types, size, rngs), embedding(CUES, size, rngs)
        self.hidden = dense(3 * size + hidden, size, Execution(), rngs)
        bias = nnx.initializers.constant(_UNRELATED_BIAS)
        self.output = dense(size, 2 * relations + 1, Execution(), rngs, bias_init=bias)

    def __call__(self, vectors: Hidden, token_targets: dict[str, Any] | None = None) -> Any:
        """In training, gives the logits of the gold mentions' pairs."""
        vectors = vectors.astype(jnp.float32)
        if not (targets := token_targets):
            return vectors
        count, length, _ = vectors.shape
        index = jnp.arange(length)
        logits = jax.vmap(functools.partial(pair_logits, params_of(self)))(
            vectors,
            targets["places"] + index[:, None],
            targets["types"],
            (targets["pairs"] + index[:, None, None]).reshape(count, -1, 2),
            targets["cues"].reshape(count, -1, targets["cues"].shape[-1]),
        )
        return logits.reshape(targets["wanted"].shape)


def pair_head(context: Context[ExtractionState], rngs: nnx.Rngs) -> PairHead:
    hidden, state = context.config.model.hidden_size, context.state
    size = context.config.extraction.ffnn_size
    return PairHead(hidden, size, len(state.labels), len(state.relations), rngs)


def weights_programs(context: Context[ExtractionState]) -> dict[str, Program]:
    def build(execution: Execution, rngs: nnx.Rngs) -> nnx.Module:
        return nnx.Dict(pairs=pair_head(context, rngs))

    return {
        PAIR_WEIGHTS: Program(build, {}, lambda model, _: params_of(model.pairs), has_rows=False)
    }


def pair_losses(logits: jax.Array, wanted: jax.Array) -> jax.Array:
    """They are divided by the number of tokens, much as the entities' are."""
    each = optax.sigmoid_binary_cross_entropy(logits, wanted == 1)
    return each.sum(axis=(2, 3), where=wanted != NOT_COUNTED)
