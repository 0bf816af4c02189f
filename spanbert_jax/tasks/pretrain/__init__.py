"""Pre-training, and what a pre-trained model can do without fine-tuning."""

import dataclasses
from typing import Literal

from spanbert_jax.config.registry import TASKS
from spanbert_jax.config.schema import key
from spanbert_jax.masking import MaskingConfig
from spanbert_jax.runtime.errors import UserError

LONGEST_ANSWER = 10  # Of span selection, in pieces.


@dataclasses.dataclass(frozen=True, kw_only=True)
class ObjectiveConfig:
    sbo: bool = key(True)
    sbo_weight: float = key(1.0, least=0)
    selection_weight: float = key(0.0, least=0)
    question_words: bool = key(True)
    negatives: int | None = key(None, least=1, most=2**16)
    nsp: bool = key(False)
    unigram_start: bool = key(False)
    validation: Literal["as_trained", "paper"] = key("paper")
    losses: tuple[str, ...] = key(())  # A user's own.

    def __post_init__(self) -> None:
        if self.nsp and self.selection_weight:
            raise UserError(
                "objective.nsp and span selection each need the second text of a row. Turn it "
                "off, or set objective.selection_weight=0."
            )


TASKS.add(
    "pretrain",
    f"{__name__}.task:Pretraining",
    sections={"masking": MaskingConfig, "objective": ObjectiveConfig},
    is_default=True,
)
