"""Arranging the devices as a mesh, and deciding how batches and weights are sharded over it."""

import math
from collections.abc import Sequence
from typing import Any, cast

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec

from spanbert_jax.config.schema import MeshConfig
from spanbert_jax.runtime.errors import UserError

# A batch is split over both axes. Weights are copied along the first and split along the second.
_AXES = ("replica", "fsdp")
# Gathering a smaller array would cost more than keeping a full copy on every device.
_MIN_SHARDED_SIZE = 2**14


def build_mesh(config: MeshConfig, devices: Sequence[jax.Device]) -> Mesh:
    """Arrange devices as a mesh with the axes `replica` and `fsdp`, as the config asks."""
    per_slice, fsdp = _count_per_slice_and_fsdp(config, len(devices))
    if devices[0].platform != "tpu":
        return Mesh(np.array(devices).reshape(-1, fsdp), _AXES)

    slices = len({getattr(device, "slice_index", 0) for device in devices})
    if slices != config.slices:
        raise UserError(
            f"This job has {slices} TPU slices, but mesh.slices is {config.slices}. "
            f"Set mesh.slices={slices}."
        )
    shape = (per_slice // fsdp, fsdp)
    if config.slices == 1:
        grid = mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
    else:
        # Only the sum of the gradients crosses the slower network between slices.
        grid = mesh_utils.create_hybrid_device_mesh(
            shape, (config.slices, 1), devices, allow_split_physical_axes=True
        )
    return Mesh(grid, _AXES)


def build_abstract_mesh(config: MeshConfig, device_count: int) -> Mesh:
    """Return a mesh that stands for TPU chips which are not present.

    A step can be traced on it, which gives the shapes of its arrays, but cannot be compiled or run.
    """
    _, fsdp = _count_per_slice_and_fsdp(config, device_count)
    return cast(Mesh, AbstractMesh((device_count // fsdp, fsdp), _AXES))


def local_mesh() -> Mesh:
    """Return a data-parallel mesh of this host's devices."""
    return build_mesh(MeshConfig(), jax.local_devices())


def single_device_mesh() -> Mesh:
    """Return a mesh that holds only this host's first device."""
    return build_mesh(MeshConfig(), jax.local_devices()[:1])


def gather_to_host(arrays: Any, mesh: Mesh) -> Any:
    """Gather a tree of sharded arrays into complete NumPy arrays, on every host."""
    complete = jax.jit(_identity, out_shardings=replicated_sharding(mesh))(arrays)
    return jax.tree.map(lambda array: np.array(array.addressable_data(0)), complete)


def check_batch_divides(batch_size: int, mesh: Mesh) -> None:
    """Raise a `UserError` unless a batch can be divided equally among the mesh's devices."""
    if batch_size % mesh.size:
        rounded_up = math.ceil(batch_size / mesh.size) * mesh.size
        raise UserError(
            f"train.batch_size ({batch_size}) does not divide over {mesh.size} devices. "
            f"Use a multiple of {mesh.size}, such as {rounded_up}."
        )


def batch_sharding(mesh: Mesh) -> NamedSharding:
    """Return the sharding that splits an array's first (batch) axis over all devices."""
    return NamedSharding(mesh, PartitionSpec(_AXES))


def replicated_sharding(mesh: Mesh) -> NamedSharding:
    """Return the sharding that puts a complete copy of an array on every device."""
    return NamedSharding(mesh, PartitionSpec())


def weight_sharding(mesh: Mesh, shape: tuple[int, ...]) -> NamedSharding:
    """Return the sharding for a weight, or an array of optimiser state, with this shape.

    A large matrix is split over the `fsdp` devices along its longest axis that divides evenly.
    Everything else is replicated.
    """
    shards = mesh.shape["fsdp"]
    divisible_axes = [axis for axis, size in enumerate(shape) if size % shards == 0]
    is_large_matrix = len(shape) >= 2 and math.prod(shape) >= _MIN_SHARDED_SIZE
    if shards == 1 or not divisible_axes or not is_large_matrix:
        return replicated_sharding(mesh)
    longest_axis = max(divisible_axes, key=lambda axis: shape[axis])
    return NamedSharding(mesh, PartitionSpec(*[None] * longest_axis, "fsdp"))


def _count_per_slice_and_fsdp(config: MeshConfig, device_count: int) -> tuple[int, int]:
    """Return the number of devices in a slice, and how many share one copy of the weights."""
    if device_count % config.slices:
        raise UserError(
            f"{device_count} devices cannot be divided equally into mesh.slices={config.slices}. "
            "Set mesh.slices to the number of TPU slices, or to 1 on other hardware."
        )
    per_slice = device_count // config.slices
    fsdp = per_slice if config.fsdp == -1 else config.fsdp
    if fsdp == 0 or per_slice % fsdp:
        raise UserError(
            f"mesh.fsdp={config.fsdp} does not divide the {per_slice} devices of a slice. Set it "
            f"to a divisor of {per_slice}: 1 does not shard the weights, and -1 uses all devices."
        )
    return per_slice, fsdp


def _identity(arrays: Any) -> Any:
    """Return the argument. Unlike a lambda, this function is compiled only once for each shape."""
    return arrays
