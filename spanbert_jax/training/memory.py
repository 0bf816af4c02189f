"""Choosing a microbatch size that fits in memory, and refusing runs that cannot fit at all."""

import dataclasses
import math
from typing import Any

import jax
from jax.sharding import Mesh

from spanbert_jax.config.schema import Config
from spanbert_jax.models.weights import Params
from spanbert_jax.runtime import hosts
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.training import hardware
from spanbert_jax.training.job import Batch
from spanbert_jax.training.sharded_step import Trainer, count_microbatches

_USABLE_FRACTION = 0.85
# A microbatch needs this many times the memory of the activations kept for its backward pass.
_PEAK_TO_ACTIVATIONS = 1.3


def with_largest_microbatch(trainer: Trainer, sequence_shapes: Batch) -> Trainer:
    """Return a trainer with the largest microbatch that should fit in the accelerator's memory.

    The trainer is returned unchanged on a CPU, if `train.microbatch_size` is set, or if
    `sequence_shapes` is None.

    Args:
      trainer: The trainer to start from.
      sequence_shapes: The shapes of the arrays of one training sequence.
    """
    device = trainer.mesh.devices.flat[0]
    if trainer.config.train.microbatch_size or sequence_shapes is None or device.platform == "cpu":
        return trainer
    chip = hardware.chip_of(trainer.mesh) if device.platform == "tpu" else None
    memory = chip.memory_bytes if chip else hosts.on_leader(lambda: hardware.memory_bytes(device))
    return with_microbatch_within(trainer, sequence_shapes, memory) if memory else trainer


def with_microbatch_within(trainer: Trainer, sequence_shapes: Batch, memory_bytes: int) -> Trainer:
    """Return a trainer with the largest microbatch that should fit in `memory_bytes` per device."""
    _, params, optimizer = trainer.abstract_state
    # Beside the weights, a device holds one microbatch's gradients and their running sum.
    state = params, params, params, optimizer, trainer.frozen_shapes
    state_bytes = _count_bytes(state) // trainer.mesh.shape["fsdp"]
    activation_bytes = _peak_activation_bytes_per_sequence(trainer, sequence_shapes)
    free_bytes = _USABLE_FRACTION * memory_bytes - state_bytes
    size = int(free_bytes / (_PEAK_TO_ACTIVATIONS * activation_bytes))
    return _replace_train_settings(trainer, microbatch_size=max(size, 1))


def estimate_peak_bytes(trainer: Trainer, sequence_shapes: Batch) -> int:
    """Estimate the most memory that a training step takes on one device, without compiling it.

    This adds up the weights, the optimiser's state, the gradients and the activations of one
    microbatch. It leaves out what the compiler saves by fusing operations, and its scratch space.
    """
    config, mesh = trainer.config, trainer.mesh
    _, params, optimizer = trainer.abstract_state
    microbatches = count_microbatches(config.train.batch_size, config, mesh)
    gradients = [params] * min(microbatches, 2)  # Several microbatches need a running sum.
    state_bytes = sum(
        math.prod(leaf.sharding.shard_shape(leaf.shape)) * leaf.dtype.itemsize
        for leaf in jax.tree.leaves((params, optimizer, gradients, trainer.frozen_shapes))
    )
    sequences = config.train.batch_size // (mesh.size * microbatches)
    activation_bytes = sequences * _peak_activation_bytes_per_sequence(trainer, sequence_shapes)
    return int(state_bytes + activation_bytes)


def check_model_fits(config: Config, mesh: Mesh, params: Params, optimizer: Any = ()) -> None:
    """Raise a `UserError` if the model or its attention scores cannot fit on a device.

    Starting such a run could hang the machine.

    Args:
      config: The run's config.
      mesh: The run's devices.
      params: The shapes of the model's weights, or of those that are known so far.
      optimizer: The shapes of the optimiser's state, if they are known.
    """
    weight_count = sum(leaf.size for leaf in jax.tree.leaves(params))
    needed_bytes = _count_bytes((params, params, optimizer)) // mesh.shape["fsdp"]
    remedy = "Lower the model's sizes, such as model.hidden_size or model.num_layers"
    if mesh.size > 1:
        remedy += ", or shard the weights with mesh.fsdp=-1"
    check_fits(mesh, needed_bytes, f"{weight_count:,} weights", remedy)
    if hardware.choose_attention(config, mesh)[0] != "splash":
        length = config.data.max_length
        check_fits(mesh, 4 * length**2, f"Sequences of {length:,} tokens", "Lower data.max_length")


def check_fits(mesh: Mesh, needed_bytes: int, subject: str, remedy: str) -> None:
    """Raise a `UserError` if a device of the mesh has less memory than `needed_bytes`.

    Args:
      mesh: The run's devices.
      needed_bytes: A lower bound on what one device must hold, so that no feasible run is refused.
      subject: What needs the memory, in the plural, as the start of the message.
      remedy: What the user can do, as the end of the message.
    """
    available = hardware.memory_bytes(mesh.local_devices[0])
    if available and needed_bytes > available:
        raise UserError(
            f"{subject} need at least {needed_bytes / hardware.GIB:,.0f} GiB of memory on one "
            f"device, but it has only {available / hardware.GIB:,.0f} GiB. {remedy}."
        )


def ways_to_save_memory(config: Config, mesh: Mesh) -> list[str]:
    """Suggest flags that lower memory use without changing the results, the cheapest first."""
    per_device = config.train.batch_size // mesh.size
    microbatch_size = min(per_device, hardware.max_microbatch_size(config, mesh))
    suggestions = []
    if microbatch_size > 1:
        suggestions.append(f"--config.train.microbatch_size={microbatch_size // 2}")
    if not config.train.remat:
        suggestions.append("--config.train.remat=true")
    if mesh.shape["fsdp"] < mesh.size // config.mesh.slices:
        suggestions.append("--config.mesh.fsdp=-1")
    return suggestions or ["more or larger chips"]


def _peak_activation_bytes_per_sequence(trainer: Trainer, sequence_shapes: Batch) -> float:
    """Return the memory of one sequence's activations, including any that are recomputed."""
    activation_bytes = _activation_bytes_per_sequence(trainer, sequence_shapes)
    if trainer.config.train.remat:  # The backward pass recomputes and keeps one layer at a time.
        without_remat = _replace_train_settings(trainer, remat=False)
        all_layers = _activation_bytes_per_sequence(without_remat, sequence_shapes)
        activation_bytes += all_layers / trainer.config.model.num_layers
    return activation_bytes


def _activation_bytes_per_sequence(trainer: Trainer, sequence_shapes: Batch) -> float:
    """Return the memory that the forward pass keeps for the backward pass, per sequence."""
    devices = trainer.mesh.size
    with_one = _count_bytes(trainer.activation_shapes(sequence_shapes, devices))
    with_two = _count_bytes(trainer.activation_shapes(sequence_shapes, 2 * devices))
    return (with_two - with_one) / devices


def _replace_train_settings(trainer: Trainer, **changes: Any) -> Trainer:
    """Return a new trainer whose `train` config section has these changes."""
    train = dataclasses.replace(trainer.config.train, **changes)
    config = dataclasses.replace(trainer.config, train=train)
    return Trainer(trainer.objective, config, trainer.mesh)


def _count_bytes(shapes: Any) -> int:
    """Return the total size of a tree of arrays or array shapes."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
