"""Every choice that differs by platform, and what is known of each chip."""

import functools
import re
from typing import NamedTuple

import jax
import jax.numpy as jnp
import psutil
from jax.sharding import Mesh

from spanbert_jax.config.schema import Config
from spanbert_jax.models.architecture import architecture_of
from spanbert_jax.models.attention import Window, attend
from spanbert_jax.models.execution import AttentionPath, Execution, Precision
from spanbert_jax.models.kernels import SPLASH_LENGTH_MULTIPLE
from spanbert_jax.runtime import processor, storage
from spanbert_jax.training.mesh import row_sharding

GIB = 2**30
# A CPU is fastest when a pass is small enough for its activations to stay in the cache.
_CPU_TOKENS_PER_PASS = 1024
_USUAL_ROWS_PER_PASS = 8
_VOCAB_MULTIPLE = 128  # A TPU's lanes, and two of a GPU's tiles.
# Earlier versions compute a gradient for the mask, which is quadratic (jax-ml/jax#39512).
_CUDNN_MASKS_SINCE = (0, 11, 2)
_LEAST_CPU_BFLOAT16_WIDTH = 256  # A narrower model gains less, and is quick anyway.
_AMPERE = 8  # Its compute capability.


class Chip(NamedTuple):
    peak_flops: float  # In bfloat16, dense, as the maker publishes it.
    memory_bytes: int
    cycles_per_second: float = 0  # Of a TPU, whose compiler gives its estimates in cycles.


CHIPS = {
    "TPU v4": Chip(275e12, 32 * GIB, 1.05e9),
    "TPU v5 lite": Chip(197e12, 16 * GIB, 1.5e9),
    "TPU v5": Chip(459e12, 95 * GIB, 1.75e9),
    "TPU v5p": Chip(459e12, 95 * GIB, 1.75e9),
    "TPU v6 lite": Chip(918e12, 32 * GIB, 1.75e9),
    "NVIDIA A100-SXM4-40GB": Chip(312e12, 40 * GIB),
    "NVIDIA A100-SXM4-80GB": Chip(312e12, 80 * GIB),
    "NVIDIA H100 80GB HBM3": Chip(989e12, 80 * GIB),
    "NVIDIA H200": Chip(989e12, 140 * GIB),
}


def chip_of(mesh: Mesh) -> Chip | None:
    return CHIPS.get(mesh.devices.flat[0].device_kind)


def has_native_bfloat16(device: jax.Device) -> bool:
    """NVIDIA's GPUs have it from Ampere on. A T4 or a V100 would emulate it, slowly."""
    if device.platform == "cpu":
        return processor.has_any_feature("avx512_bf16")
    capability = re.fullmatch(r"(\d+)\.\d+", getattr(device, "compute_capability", ""))
    return not (capability and int(capability[1]) < _AMPERE)


def memory_bytes(device: jax.Device) -> int | None:
    """A host's CPU devices all share its memory."""
    if device.platform == "cpu":
        return psutil.virtual_memory().total + psutil.swap_memory().total
    return (device.memory_stats() or {}).get("bytes_limit")


def choose_execution(config: Config, mesh: Mesh) -> Execution:
    platform, train = _platform(mesh), config.train
    dtype = _choose_dtype(config, mesh)
    return Execution(
        dtype="float32" if platform == "cpu" else dtype,
        attention=choose_attention(config, mesh)[0],
        remat=train.remat,
        remat_cheap_parts=platform == "cpu",  # On a TPU it would save memory, but cost time.
        scan_layers=train.scan_layers,
        cpu_products=dtype if platform == "cpu" else None,
        vocab_multiple=1 if platform == "cpu" else _VOCAB_MULTIPLE,
        row_sharding=row_sharding(mesh),
    )


def inference_execution(mesh: Mesh, precision: Precision) -> Execution:
    if _platform(mesh) != "cpu":
        return Execution(dtype=precision, row_sharding=row_sharding(mesh))
    # A scan would copy each layer's weights, which takes as long as a short text does.
    products = None if precision == "float32" else precision
    return Execution(
        attention="xla_by_head",
        scan_layers=False,
        cpu_products=products,
        row_sharding=row_sharding(mesh),
    )


def most_rows_per_pass(config: Config, mesh: Mesh) -> int:
    """On one device."""
    most = config.train.microbatch_size
    if _platform(mesh) != "cpu":
        return most or _USUAL_ROWS_PER_PASS
    in_cache = max(1, _CPU_TOKENS_PER_PASS // config.data.max_length)
    return min(most or in_cache, in_cache)


def flops_of_compiling(mesh: Mesh) -> float:
    """Roughly the arithmetic that the devices could do while a step is compiled."""
    return 2e12 if _platform(mesh) == "cpu" else 2e15 * mesh.size


def choose_attention(config: Config, mesh: Mesh) -> tuple[AttentionPath, str]:
    """Returns the path, and its description for the user."""
    platform, model = _platform(mesh), config.model
    if platform == "cpu":
        return "xla_by_head", "XLA, one head at a time"
    if model.attention_dropout:
        kernel = "splash" if platform == "tpu" else "cuDNN"
        return "xla", f"XLA ({kernel} needs model.attention_dropout=0)"
    if platform == "tpu":
        if config.data.max_length % (multiple := SPLASH_LENGTH_MULTIPLE):
            return "xla", f"XLA (splash needs data.max_length to divide by {multiple})"
        return "splash", "Pallas splash"
    if _choose_dtype(config, mesh) != "bfloat16":
        return "xla", "XLA (cuDNN needs bfloat16)"
    if jax.__version_info__ < _CUDNN_MASKS_SINCE:
        return "xla", "XLA (cuDNN needs jax 0.11.2, and so Python 3.12)"
    head_size, reach = model.hidden_size // model.num_heads, architecture_of(model).local_reach()
    if fault := fault_of("cudnn", config.data.max_length, head_size, reach):
        return "xla", f"XLA (cuDNN {fault})"
    return "cudnn", "cuDNN"


@functools.cache
def fault_of(path: AttentionPath, length: int, head_size: int, reach: int | None) -> str | None:
    """Tries a kernel on packed rows beside XLA. What cuDNN can do depends on the machine."""
    inputs = tuple(jax.random.normal(jax.random.key(0), (3, 2, 2, length, head_size), "bfloat16"))
    segment_ids = jnp.arange(length) // jnp.array([[length], [length // 3 + 1]])

    @functools.partial(jax.jit, static_argnums=0)
    def run(path: AttentionPath, is_global: jax.Array, inputs: tuple[jax.Array, ...]) -> jax.Array:
        def attended(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
            execution = Execution(attention=path)
            window = None if reach is None else Window(reach, is_global)
            return attend(query, key, value, segment_ids, 0.0, None, execution, window)

        output, pull = jax.vjp(attended, *inputs)
        return jnp.stack([output, *pull(inputs[2])]).astype(jnp.float32)

    for is_global in jnp.array([True] if reach is None else [False, True]):
        try:
            fused = jax.block_until_ready(run(path, is_global, inputs))
        except (RuntimeError, ValueError) as error:
            return f"refused: {str(error).splitlines()[0][:200]}"
        plain = run("xla", is_global, inputs)
        if not jnp.abs(fused - plain).sum() < 0.05 * jnp.abs(plain).sum():
            return "gave other results"
    return None


def _choose_dtype(config: Config, mesh: Mesh) -> Precision:
    if config.train.precision != "auto":
        return config.train.precision
    if _platform(mesh) == "cpu" and config.model.hidden_size < _LEAST_CPU_BFLOAT16_WIDTH:
        return "float32"
    return "bfloat16" if has_native_bfloat16(mesh.devices.flat[0]) else "float32"


def _platform(mesh: Mesh) -> str:
    return mesh.devices.flat[0].platform


def keep_compilations(cache: storage.Path) -> None:
    """Unless the user has given JAX a cache already."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache / "compiled"))
