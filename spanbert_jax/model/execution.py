"""How the model is computed, as opposed to what it computes. Weights are the same for all."""

import contextlib
import dataclasses
from typing import Literal

import jax
from jaxtyping import Array, Shaped

AttentionPath = Literal["xla", "xla_by_head", "splash", "splash_interpreted"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Execution:
    dtype: Literal["float32", "bfloat16"] = "float32"
    attention: AttentionPath = "xla"
    remat: bool = False  # The backward pass redoes each layer,
    remat_cheap_parts: bool = False  # or only what lies between its matrix products.
    scan_layers: bool = True
    cpu_gradients: bool = False  # Only for float32, and only for reverse-mode autodiff.
    row_sharding: jax.sharding.NamedSharding | None = None

    def precision(self) -> contextlib.AbstractContextManager[None]:
        """Left alone, accelerators multiply float32 matrices with fewer bits."""
        return jax.default_matmul_precision("highest" if self.dtype == "float32" else "default")

    def shard_rows(self, x: Shaped[Array, "batch *rest"]) -> Shaped[Array, "batch *rest"]:
        """Pins activations to their rows' devices, so that sharded weights travel instead."""
        if self.row_sharding is None:
            return x
        return jax.lax.with_sharding_constraint(x, self.row_sharding)
