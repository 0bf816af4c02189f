"""The config sections of pre-training: `masking` and `objective`."""

import dataclasses
from typing import Literal

from spanbert_jax.config.declaration import key
from spanbert_jax.runtime.errors import UserError

LONGEST_ANSWER = 10  # Of span selection, in tokens.


@dataclasses.dataclass(frozen=True, kw_only=True)
class MaskingConfig:
    """What is masked, and how. The fields are the `masking.*` keys of docs/config.md."""

    scheme: str = key("spans", may_change_after_training=True)
    rate: float = key(0.15, minimum=0.001, maximum=0.8, may_change_after_training=True)
    geometric_p: float = key(0.2, minimum=0.001, maximum=1, may_change_after_training=True)
    max_span_words: int = key(10, minimum=1, maximum=512, may_change_after_training=True)
    mask_probability: float = key(0.8, minimum=0, maximum=1, may_change_after_training=True)
    random_probability: float = key(0.1, minimum=0, maximum=1, may_change_after_training=True)

    def __post_init__(self) -> None:
        if self.mask_probability + self.random_probability > 1 + 1e-9:
            raise UserError(
                "masking.mask_probability and masking.random_probability add up to more than 1. "
                "Lower one of them."
            )


@dataclasses.dataclass(frozen=True, kw_only=True)
class ObjectiveConfig:
    sbo: bool = key(True)
    sbo_weight: float = key(1.0, minimum=0)
    selection_weight: float = key(0.0, minimum=0)
    question_words: bool = key(True)
    negatives: int | None = key(None, minimum=1, maximum=2**16)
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
