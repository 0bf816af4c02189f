"""Works around a fault of XLA that crashes deterministic programs with cuDNN's attention.

XLA compiles identical calls to cuDNN only once. When it is asked for deterministic operations, it
writes `force_deterministic` into the settings of the first backward call, but not of the others.
They then no longer match the compiled one, and the program fails with an `IndexError`. This was
seen with jaxlib 0.11.2, in unrolled layers. An encoder that runs twice has such calls as well.

JAX has no argument for this setting, so its function that writes the settings is wrapped here. The
wrapper changes only calls with a special scale, so other code in the process is unaffected. If a
later JAX defeats it, `training.hardware.find_kernel_fault` notices, and cuDNN is not used.
"""

import functools
import json
from typing import Any

_MARKED_SCALE = 1 + 2**-40  # cuDNN rounds this to float32, in which it is exactly 1.


@functools.cache
def deterministic_scale() -> float:
    """Install the workaround, and return the `scale` that marks an attention call for it.

    Pass the result to `jax.nn.dot_product_attention`. It is so near 1 that it changes no output.
    """
    from jax._src.cudnn import fused_attention_stablehlo as lowering

    write_settings = lowering.create_dot_product_attention_backend_config

    def write_deterministic_settings(*arguments: Any, **options: Any) -> str:
        """Return a call's settings as JSON, and add the missing one to a marked backward call."""
        written = write_settings(*arguments, **options)
        settings = json.loads(written)
        attention = settings["cudnn_fmha_backend_config"]
        if attention["fmha_scale"] != _MARKED_SCALE or not options.get("is_bwd"):
            return written
        attention["force_deterministic"] = True
        return json.dumps(settings)

    lowering.create_dot_product_attention_backend_config = write_deterministic_settings
    return _MARKED_SCALE
