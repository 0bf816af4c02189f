"""Typed spans, flat or nested."""

import dataclasses

from spanbert_jax.config.registry import TASKS
from spanbert_jax.config.schema import LARGEST_SIZE, key


@dataclasses.dataclass(frozen=True, kw_only=True)
class EntitiesConfig:
    max_span_length: int | None = key(None, least=1, adjustable=True)
    nested: bool | None = key(None, adjustable=True)
    threshold: float = key(0.5, least=0.001, most=1, adjustable=True)
    ffnn_size: int = key(128, least=1, most=LARGEST_SIZE)
    word_column: int | None = key(None, least=1, free=True, adjustable=True)
    tag_columns: tuple[int, ...] = key((), free=True, adjustable=True)
    tag_names: str | None = key(None, free=True, adjustable=True)


TASKS.add(
    "entities",
    f"{__name__}.recognition:EntityRecognition",
    sections={"entities": EntitiesConfig},
    flags={"html": {"metavar": "PAGE", "help": "also write a page with the spans in colour"}},
)
