"""Estimating the memory and time of a training step on a TPU slice, without the TPU compiler."""

import math

from jax.sharding import Mesh

from spanbert_jax.config.schema import MeshConfig
from spanbert_jax.training.hardware import CHIPS, Chip
from spanbert_jax.training.job import Batch
from spanbert_jax.training.memory import estimate_peak_bytes
from spanbert_jax.training.mesh import build_abstract_mesh
from spanbert_jax.training.sharded_step import Trainer
from spanbert_jax.training.tpu_planning import Plan, parse_topology

# The fraction of a chip's peak speed that a step is taken to reach. It has not been measured.
ASSUMED_UTILISATION = 0.35

_DEVICE_KINDS = {"v4": "TPU v4", "v5e": "TPU v5 lite", "v5p": "TPU v5p", "v6e": "TPU v6 lite"}


def describe_slices(topology: str, config: MeshConfig) -> tuple[Chip, Mesh]:
    """Return the chip of a topology such as "v5e:4x4", and a mesh of its size without devices."""
    generation, shape = parse_topology(topology)
    mesh = build_abstract_mesh(config, math.prod(shape) * config.slices)
    return CHIPS[_DEVICE_KINDS[generation]], mesh


def estimate(trainer: Trainer, sequence_shapes: Batch, chip: Chip) -> Plan:
    """Estimate a training step's memory from the shapes of its arrays, and its time from its FLOPs.

    Args:
      trainer: A trainer on the mesh from `describe_slices`.
      sequence_shapes: The shapes of the arrays of one training sequence.
      chip: The specifications of each device in the mesh.
    """
    flops = trainer.objective.flops_per_sequence() * trainer.config.train.batch_size
    peak_bytes = estimate_peak_bytes(trainer, sequence_shapes)
    return Plan.of_step(
        trainer,
        chip,
        method="estimated",
        fits=peak_bytes <= chip.memory_bytes,
        peak_bytes=peak_bytes,
        flops=flops,
        seconds=flops / (ASSUMED_UTILISATION * chip.peak_flops * trainer.mesh.size),
        utilisation=ASSUMED_UTILISATION,
    )
