"""A start and an end score for each token."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from spanbert_jax.models.execution import Execution
from spanbert_jax.models.layers import dense
from spanbert_jax.tasks.finetuning.heads import Head, Rows, TokenLosses
from spanbert_jax.tasks.finetuning.packed import Packed
from spanbert_jax.tasks.finetuning.parts import Context


def answer_head(hidden: int) -> Head:
    return Head(
        "qa",
        lambda _, rngs: dense(hidden, 2, Execution(), rngs),
        _losses,
        pooler="QuestionAnswering",
        outputs=2,
    )


def _losses(outputs: Float[Array, "batch length 2"], rows: Rows) -> TokenLosses:
    """The mean of the start's and the end's cross-entropy, each over its own window."""
    segments = rows["segment_ids"]
    same_window = (segments[:, :, None] == segments[:, None, :])[:, None]
    scores = outputs.swapaxes(1, 2)[:, :, None, :]
    normalisers = jax.nn.logsumexp(jnp.where(same_window, scores, -jnp.inf), axis=-1)
    edges = jnp.arange(segments.shape[1])[:, None] + rows["targets"].astype(jnp.int32)
    right = jnp.take_along_axis(outputs, edges, axis=1).mean(axis=-1)
    return normalisers.mean(axis=1) - right, rows["is_first"]


def method(context: Context[Any]) -> Packed:
    return Packed(context, answer_head(context.config.model.hidden_size))
