"""Compiles the real step for a TPU slice that is not there, to see whether it would fit."""

import dataclasses
import os
import re
from typing import Any

import jax
from jax.experimental import topologies

from spanbert_jax.runtime.errors import UserError, status_of
from spanbert_jax.training.cycles import estimated_cycles
from spanbert_jax.training.hardware import chip_of
from spanbert_jax.training.memory import ways_to_save_memory
from spanbert_jax.training.step import Trainer, count_microbatches

_TOPOLOGY = re.compile(r"(v5e|v6e):\d+x\d+|(v4|v5p):\d+x\d+x\d+")
_USED_MEMORY = re.compile(r"(?:Used|required for HLO temporaries) \(?([\d.]+)([KMGT])")


@dataclasses.dataclass(frozen=True)
class Plan:
    chips: int
    fits: bool
    peak_bytes_per_chip: int | None
    memory_bytes_per_chip: int
    flops_per_step: int
    rows_per_chip: int
    microbatches: int
    attention: str
    advice: list[str]
    estimated_seconds: float | None
    estimated_utilisation: float | None


def topology_devices(topology: str, slices: int) -> list[jax.Device]:
    remedy = "Name a chip and a shape, such as v5e:4x4, v6e:2x4, v4:2x2x2 or v5p:2x2x1."
    if not _TOPOLOGY.fullmatch(topology):
        raise UserError(f"Unknown topology {topology!r}. {remedy}")
    try:
        import libtpu  # noqa: F401
    except ImportError:
        raise UserError("`plan` needs the TPU compiler: pip install 'jax[tpu]' (Linux).") from None
    _describe_this_machine_to_libtpu()
    # On these chips the two cores act as one device.
    options = {"chip_config_name": "megacore"} if topology.startswith(("v4", "v5p")) else {}
    try:
        found = topologies.get_topology_desc(topology, "tpu", num_slices=slices, **options)
    except (RuntimeError, ValueError) as error:
        raise UserError(f"Unknown topology {topology!r} ({error}). {remedy}") from error
    return list(found.devices)


def compile_step(trainer: Trainer, row: dict[str, jax.ShapeDtypeStruct]) -> Any:
    """`row` gives the shapes of one row of the dataset."""
    inputs = trainer.input_shapes(row, trainer.config.train.batch_size)
    return trainer.update.lower(trainer.abstract_state, *inputs).compile()


def plan(trainer: Trainer, row: dict[str, jax.ShapeDtypeStruct]) -> Plan:
    chip, batch_size = chip_of(trainer.mesh), trainer.config.train.batch_size
    assert chip, "Every topology that is accepted has a known chip."
    peak: int | None
    flops, seconds = trainer.objective.flops_per_row() * batch_size, None
    try:
        step = compile_step(trainer, row)
        peak = step.memory_analysis().peak_memory_in_bytes
        seconds = estimated_cycles(step.as_text()) / chip.cycles_per_second
        fits = peak is not None and peak <= chip.memory_bytes
    except jax.errors.JaxRuntimeError as error:
        if status_of(error) != "RESOURCE_EXHAUSTED":
            raise
        used = _USED_MEMORY.search(str(error))
        peak = int(float(used[1]) * 1024 ** ("KMGT".index(used[2]) + 1)) if used else None
        fits = False
    return Plan(
        chips=trainer.mesh.size,
        fits=fits,
        peak_bytes_per_chip=peak,
        memory_bytes_per_chip=chip.memory_bytes,
        flops_per_step=flops,
        rows_per_chip=batch_size // trainer.mesh.size,
        microbatches=count_microbatches(batch_size, trainer.config, trainer.mesh),
        attention=trainer.execution.attention,
        advice=[] if fits else ways_to_save_memory(trainer.config, trainer.mesh),
        estimated_seconds=seconds,
        estimated_utilisation=seconds and flops / (seconds * chip.peak_flops * trainer.mesh.size),
    )


def _describe_this_machine_to_libtpu() -> None:
    """Otherwise libtpu asks the cloud's metadata server, and waits for minutes where none is."""
    for name, value in {
        "TPU_SKIP_MDS_QUERY": "1",
        "TPU_ACCELERATOR_TYPE": "v5litepod-4",
        "TPU_WORKER_HOSTNAMES": "localhost",
    }.items():
        os.environ.setdefault(name, value)
