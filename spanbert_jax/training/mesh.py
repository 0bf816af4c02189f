"""Lays the devices out as a mesh, and says which part of an array each one holds."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from spanbert_jax.config.schema import MeshConfig
from spanbert_jax.runtime.errors import UserError

# Rows are split over both axes. Weights are copied along the first and split along the second.
_AXES = ("replica", "fsdp")
# Gathering a smaller array costs more than keeping it whole.
_LEAST_SHARDED_SIZE = 2**14


def build_mesh(config: MeshConfig, devices: Sequence[jax.Device]) -> Mesh:
    if len(devices) % config.slices:
        raise UserError(
            f"{len(devices)} devices do not divide into mesh.slices={config.slices}. "
            "Set it to the number of TPU slices."
        )
    per_slice = len(devices) // config.slices
    fsdp = per_slice if config.fsdp == -1 else config.fsdp
    if fsdp == 0 or per_slice % fsdp:
        raise UserError(
            f"mesh.fsdp={config.fsdp} does not divide the {per_slice} devices of a slice. "
            "Use a divisor, 1 for plain data parallelism, or -1 for all of them."
        )
    if devices[0].platform != "tpu":
        return Mesh(np.array(devices).reshape(-1, fsdp), _AXES)

    found = len({getattr(device, "slice_index", 0) for device in devices})
    if found != config.slices:
        raise UserError(f"This job has {found} TPU slices. Set mesh.slices={found}.")
    shape = (per_slice // fsdp, fsdp)
    if config.slices == 1:
        grid = mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
    else:
        # Only the gradient sum crosses the slower network between slices.
        grid = mesh_utils.create_hybrid_device_mesh(
            shape, (config.slices, 1), devices, allow_split_physical_axes=True
        )
    return Mesh(grid, _AXES)


def local_mesh() -> Mesh:
    return build_mesh(MeshConfig(), jax.local_devices())


def one_device() -> Mesh:
    return build_mesh(MeshConfig(), jax.local_devices()[:1])


def gathered(arrays: Any, mesh: Mesh) -> Any:
    """Whole copies of sharded arrays, in every host's own memory."""
    whole = jax.jit(_unchanged, out_shardings=replicated(mesh))(arrays)
    return jax.tree.map(lambda x: np.array(x.addressable_data(0)), whole)


def check_batch_divides(batch_size: int, mesh: Mesh) -> None:
    if batch_size % mesh.size:
        raise UserError(
            f"train.batch_size ({batch_size}) does not divide over {mesh.size} devices. "
            f"Use a multiple of {mesh.size}, such as {-(-batch_size // mesh.size) * mesh.size}."
        )


def row_sharding(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(_AXES))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def weight_sharding(mesh: Mesh, shape: tuple[int, ...]) -> NamedSharding:
    """Splits a large matrix along its longest axis that divides evenly."""
    parts = mesh.shape["fsdp"]
    axes = [axis for axis, size in enumerate(shape) if size % parts == 0]
    if parts == 1 or not axes or len(shape) < 2 or math.prod(shape) < _LEAST_SHARDED_SIZE:
        return replicated(mesh)
    longest = max(axes, key=lambda axis: shape[axis])
    return NamedSharding(mesh, PartitionSpec(*[None] * longest, "fsdp"))


def _unchanged(arrays: Any) -> Any:
    return arrays
