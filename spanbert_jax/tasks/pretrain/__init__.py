"""Pre-training, and what a pre-trained model can do without fine-tuning."""

import dataclasses
from typing import Literal

from spanbert_jax.config.registry import TASKS
from spanbert_jax.config.schema import key
from spanbert_jax.masking import MaskingConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class ObjectiveConfig:
    sbo: bool = key(True)
    sbo_weight: float = key(1.0, least=0)
    nsp: bool = key(False)
    unigram_start: bool = key(False)
    validation: Literal["as_trained", "paper"] = key("paper")
    losses: tuple[str, ...] = key(())  # A user's own.


TASKS.add(
    "pretrain",
    f"{__name__}.task:Pretraining",
    sections={"masking": MaskingConfig, "objective": ObjectiveConfig},
    is_default=True,
)
