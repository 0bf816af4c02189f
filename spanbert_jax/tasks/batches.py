"""Packs a task's training inputs into batches of sequences, several inputs to a sequence."""

import functools
import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from spanbert_jax.config.schema import Config
from spanbert_jax.data.batches import local_batch_indices, prefetch_batches, shuffled_order
from spanbert_jax.data.sequences import (
    balanced_order,
    equal_totals_order,
    pack_inputs,
    packed_arrays,
)
from spanbert_jax.document import Documents
from spanbert_jax.inference.runner import Arrays
from spanbert_jax.models.architecture import architecture_of
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.custom import ExtraExamples, TrainingSet
from spanbert_jax.tasks.task import Task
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
# Sequence lengths are tried in these steps, from that of the longest input to this much more. Each
# is tried on this many of the fullest batches, and on as many others.
_LENGTH_STEP = 8
_MAX_EXTRA_LENGTH = 160
_BATCHES_TRIED = 50


def training_inputs(task: Task[Any], documents: Documents) -> list[Any]:
    """Return the inputs, with their targets, of the documents and of any that the task adds."""
    if isinstance(task, ExtraExamples):
        documents = [*documents, *task.extra_examples()]
    return [
        model_input
        for features in task.encode_documents(documents, with_targets=True)
        if features.is_trainable
        for model_input in features.input_list
    ]


def packed_training_set(
    inputs: Sequence[Input], add_vectors: Callable[[Arrays], Arrays] = lambda batch: batch
) -> TrainingSet:
    """Return the training set in which each step packs `train.batch_size` of the inputs.

    `add_vectors` adds the cached outputs of any frozen layers to a batch.
    """
    digest = hashlib.sha256()
    for model_input in inputs:
        targets = np.array(model_input.targets, np.float32)
        for array in (model_input.ids, targets, *model_input.token_targets.values()):
            digest.update(array.tobytes())
    batches = functools.partial(packed_batches, inputs, add_vectors)
    return TrainingSet(len(inputs), digest.hexdigest(), batches)


def packed_batches(
    inputs: Sequence[Input],
    add_vectors: Callable[[Arrays], Arrays],
    trainer: Trainer,
    steps: range,
    shaped_like: Sequence[Input] | None = None,
) -> Iterator[Batch]:
    """Yield each training step's batch, with several inputs packed into each sequence.

    More devices only add empty sequences at the end of a batch. So the packing, and with it the
    dropout, is the same on any number of devices.

    Args:
      inputs: The training inputs.
      add_vectors: Adds the cached outputs of any frozen layers to a batch.
      trainer: Has the config and the devices.
      steps: The steps, counted from 0.
      shaped_like: Other inputs whose batch shapes are to be used, since they are already compiled.
    """
    config, sharding = trainer.config, batch_sharding(trainer.mesh)
    length = config.training_length
    pack = _packer(inputs, config)
    survey = pack if shaped_like is None else _packer(shaped_like, config)
    sizes = _choose_batch_sizes([len(survey(step)[1]) for step in _surveyed_steps(config)], trainer)

    def read(step: int) -> dict[str, np.ndarray]:
        """Return this host's part of a step's batch, padded to one of the compiled shapes."""
        chosen, arrangement = pack(step)
        # A later batch may need more sequences than any in the survey. That costs one more
        # compilation, so its shape leaves room to spare.
        oversize = max(len(arrangement), sizes[-1] + sizes[-1] // 4)
        size = next((size for size in sizes if size >= len(arrangement)), oversize)
        sequences = round_up_batch_size(size, config, trainer.mesh)
        batch = packed_arrays(chosen, arrangement, sequences, length)
        local = local_batch_indices(sharding, sequences)
        return add_vectors(jax.tree.map(lambda array: array[local], batch))

    return prefetch_batches(read, steps, sharding)


def choose_sequence_length(inputs: Sequence[Input], config: Config) -> int:
    """Return the `train.sequence_length` at which a batch takes the least computation.

    A length that lets a batch just fill its sequences saves padding, but the cost of attention
    grows with the length. Both are weighed on the batches of the run's first steps.
    """
    sizes, batch_size = [len(model_input.ids) for model_input in inputs], config.train.batch_size
    input_at = equal_totals_order(sizes, batch_size, config.seed)
    batches = [
        [inputs[input_at(step * batch_size + place)] for place in range(batch_size)]
        for step in _surveyed_steps(config)
    ]
    batches.sort(key=lambda batch: -sum(len(model_input.ids) for model_input in batch))
    tight_batches = [
        *batches[:_BATCHES_TRIED],
        *batches[:: math.ceil(len(batches) / _BATCHES_TRIED)],
    ]

    def flops(length: int) -> float:
        """Return the cost of a step whose shape has room for all the batches that are tried."""
        sequences = max(len(pack_inputs(batch, length)) for batch in tight_batches)
        return sequences * architecture_of(config.model).flops(length)

    longest = min(max(sizes) + _MAX_EXTRA_LENGTH, config.model.max_positions)
    shortest = math.ceil(max(sizes) / _LENGTH_STEP) * _LENGTH_STEP
    return min([*range(shortest, longest, _LENGTH_STEP), longest], key=flops)


def _surveyed_steps(config: Config) -> range:
    """Return the steps, at the start of a run, from whose batches the shapes are chosen."""
    most = math.ceil(_MAX_SURVEYED_INPUTS / config.train.batch_size)
    return range(min(config.train.steps, _MAX_SURVEYED_STEPS, most))


def _packer(
    inputs: Sequence[Input], config: Config
) -> Callable[[int], tuple[list[Input], list[list[int]]]]:
    """Return a function that chooses a step's inputs and packs them into sequences."""
    batch_size, length = config.train.batch_size, config.training_length
    sizes = [len(model_input.ids) for model_input in inputs]
    if not max(sizes) <= length <= config.model.max_positions:
        raise UserError(
            f"train.sequence_length is {length}, but it must hold the longest input, of "
            f"{max(sizes)} tokens, and be at most {config.model.max_positions}. Change or unset it."
        )
    input_at: Callable[[int], Any]
    if config.train.sequence_length:
        input_at = equal_totals_order(sizes, batch_size, config.seed)
    elif config.train.balance_lengths:
        input_at = balanced_order(sizes, batch_size, config.seed)
    else:
        input_at = shuffled_order(len(inputs), config.seed).__getitem__

    def pack(step: int) -> tuple[list[Input], list[list[int]]]:
        """Return a step's inputs, and for each packed sequence the indices of those in it."""
        positions = range(step * batch_size, (step + 1) * batch_size)
        chosen = [inputs[input_at(position)] for position in positions]
        return chosen, pack_inputs(chosen, length)

    return pack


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
