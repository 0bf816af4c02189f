"""Every choice that differs by platform, and what is known of each chip."""

import re
from typing import NamedTuple

import jax
import psutil
from jax.sharding import Mesh

from spanbert_jax.config.schema import Config
from spanbert_jax.models.attention import SPLASH_LENGTH_MULTIPLE
from spanbert_jax.models.execution import AttentionPath, Execution
from spanbert_jax.runtime import storage
from spanbert_jax.training.mesh import row_sharding

GIB = 2**30
# A CPU is fastest when a pass is small enough for its activations to stay in the cache.
_CPU_TOKENS_PER_PASS = 1024
_AMPERE = 8  # Its compute capability.


class Chip(NamedTuple):
    peak_flops: float  # In bfloat16, dense, as the maker publishes it.
    memory_bytes: int


CHIPS = {
    "TPU v4": Chip(275e12, 32 * GIB),
    "TPU v5 lite": Chip(197e12, 16 * GIB),
    "TPU v5": Chip(459e12, 95 * GIB),
    "TPU v5p": Chip(459e12, 95 * GIB),
    "TPU v6 lite": Chip(918e12, 32 * GIB),
    "NVIDIA A100-SXM4-40GB": Chip(312e12, 40 * GIB),
    "NVIDIA A100-SXM4-80GB": Chip(312e12, 80 * GIB),
    "NVIDIA H100 80GB HBM3": Chip(989e12, 80 * GIB),
}


def chip_of(mesh: Mesh) -> Chip | None:
    return CHIPS.get(mesh.devices.flat[0].device_kind)


def has_native_bfloat16(device: jax.Device) -> bool:
    """NVIDIA's GPUs have it from Ampere on. A T4 or a V100 would emulate it, slowly."""
    capability = re.fullmatch(r"(\d+)\.\d+", getattr(device, "compute_capability", ""))
    return device.platform != "cpu" and not (capability and int(capability[1]) < _AMPERE)


def memory_bytes(device: jax.Device) -> int | None:
    """A host's CPU devices all share its memory."""
    if device.platform == "cpu":
        return psutil.virtual_memory().total + psutil.swap_memory().total
    return (device.memory_stats() or {}).get("bytes_limit")


def choose_execution(config: Config, mesh: Mesh) -> Execution:
    platform, train = _platform(mesh), config.train
    dtype = train.precision
    if dtype == "auto":
        dtype = "bfloat16" if has_native_bfloat16(mesh.devices.flat[0]) else "float32"
    return Execution(
        dtype=dtype,
        attention=choose_attention(config, platform)[0],
        remat=train.remat,
        remat_cheap_parts=platform == "cpu",  # On a TPU it would save memory, but cost time.
        scan_layers=train.scan_layers,
        cpu_gradients=platform == "cpu" and dtype == "float32",
        row_sharding=row_sharding(mesh),
    )


def inference_execution(mesh: Mesh) -> Execution:
    """Float32 everywhere, so that predictions hardly depend on the device."""
    on_cpu = _platform(mesh) == "cpu"
    return Execution(attention="xla_by_head" if on_cpu else "xla", row_sharding=row_sharding(mesh))


def most_rows_per_pass(config: Config, mesh: Mesh) -> int:
    """On one device."""
    most = config.train.microbatch_size
    if _platform(mesh) != "cpu":
        return most
    return min(most, max(1, _CPU_TOKENS_PER_PASS // config.data.max_length))


def choose_attention(config: Config, platform: str) -> tuple[AttentionPath, str]:
    """Returns the path, and its description for the user."""
    if platform == "cpu":
        return "xla_by_head", "XLA, one head at a time"
    if platform != "tpu":
        return "xla", "XLA"
    if config.model.attention_dropout:
        return "xla", "XLA (splash needs model.attention_dropout=0)"
    if config.data.max_length % SPLASH_LENGTH_MULTIPLE:
        return "xla", f"XLA (splash needs data.max_length to divide by {SPLASH_LENGTH_MULTIPLE})"
    return "splash", "Pallas splash"


def _platform(mesh: Mesh) -> str:
    return mesh.devices.flat[0].platform


def keep_compilations(cache: storage.Path) -> None:
    """Unless the user has given JAX a cache already."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache / "compiled"))
