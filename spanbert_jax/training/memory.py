"""Refuses a run that cannot fit in memory, before it hangs the machine, and says what to change."""

from typing import Any

import jax
from jax.sharding import Mesh

from spanbert_jax.config.schema import Config
from spanbert_jax.models.weights import Params
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.training import hardware


def check_model_fits(config: Config, mesh: Mesh, params: Params, optimizer: Any = ()) -> None:
    """Takes the shapes of the weights, or of some of them, and of the optimiser's state."""
    count, length = sum(x.size for x in jax.tree.leaves(params)), config.data.max_length
    with_gradients = jax.tree.leaves((params, params, optimizer))
    needed = sum(x.size * x.dtype.itemsize for x in with_gradients) // mesh.shape["fsdp"]
    remedy = "Lower the model's sizes" + ", or shard it with mesh.fsdp=-1" * (mesh.size > 1)
    check_fits(mesh, needed, f"{count:,} weights", remedy)
    if hardware.choose_attention(config, mesh.local_devices[0].platform)[0] != "splash":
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
