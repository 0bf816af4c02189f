"""ModernBERT, and so Ettin and mmBERT."""

import dataclasses
from typing import Literal

from spanbert_jax.config.registry import ARCHITECTURES
from spanbert_jax.config.schema import LARGEST_SIZE, key


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModernBertConfig:
    global_every: int = key(3, least=1, fixed_by="encoder")
    window: int = key(64, least=1, most=LARGEST_SIZE, fixed_by="encoder")
    global_theta: float = key(160_000.0, least=1, fixed_by="encoder")
    local_theta: float = key(10_000.0, least=1, fixed_by="encoder")
    pooling: Literal["cls", "mean"] = key("mean", fixed_by="encoder")


ARCHITECTURES.add(
    "modernbert", f"{__name__}.model:ModernBert", sections={"modernbert": ModernBertConfig}
)
