"""The usual method: each step packs `train.batch_size` inputs into rows, for some heads."""

import functools
import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from flax import nnx

from spanbert_jax.data.batches import own_rows, serve, shuffled_order
from spanbert_jax.data.sequences import arrange, balanced_order, fill_rows
from spanbert_jax.inference.packed import PACKED_INPUTS
from spanbert_jax.models.dropout import DropoutKeys
from spanbert_jax.models.execution import Execution
from spanbert_jax.tasks.finetuning.heads import Head, HeadedModel
from spanbert_jax.tasks.finetuning.method import Method, TrainingSet
from spanbert_jax.tasks.finetuning.parts import HEADS, Context
from spanbert_jax.tokenizers.template import Input
from spanbert_jax.training.hardware import flops_of_compiling
from spanbert_jax.training.job import Batch, Mean, Measures
from spanbert_jax.training.mesh import row_sharding
from spanbert_jax.training.programs import Program
from spanbert_jax.training.step import Trainer, padded_rows

# The rows that these first steps need decide the shapes of all steps.
_SURVEYED_STEPS, _SURVEYED_INPUTS = 1000, 2**17
_SHARE_OF_USUAL = 0.7
_OUTPUTS_AT_A_TIME = 2**24


class Packed(Method):
    """An input's output is a dict with each head's."""

    def __init__(self, context: Context[Any], *heads: Head) -> None:
        super().__init__(context)
        self.heads = heads

    def training_set(self, inputs: Sequence[Input]) -> TrainingSet:
        digest = hashlib.sha256()
        for each in inputs:
            arrays = each.ids, np.array(each.targets, np.float32), *each.token_targets.values()
            digest.update(b"".join(x.tobytes() for x in arrays))
        return TrainingSet(len(inputs), digest.hexdigest(), functools.partial(_batches, inputs))

    def build_model(self, vocab_size: int, execution: Execution, rngs: nnx.Rngs) -> HeadedModel:
        return HeadedModel(self.architecture, self.heads, vocab_size, execution, rngs)

    def training_outputs(self, model: Any, rows: Batch, dropout_keys: DropoutKeys) -> Any:
        """What each head's losses are computed from."""
        return model(rows, dropout_keys)

    def measure(self, model: Any, batch: Batch, dropout_keys: DropoutKeys) -> Measures:
        outputs, means = self.training_outputs(model, batch, dropout_keys), {}
        for head in self.heads:
            losses, counted = head.losses(outputs[head.name], batch)
            name = f"{head.name}_loss" if len(self.heads) > 1 else "loss"
            means[name] = Mean(losses.sum(axis=1, where=counted), counted.sum(axis=1))
        return Measures((batch["segment_ids"] > 0).sum(axis=1), means)

    def programs(self, vocab_size: int) -> dict[str, Program]:
        size = self.config.data.max_length * sum(head.outputs for head in self.heads)
        options = {
            "per_input": [head.name for head in self.heads if head.per_input],
            "inputs_at_a_time": 1 + _OUTPUTS_AT_A_TIME // size,
        }
        build = functools.partial(self.build_model, vocab_size)
        return {HEADS: Program(build, PACKED_INPUTS, options=options)}


def _batches(inputs: Sequence[Input], trainer: Trainer, updates: range) -> Iterator[Batch]:
    """Devices only add empty rows at the end, so the packing, and with it dropout, is the same."""
    config, sharding = trainer.config, row_sharding(trainer.mesh)
    size, length = config.train.batch_size, config.data.max_length
    order: Callable[[int], Any] = shuffled_order(len(inputs), config.seed).__getitem__
    if config.train.auto:
        order = balanced_order([len(each.ids) for each in inputs], size, config.seed)

    def arranged(number: int) -> tuple[list[Input], list[list[int]]]:
        chosen = [inputs[order(n)] for n in range(number * size, (number + 1) * size)]
        return chosen, arrange(chosen, length)

    surveyed = range(min(config.train.steps, _SURVEYED_STEPS, -(-_SURVEYED_INPUTS // size)))
    counts = [len(arranged(number)[1]) for number in surveyed]
    most, usual = max(counts), int(np.quantile(counts, _SHARE_OF_USUAL, method="higher"))
    # A second shape spares the usual step its empty rows, if that is worth compiling.
    spared = padded_rows(most, config, trainer.mesh) - padded_rows(usual, config, trainer.mesh)
    flops = spared * trainer.objective.flops_per_row() * config.train.steps
    shapes = [usual, most] if flops > flops_of_compiling(trainer.mesh) else [most]

    def read(number: int) -> dict[str, np.ndarray]:
        chosen, arrangement = arranged(number)
        # A later batch that needs more costs one more compilation, at a size with room to spare.
        roomy = max(len(arrangement), most + most // 4)
        needed = next((rows for rows in shapes if rows >= len(arrangement)), roomy)
        rows = padded_rows(needed, config, trainer.mesh)
        batch = fill_rows(chosen, arrangement, rows, length)
        return jax.tree.map(lambda x: x[own_rows(sharding, rows)], batch)

    return serve(read, updates, sharding)
