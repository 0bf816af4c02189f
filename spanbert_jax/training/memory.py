"""Refuses a run that cannot fit in memory, before it hangs the machine, and says what to change."""

from typing import Any

import jax
from jax.sharding import Mesh

from spanbert_jax.config import Config
from spanbert_jax.errors import UserError
from spanbert_jax.training import hardware


def check_fits(config: Config, mesh: Mesh, weights: Any) -> None:
    """Counts only what a step must hold, so that it never refuses a run that would fit.

    `weights` has the shapes of the model's weights, or of some of them.
    """
    device, length = mesh.local_devices[0], config.data.max_length
    if (available := hardware.memory_bytes(device)) is None:
        return
    count = sum(x.size for x in jax.tree.leaves(weights))
    has_scores = hardware.choose_attention(config, device.platform)[0] != "splash"
    needs = {
        # The weights, their gradients and the optimiser's state.
        f"{count:,} weights need": 12 * count // mesh.shape["fsdp"],
        f"A row of {length:,} tokens needs": 4 * length**2 * has_scores,
    }
    remedies = [
        "Lower the model's sizes" + ", or shard it with mesh.fsdp=-1" * (mesh.size > 1),
        "Lower data.max_length",
    ]
    if config.task == "pretrain":  # Fine-tuning packs its examples, which may be very short.
        rows = config.train.batch_size
        needs[f"A batch of {rows:,} rows needs"] = 16 * rows * length // mesh.size
        remedies.append("Lower train.batch_size")
    for (what, needed), remedy in zip(needs.items(), remedies, strict=True):
        if needed > available:
            raise UserError(
                f"{what} at least {needed / hardware.GIB:,.0f} GiB of memory on a device, which "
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
