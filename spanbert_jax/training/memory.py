"""Fits passes to the memory, and refuses a run that cannot fit before it hangs the machine."""

import dataclasses
from typing import Any

import jax
from jax.sharding import Mesh

from spanbert_jax.config.schema import Config
from spanbert_jax.models.weights import Params
from spanbert_jax.runtime import hosts
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.training import hardware
from spanbert_jax.training.job import Batch
from spanbert_jax.training.step import Trainer

_USABLE_SHARE = 0.85
_SCRATCH = 1.3  # What a pass needs, against what it keeps for the backward pass.


def with_largest_passes(trainer: Trainer, row: Batch) -> Trainer:
    """Settles an unset `train.microbatch_size` on an accelerator, given the shapes of a row."""
    config, mesh, device = trainer.config, trainer.mesh, trainer.mesh.devices.flat[0]
    if config.train.microbatch_size or row is None or device.platform == "cpu":
        return trainer
    chip = hardware.chip_of(mesh) if device.platform == "tpu" else None
    memory = chip.memory_bytes if chip else hosts.on_leader(lambda: hardware.memory_bytes(device))
    return with_passes_within(trainer, row, memory) if memory else trainer


def with_passes_within(trainer: Trainer, row: Batch, memory: int) -> Trainer:
    """`memory` is one device's, in bytes."""
    config, mesh = trainer.config, trainer.mesh
    _, params, optimizer = trainer.abstract_state
    # The gradients are there twice, as a pass's and as their sum.
    state = _bytes((params, params, params, optimizer)) // mesh.shape["fsdp"]
    kept = _kept_for_a_row(trainer, row)
    if config.train.remat:  # One layer at a time is computed again, and kept whole.
        kept += _kept_for_a_row(_with(trainer, remat=False), row) / config.model.num_layers
    rows = int((_USABLE_SHARE * memory - state) / (_SCRATCH * kept))
    return _with(trainer, microbatch_size=max(rows, 1))


def check_model_fits(config: Config, mesh: Mesh, params: Params, optimizer: Any = ()) -> None:
    """Takes the shapes of the weights, or of some of them, and of the optimiser's state."""
    count, length = sum(x.size for x in jax.tree.leaves(params)), config.data.max_length
    needed = _bytes((params, params, optimizer)) // mesh.shape["fsdp"]
    remedy = "Lower the model's sizes" + ", or shard it with mesh.fsdp=-1" * (mesh.size > 1)
    check_fits(mesh, needed, f"{count:,} weights", remedy)
    if hardware.choose_attention(config, mesh)[0] != "splash":
        check_fits(mesh, 4 * length**2, f"Rows of {length:,} tokens", "Lower data.max_length")


def check_fits(mesh: Mesh, needed: int, what: str, remedy: str) -> None:
    """`needed` counts only what a device must hold, so that no run that would fit is refused."""
    available = hardware.memory_bytes(mesh.local_devices[0])
    if available and needed > available:
        raise UserError(
            f"{what} need at least {needed / hardware.GIB:,.0f} GiB of memory on a device, which "
            f"has {available / hardware.GIB:,.0f}. {remedy}."
        )


def ways_to_save_memory(config: Config, mesh: Mesh) -> list[str]:
    """Cheapest first. None of them changes the results."""
    rows = min(config.train.batch_size // mesh.size, hardware.most_rows_per_pass(config, mesh))
    ways = {
        f"--config.train.microbatch_size={rows // 2}": rows > 1,
        "--config.train.remat=true": not config.train.remat,
        "--config.mesh.fsdp=-1": mesh.shape["fsdp"] < mesh.size // config.mesh.slices,
    }
    return [way for way, helps in ways.items() if helps] or ["more or larger chips"]


def _kept_for_a_row(trainer: Trainer, row: Batch) -> float:
    one, two = (_bytes(trainer.kept_for_backward(row, n * trainer.mesh.size)) for n in (1, 2))
    return (two - one) / trainer.mesh.size


def _with(trainer: Trainer, **changes: Any) -> Trainer:
    train = dataclasses.replace(trainer.config.train, **changes)
    return Trainer(
        trainer.objective, dataclasses.replace(trainer.config, train=train), trainer.mesh
    )


def _bytes(shapes: Any) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(shapes))
