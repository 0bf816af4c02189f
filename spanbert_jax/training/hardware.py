"""The choices that differ between CPUs, GPUs and TPUs, and the specifications of known chips."""

import functools
import os
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import psutil
from jax.sharding import AbstractMesh, Mesh

from spanbert_jax.config.schema import Config
from spanbert_jax.models.architecture import architecture_of
from spanbert_jax.models.attention import Window, attend
from spanbert_jax.models.compilation import safe_jit
from spanbert_jax.models.execution import AttentionPath, Execution, Precision
from spanbert_jax.models.kernels import SPLASH_LENGTH_MULTIPLE
from spanbert_jax.runtime import processor, storage
from spanbert_jax.training.mesh import batch_sharding, single_device_mesh

GIB = 2**30
# A CPU is fastest when a microbatch is small enough for its activations to stay in the cache.
_CPU_TOKENS_PER_MICROBATCH = 1024
_DEFAULT_MICROBATCH_SIZE = 8
_VOCAB_MULTIPLE = 128  # This is the number of a TPU's lanes, and the width of two GPU tiles.
# Earlier versions compute a gradient for the mask, which is quadratic (jax-ml/jax#39512).
_MIN_JAX_FOR_CUDNN = (0, 11, 2)
_MIN_WIDTH_FOR_CPU_BFLOAT16 = 256  # A narrower model gains less, and is fast anyway.
_AMPERE_COMPUTE_CAPABILITY = 8
_DETERMINISTIC_OPS = "xla_gpu_deterministic_ops"
_MAX_STORED_LENGTH = 512  # Longer sequences have too many attention weights to keep them all.
# On a GPU, unrolling the layers pays off in a run that costs this many times as much as compiling.
_COMPILATIONS_TO_UNROLL = 5


class Chip(NamedTuple):
    """The published specifications of an accelerator.

    Attributes:
      peak_flops: Dense bfloat16 operations per second.
      memory_bytes: The size of the chip's memory.
      cycles_per_second: A TPU's clock rate, for converting its compiler's estimates to seconds.
    """

    peak_flops: float
    memory_bytes: int
    cycles_per_second: float = 0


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
    """Return the specifications of the mesh's devices, or None if they are not a known chip."""
    return CHIPS.get(mesh.devices.flat[0].device_kind)


def has_native_bfloat16(device: jax.Device) -> bool:
    """Return whether the device computes in bfloat16 in hardware.

    NVIDIA's GPUs do from Ampere on. A T4 or a V100 would emulate it slowly.
    """
    if device.platform == "cpu":
        return processor.has_any_feature("avx512_bf16")
    capability = re.fullmatch(r"(\d+)\.\d+", getattr(device, "compute_capability", ""))
    return not (capability and int(capability[1]) < _AMPERE_COMPUTE_CAPABILITY)


def memory_bytes(device: jax.Device) -> int | None:
    """Return the memory that a device can use, if known. CPU devices share all of the host's."""
    if device.platform == "cpu":
        return psutil.virtual_memory().total + psutil.swap_memory().total
    return (device.memory_stats() or {}).get("bytes_limit")


def compiler_options(mesh: Mesh) -> dict[str, Any]:
    """Return the XLA options with which a model's programs are compiled for the mesh's devices.

    On a GPU, XLA by default adds numbers in an order that varies between executions, and chooses
    kernels by timing them. Both are switched off, because a resumed run must reach the same weights
    as an uninterrupted one. An option that the user has set in `XLA_FLAGS` is left to the user.
    """
    options: dict[str, Any] = {}
    if _platform(mesh) == "gpu":
        options[_DETERMINISTIC_OPS] = True
    user_flags = os.environ.get("XLA_FLAGS", "")
    return {name: value for name, value in options.items() if f"--{name}" not in user_flags}


def jit_for(mesh: Mesh, function: Callable[..., Any], **jit_options: Any) -> Any:
    """Apply `jax.jit` to a function, so that it is correct and repeatable on the mesh's devices.

    On a GPU it is compiled with deterministic operations. On a CPU, `safe_jit` works around a fault
    of the compiler. Both hold for this function only, so other JAX code in the process is
    unaffected. The function must take only positional arrays, and must not be called inside another
    traced function.
    """
    if options := compiler_options(mesh):
        return jax.jit(function, compiler_options=options, **jit_options)
    return safe_jit(function, **jit_options)


def enable_compilation_cache(cache: storage.Path) -> None:
    """Make JAX store compiled programs under `cache`, unless the user has given it a cache."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache / "compiled"))


def choose_execution(config: Config, mesh: Mesh) -> Execution:
    """Choose the precision, attention kernel and other options for training on these devices."""
    is_cpu, is_gpu = _platform(mesh) == "cpu", _platform(mesh) == "gpu"
    precision = _choose_precision(config, mesh)
    return Execution(
        dtype="float32" if is_cpu else precision,
        attention=choose_attention(config, mesh)[0],
        remat=config.train.remat,
        remat_cheap_parts=is_cpu,  # On a TPU this would save memory, but cost time.
        scan_layers=_scans_layers(config, mesh),
        cpu_products=precision if is_cpu else None,
        gpu_gradients=is_gpu,
        is_deterministic=is_gpu and _wants_determinism(),
        vocab_multiple=1 if is_cpu else _VOCAB_MULTIPLE,
        batch_sharding=batch_sharding(mesh),
    )


def inference_execution(mesh: Mesh, precision: Precision) -> Execution:
    """Choose the attention kernel and other options for predicting on these devices."""
    if _platform(mesh) != "cpu":
        return Execution(dtype=precision, batch_sharding=batch_sharding(mesh))
    return Execution(
        attention="xla_by_head",
        # A scan would copy each layer's weights, which takes as long as encoding a short text.
        scan_layers=False,
        cpu_products=None if precision == "float32" else precision,
        batch_sharding=batch_sharding(mesh),
    )


def max_microbatch_size(config: Config, mesh: Mesh) -> int:
    """Return the largest number of sequences that one device should process at a time."""
    configured = config.train.microbatch_size
    if _platform(mesh) != "cpu":
        return configured or _DEFAULT_MICROBATCH_SIZE
    fits_in_cache = max(1, _CPU_TOKENS_PER_MICROBATCH // config.training_length)
    return min(configured or fits_in_cache, fits_in_cache)


def takes_any_length() -> bool:
    """Return whether the devices are as efficient at any sequence length as at multiples of 128."""
    return jax.default_backend() == "cpu"


def flops_of_compiling(mesh: Mesh) -> float:
    """Estimate the cost of compiling a training step, as the FLOPs that would take equally long."""
    return 2e12 if _platform(mesh) == "cpu" else 2e15 * mesh.size


def choose_attention(config: Config, mesh: Mesh) -> tuple[AttentionPath, str]:
    """Choose the fastest attention kernel that can train this model on these devices.

    Returns:
      The kernel's name, and a description for the user that says why no faster one was chosen.
    """
    platform, model = _platform(mesh), config.model
    if platform == "cpu":
        return "xla_by_head", "XLA, one head at a time"
    in_bfloat16 = _choose_precision(config, mesh) == "bfloat16"
    stores_weights = (
        platform == "gpu" and in_bfloat16 and config.training_length <= _MAX_STORED_LENGTH
    )
    plain: AttentionPath = "xla_stored" if stores_weights else "xla"
    if model.attention_dropout:
        kernel = "splash" if platform == "tpu" else "cuDNN"
        return plain, f"XLA ({kernel} needs model.attention_dropout=0)"
    if platform == "tpu":
        if config.training_length % SPLASH_LENGTH_MULTIPLE:
            requirement = f"data.max_length to be a multiple of {SPLASH_LENGTH_MULTIPLE}"
            return "xla", f"XLA (splash needs {requirement})"
        return "splash", "Pallas splash"
    if not in_bfloat16:
        return "xla", "XLA (cuDNN needs bfloat16)"
    if jax.__version_info__ < _MIN_JAX_FOR_CUDNN:
        return plain, "XLA (cuDNN needs jax 0.11.2, and so Python 3.12)"
    head_size, reach = model.hidden_size // model.num_heads, architecture_of(model).local_reach()
    if fault := find_kernel_fault("cudnn", config.training_length, head_size, reach):
        return plain, f"XLA (cuDNN {fault})"
    return "cudnn", "cuDNN"


@functools.cache
def find_kernel_fault(
    kernel: AttentionPath, length: int, head_size: int, reach: int | None
) -> str | None:
    """Check an attention kernel's outputs and gradients against XLA's, on packed random inputs.

    What cuDNN supports depends on the machine and on the compiler's options, so it must be tried.

    Args:
      kernel: The kernel to check.
      length: The number of tokens in a sequence.
      head_size: The width of one attention head.
      reach: How far local attention looks to each side, or None if all layers are global.

    Returns:
      What went wrong, as a phrase that can follow the kernel's name, or None if the kernel works.
    """
    inputs = tuple(jax.random.normal(jax.random.key(0), (3, 2, 2, length, head_size), "bfloat16"))
    segment_ids = jnp.arange(length) // jnp.array([[length], [length // 3 + 1]])

    def output_and_gradients(
        kernel: AttentionPath, is_global: jax.Array, inputs: tuple[jax.Array, ...]
    ) -> jax.Array:
        """Return attention's output and its gradients for query, key and value, stacked."""

        def attention(query: jax.Array, key: jax.Array, value: jax.Array) -> jax.Array:
            """Apply the kernel under test twice, as two layers would, without dropout."""
            execution = Execution(attention=kernel, is_deterministic=_wants_determinism())
            window = None if reach is None else Window(reach, is_global)
            value += attend(query, key, value, segment_ids, 0.0, None, execution, window)
            return attend(query, key, value, segment_ids, 0.0, None, execution, window)

        output, backward = jax.vjp(attention, *inputs)
        return jnp.stack([output, *backward(inputs[2])]).astype(jnp.float32)

    candidate = jit_for(single_device_mesh(), functools.partial(output_and_gradients, kernel))
    reference = jit_for(single_device_mesh(), functools.partial(output_and_gradients, "xla"))
    for is_global in jnp.array([True] if reach is None else [False, True]):
        try:
            actual = jax.block_until_ready(candidate(is_global, inputs))
        except (AttributeError, LookupError, RuntimeError, ValueError) as error:
            return f"refused: {str(error).splitlines()[0][:200]}"
        expected = reference(is_global, inputs)
        if not jnp.abs(actual - expected).sum() < 0.05 * jnp.abs(expected).sum():
            return "gave other results"
    return None


def _wants_determinism() -> bool:
    """Return whether the user has left XLA's deterministic operations for a GPU switched on."""
    return not re.search(rf"--{_DETERMINISTIC_OPS}=(?i:false|0)", os.environ.get("XLA_FLAGS", ""))


def _scans_layers(config: Config, mesh: Mesh) -> bool:
    """Return whether to compile the encoder's layers as one loop, instead of unrolling them.

    `train.scan_layers` decides, if it is set. Otherwise only a long run on a GPU is unrolled. There
    a loop compiles sooner but runs slower, since it copies every activation into a stack and back.
    """
    train = config.train
    if train.scan_layers is not None:
        return train.scan_layers
    if _platform(mesh) != "gpu" or train.trains_only_heads:
        return True
    flops = (
        architecture_of(config.model).flops(config.training_length) * train.batch_size * train.steps
    )
    return flops < _COMPILATIONS_TO_UNROLL * flops_of_compiling(mesh)


def _choose_precision(config: Config, mesh: Mesh) -> Precision:
    """Return `train.precision`, replacing "auto" with the faster choice for these devices."""
    if config.train.precision != "auto":
        return config.train.precision
    if _platform(mesh) == "cpu" and config.model.hidden_size < _MIN_WIDTH_FOR_CPU_BFLOAT16:
        return "float32"
    if isinstance(mesh, AbstractMesh):  # It stands for TPUs.
        return "bfloat16"
    return "bfloat16" if has_native_bfloat16(mesh.devices.flat[0]) else "float32"


def _platform(mesh: Mesh) -> str:
    """Return the kind of the mesh's devices: "cpu", "gpu" or "tpu"."""
    # An abstract mesh is used only to plan a run on TPUs.
    return "tpu" if isinstance(mesh, AbstractMesh) else mesh.devices.flat[0].platform
