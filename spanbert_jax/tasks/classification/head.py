"""The head of a text classifier, and its losses."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from spanbert_jax.models.execution import Execution
from spanbert_jax.models.layers import cross_entropy, dense
from spanbert_jax.tasks.classification.labels import ClassifierState


def classifier_head(
    hidden_size: int, labels: list[str] | None, rngs: nnx.Rngs, *, starts_at_zero: bool = False
) -> nnx.Module:
    """Build a linear layer with an output for each label, or a single output for a score.

    It is applied to every token, since any token of a packed sequence may be a [CLS]. That costs at
    most a twelfth of one encoder layer.

    `starts_at_zero` suits a layer that is trained alone, as a logistic regression. A few examples
    would never correct random weights in the directions that those examples do not span.
    """
    options: dict[str, Any] = {"kernel_init": nnx.initializers.zeros} if starts_at_zero else {}
    return dense(hidden_size, len(labels) if labels else 1, Execution(), rngs, **options)


def classification_losses(
    logits: Float[Array, "batch length outputs"],
    targets: Float[Array, "batch length targets"],
    state: ClassifierState,
) -> Float[Array, "batch length"]:
    """Return the loss of each input, which is meaningful at its first token.

    Args:
      logits: The head's outputs.
      targets: The score, the index of the class, or with several or soft labels the probability of
        each label.
      state: Says which of those it is, and has any class weights.
    """
    if state.labels is None:
        return jnp.square(logits - targets)[..., 0]
    weights = jnp.array(state.class_weights or [1.0] * len(state.labels))
    if state.multi_label:
        # A label's weight applies to the texts that have it, and not to those that lack it.
        if_present, if_absent = -jax.nn.log_sigmoid(logits), -jax.nn.log_sigmoid(-logits)
        return (targets * weights * if_present + (1 - targets) * if_absent).mean(-1)
    if targets.shape[-1] > 1:
        return -(targets * weights * jax.nn.log_softmax(logits)).sum(-1)
    classes = targets[..., 0].astype(jnp.int32)
    return weights[classes] * cross_entropy(logits, classes)
