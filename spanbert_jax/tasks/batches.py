"""Packs a task's training inputs into batches of sequences, several inputs to a sequence."""

import functools
import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from spanbert_jax.data.batches import local_batch_indices, prefetch_batches, shuffled_order
from spanbert_jax.data.sequences import balanced_order, pack_inputs, packed_arrays
from spanbert_jax.tasks.custom import TrainingSet
from spanbert_jax.tokenizers.template import Input
from spanbert_jax.training.hardware import flops_of_compiling
from spanbert_jax.training.job import Batch
from spanbert_jax.training.mesh import batch_sharding
from spanbert_jax.training.sharded_step import Trainer, round_up_batch_size

# The batch shapes are chosen from the first steps, up to these limits.
_MAX_SURVEYED_STEPS = 1000
_MAX_SURVEYED_INPUTS = 2**17
# The smaller of two batch shapes is large enough for this fraction of the steps.
_FRACTION_IN_SMALL_SHAPE = 0.7


def packed_training_set(inputs: Sequence[Input]) -> TrainingSet:
    """Return the training set in which each step packs `train.batch_size` of the inputs."""
    digest = hashlib.sha256()
    for model_input in inputs:
        targets = np.array(model_input.targets, np.float32)
        for array in (model_input.ids, targets, *model_input.token_targets.values()):
            digest.update(array.tobytes())
    return TrainingSet(len(inputs), digest.hexdigest(), functools.partial(_batches, inputs))


def _batches(inputs: Sequence[Input], trainer: Trainer, steps: range) -> Iterator[Batch]:
    """Yield each training step's batch, with several inputs packed into each sequence.

    More devices only add empty sequences at the end of a batch. So the packing, and with it the
    dropout, is the same on any number of devices.
    """
    config, sharding = trainer.config, batch_sharding(trainer.mesh)
    batch_size, length = config.train.batch_size, config.data.max_length
    input_at: Callable[[int], Any]
    if config.train.balance_lengths:
        lengths = [len(model_input.ids) for model_input in inputs]
        input_at = balanced_order(lengths, batch_size, config.seed)
    else:
        input_at = shuffled_order(len(inputs), config.seed).__getitem__

    def pack(step: int) -> tuple[list[Input], list[list[int]]]:
        """Return a step's inputs, and for each packed sequence the indices of those in it."""
        positions = range(step * batch_size, (step + 1) * batch_size)
        chosen = [inputs[input_at(position)] for position in positions]
        return chosen, pack_inputs(chosen, length)

    surveyed_steps = min(
        config.train.steps, _MAX_SURVEYED_STEPS, math.ceil(_MAX_SURVEYED_INPUTS / batch_size)
    )
    sizes = _choose_batch_sizes([len(pack(step)[1]) for step in range(surveyed_steps)], trainer)

    def read(step: int) -> dict[str, np.ndarray]:
        """Return this host's part of a step's batch, padded to one of the compiled shapes."""
        chosen, arrangement = pack(step)
        # A later batch may need more sequences than any in the survey. That costs one more
        # compilation, so its shape leaves room to spare.
        oversize = max(len(arrangement), sizes[-1] + sizes[-1] // 4)
        size = next((size for size in sizes if size >= len(arrangement)), oversize)
        sequences = round_up_batch_size(size, config, trainer.mesh)
        batch = packed_arrays(chosen, arrangement, sequences, length)
        return jax.tree.map(lambda array: array[local_batch_indices(sharding, sequences)], batch)

    return prefetch_batches(read, steps, sharding)


def _choose_batch_sizes(sequence_counts: list[int], trainer: Trainer) -> list[int]:
    """Return the numbers of sequences per batch to compile the step for, in ascending order.

    One size holds every surveyed batch. A second, smaller size is added if the padding that it
    saves in most steps outweighs the cost of compiling it.
    """
    config, mesh = trainer.config, trainer.mesh
    largest = max(sequence_counts)
    usual = int(np.quantile(sequence_counts, _FRACTION_IN_SMALL_SHAPE, method="higher"))
    saved_sequences = round_up_batch_size(largest, config, mesh) - round_up_batch_size(
        usual, config, mesh
    )
    saved_flops = saved_sequences * trainer.objective.flops_per_sequence() * config.train.steps
    return [usual, largest] if saved_flops > flops_of_compiling(mesh) else [largest]
