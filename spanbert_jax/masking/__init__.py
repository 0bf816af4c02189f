"""Span masking, as pure functions of a random key."""

import dataclasses

from spanbert_jax.config.schema import key
from spanbert_jax.runtime.errors import UserError


@dataclasses.dataclass(frozen=True, kw_only=True)
class MaskingConfig:
    """What is masked, and how. The fields are the `masking.*` keys of docs/config.md."""

    scheme: str = key("spans", adjustable=True)
    rate: float = key(0.15, least=0.001, most=0.8, adjustable=True)
    geometric_p: float = key(0.2, least=0.001, most=1, adjustable=True)
    max_span_words: int = key(10, least=1, most=512, adjustable=True)
    mask_probability: float = key(0.8, least=0, most=1, adjustable=True)
    random_probability: float = key(0.1, least=0, most=1, adjustable=True)

    def __post_init__(self) -> None:
        if self.mask_probability + self.random_probability > 1 + 1e-9:
            raise UserError(
                "masking.mask_probability and masking.random_probability add up to more than 1. "
                "Lower one of them."
            )
