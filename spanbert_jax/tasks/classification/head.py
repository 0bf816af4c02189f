"""A linear layer on the pooled [CLS], for one label, for several or for a score."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from spanbert_jax.models.execution import Execution
from spanbert_jax.models.layers import cross_entropy, dense
from spanbert_jax.tasks.classification.features import ClassifierState
from spanbert_jax.tasks.finetuning.heads import Head, Rows, TokenLosses
from spanbert_jax.tasks.finetuning.packed import Packed
from spanbert_jax.tasks.finetuning.parts import Context


def label_head(
    hidden: int,
    labels: list[str] | None,
    multi_label: bool = False,
    class_weights: list[float] | None = None,
) -> Head:
    """Any token of a packed row may be a [CLS]. Scoring them all costs a twelfth of one layer."""
    count = len(labels or ["score"])

    def losses(logits: Float[Array, "batch length outputs"], rows: Rows) -> TokenLosses:
        targets, weights = rows["targets"], jnp.array(class_weights or [1.0] * count)
        if labels is None:
            return jnp.square(logits - targets)[..., 0], rows["is_first"]
        if multi_label:  # A label's weight is that of the texts that have it, against the others.
            present, absent = -jax.nn.log_sigmoid(logits), -jax.nn.log_sigmoid(-logits)
            return jnp.where(targets > 0, weights * present, absent).mean(-1), rows["is_first"]
        classes = targets[..., 0].astype(jnp.int32)
        return weights[classes] * cross_entropy(logits, classes), rows["is_first"]

    return Head(
        "classifier",
        lambda _, rngs: dense(hidden, count, Execution(), rngs),
        losses,
        pooler="SequenceClassification",
        has_dropout=True,
        per_input=True,
    )


def method(context: Context[ClassifierState]) -> Packed:
    state, hidden = context.state, context.config.model.hidden_size
    return Packed(
        context, label_head(hidden, state.labels, bool(state.multi_label), state.class_weights)
    )
