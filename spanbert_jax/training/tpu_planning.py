"""Compiling the training step for a TPU slice without having one, to see whether it would fit."""

import dataclasses
import importlib.util
import os
import re
from typing import Any, Literal, Self

import jax
from jax.experimental import topologies

from spanbert_jax.runtime.errors import UserError, status_code_of
from spanbert_jax.training.hardware import Chip, chip_of
from spanbert_jax.training.memory import ways_to_save_memory
from spanbert_jax.training.sharded_step import Trainer, count_microbatches
from spanbert_jax.training.tpu_cycles import estimated_cycles

_TOPOLOGY = re.compile(r"(v5e|v6e):\d+x\d+|(v4|v5p):\d+x\d+x\d+")
_TOPOLOGY_REMEDY = (
    "Give --topology a chip and a shape, such as v5e:4x4, v6e:2x4, v4:2x2x2 or v5p:2x2x1."
)
_USED_MEMORY = re.compile(r"(?:Used|required for HLO temporaries) \(?([\d.]+)([KMGT])")
_PLACEHOLDER_TPU_ENVIRONMENT = {
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v5litepod-4",
    "TPU_WORKER_HOSTNAMES": "localhost",
}


@dataclasses.dataclass(frozen=True)
class Plan:
    """The memory and time that a training step needs on a TPU slice, as `plan --json` prints it.

    `method` says whether the figures come from the TPU compiler, or from `tpu_estimates.py`.
    """

    method: Literal["compiled", "estimated"]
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

    @classmethod
    def of_step(
        cls,
        trainer: Trainer,
        chip: Chip,
        *,
        method: Literal["compiled", "estimated"],
        fits: bool,
        peak_bytes: int | None,
        flops: int,
        seconds: float | None,
        utilisation: float | None,
    ) -> Self:
        """Return a plan with these figures, and with the trainer's batch layout and any advice."""
        config, mesh = trainer.config, trainer.mesh
        return cls(
            method=method,
            chips=mesh.size,
            fits=fits,
            peak_bytes_per_chip=peak_bytes,
            memory_bytes_per_chip=chip.memory_bytes,
            flops_per_step=flops,
            rows_per_chip=config.train.batch_size // mesh.size,
            microbatches=count_microbatches(config.train.batch_size, config, mesh),
            attention=trainer.execution.attention,
            advice=[] if fits else ways_to_save_memory(config, mesh),
            estimated_seconds=seconds,
            estimated_utilisation=utilisation,
        )


def has_tpu_compiler() -> bool:
    """Return whether libtpu, which holds the TPU compiler, is installed."""
    return importlib.util.find_spec("libtpu") is not None


def parse_topology(topology: str) -> tuple[str, list[int]]:
    """Split a topology such as "v5e:4x4" into the generation of its chips and its shape."""
    generation, _, sides = topology.partition(":")
    shape = list(map(int, sides.split("x"))) if _TOPOLOGY.fullmatch(topology) else []
    # Each side of a slice has 1 chip, 2 chips or a multiple of 4.
    if not shape or not all(side in (1, 2) or (side and side % 4 == 0) for side in shape):
        raise UserError(f"Unknown topology {topology!r}. {_TOPOLOGY_REMEDY}")
    return generation, shape


def topology_devices(topology: str, slices: int) -> list[jax.Device]:
    """Return compile-only TPU devices for `slices` slices of a topology such as "v5e:4x4"."""
    generation, _ = parse_topology(topology)
    # Without these, libtpu asks the cloud's metadata server, and waits minutes if there is none.
    for name, value in _PLACEHOLDER_TPU_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    # On these chips, the two cores act as one device.
    options = {"chip_config_name": "megacore"} if generation in ("v4", "v5p") else {}
    try:
        description = topologies.get_topology_desc(topology, "tpu", num_slices=slices, **options)
    except (RuntimeError, ValueError) as error:
        raise UserError(f"Unknown topology {topology!r} ({error}). {_TOPOLOGY_REMEDY}") from error
    return list(description.devices)


def compile_step(trainer: Trainer, sequence_shapes: dict[str, jax.ShapeDtypeStruct]) -> Any:
    """Compile the training step without running it, given the array shapes of one sequence."""
    inputs = trainer.input_shapes(sequence_shapes, trainer.config.train.batch_size)
    return trainer.update.lower(trainer.abstract_state, *inputs).compile()


def plan(trainer: Trainer, sequence_shapes: dict[str, jax.ShapeDtypeStruct]) -> Plan:
    """Compile the training step for the trainer's TPU mesh, and report its memory and speed."""
    mesh, batch_size = trainer.mesh, trainer.config.train.batch_size
    chip = chip_of(mesh)
    assert chip, "Every topology that is accepted has a known chip."
    flops = trainer.objective.flops_per_sequence() * batch_size
    peak_bytes: int | None
    seconds = None
    try:
        step = compile_step(trainer, sequence_shapes)
        peak_bytes = step.memory_analysis().peak_memory_in_bytes
        seconds = estimated_cycles(step.as_text()) / chip.cycles_per_second
        fits = peak_bytes is not None and peak_bytes <= chip.memory_bytes
    except jax.errors.JaxRuntimeError as error:
        if status_code_of(error) != "RESOURCE_EXHAUSTED":
            raise
        peak_bytes = _parse_needed_bytes(str(error))
        fits = False
    utilisation = seconds and flops / (seconds * chip.peak_flops * mesh.size)
    return Plan.of_step(
        trainer,
        chip,
        method="compiled",
        fits=fits,
        peak_bytes=peak_bytes,
        flops=flops,
        seconds=seconds,
        utilisation=utilisation,
    )


def _parse_needed_bytes(message: str) -> int | None:
    """Return the memory that the compiler's out-of-memory message says it needed, if it says so."""
    match = _USED_MEMORY.search(message)
    if not match:
        return None
    amount, unit = match.groups()
    return int(float(amount) * 1024 ** ("KMGT".index(unit) + 1))
