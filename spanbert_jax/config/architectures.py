"""The config sections that belong to a single encoder architecture."""

import dataclasses
from typing import Literal

from spanbert_jax.config.declaration import LARGEST_SIZE, key


@dataclasses.dataclass(frozen=True, kw_only=True)
class RobertaConfig:
    first_position: int = key(2, minimum=0, maximum=LARGEST_SIZE, fixed_by="encoder")
    multilingual: bool = key(False, fixed_by="encoder")  # Only names the export's classes.


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModernBertConfig:
    global_every: int = key(3, minimum=1, fixed_by="encoder")
    window: int = key(64, minimum=1, maximum=LARGEST_SIZE, fixed_by="encoder")
    global_theta: float = key(160_000.0, minimum=1, fixed_by="encoder")
    local_theta: float = key(10_000.0, minimum=1, fixed_by="encoder")
    pooling: Literal["cls", "mean"] = key("mean", fixed_by="encoder")
