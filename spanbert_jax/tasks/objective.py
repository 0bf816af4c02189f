"""Presents a task's model and loss to the training loop."""

import dataclasses
from typing import Any

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, PRNGKeyArray

from spanbert_jax.models.architecture import architecture_of
from spanbert_jax.models.dropout import DropoutKeys
from spanbert_jax.models.execution import Execution
from spanbert_jax.tasks.custom import CustomBatches
from spanbert_jax.tasks.model import EncoderWithHeads, accepted_arguments
from spanbert_jax.tasks.task import Task
from spanbert_jax.training.job import Batch, Mean, Measures


@dataclasses.dataclass(frozen=True)
class TaskObjective:
    """The training objective of a fine-tuning task."""

    task: Task[Any]

    def build_model(self, execution: Execution, rngs: nnx.Rngs) -> EncoderWithHeads:
        """Build the encoder with the task's heads."""
        return EncoderWithHeads(self.task, execution, rngs)

    def augment(self, key: PRNGKeyArray, row: dict[str, Array], progress: Any) -> dict[str, Array]:
        """Return a sequence unchanged, since fine-tuning masks nothing."""
        return row

    def measure(self, model: Any, batch: Batch, dropout_keys: DropoutKeys) -> Measures:
        """Return the sum and the count of the task's losses for each sequence of a batch."""
        task = self.task
        if isinstance(task, CustomBatches):
            return task.loss(task.apply_model(model, batch, dropout_keys), batch)

        outputs = model(batch, dropout_keys)
        if len(outputs) == 1:
            (outputs,) = outputs.values()
        token_counts = (batch["segment_ids"] > 0).sum(axis=1)
        return Measures(token_counts, count_losses(task, outputs, batch))

    def flops_per_sequence(self) -> int:
        """Return the operations of the encoder's forward and backward pass on one sequence."""
        config = self.task.context.config
        flops = architecture_of(config.model).flops(config.training_length)
        trained, total = config.train.encoder_layers, config.model.num_layers
        if trained is None or isinstance(self.task, CustomBatches):
            return flops
        return max(flops * trained // total, 1)  # The frozen layers' outputs come from the cache.


def count_losses(task: Task[Any], outputs: Any, batch: Batch) -> dict[str, Mean]:
    """Call a task's `loss`, and return each loss's sum and count for every sequence of a batch."""
    arrays = {name: batch[name] for name in ("tokens", "segment_ids", "is_first")}
    targets = dict(batch["token_targets"])
    if "targets" in batch and batch["targets"].size:
        # These belong to a whole input, and are stored at its first token.
        targets["of_input"] = batch["targets"]
    result = task.loss(outputs, targets, **accepted_arguments(task.loss, arrays))
    if isinstance(result, dict):
        losses = {f"{head}_loss": pair for head, pair in result.items()}
    else:
        losses = {"loss": result}

    may_count = batch["segment_ids"] > 0 if task.unit == "token" else batch["is_first"]
    means = {}
    for name, (values, counts) in losses.items():
        counts = jnp.logical_and(counts, may_count)
        means[name] = Mean(jnp.sum(values, axis=1, where=counts), counts.sum(axis=1))
    return means
