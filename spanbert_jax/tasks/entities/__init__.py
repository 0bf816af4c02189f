"""Typed spans, flat or nested."""

import dataclasses

from spanbert_jax.config.registry import TASKS
from spanbert_jax.config.schema import LARGEST_SIZE, key
from spanbert_jax.documents.options import TagOptions


@dataclasses.dataclass(frozen=True, kw_only=True)
class EntitiesConfig(TagOptions):
    max_span_length: int | None = key(None, least=1, adjustable=True)
    nested: bool | None = key(None, adjustable=True)
    threshold: float | None = key(None, least=0.001, most=1, adjustable=True)
    ffnn_size: int = key(128, least=1, most=LARGEST_SIZE)


TASKS.add(
    "entities",
    f"{__name__}.task:EntityRecognition",
    sections={"entities": EntitiesConfig},
    flags={"html": {"metavar": "PAGE", "help": "also write a page with the spans in colour"}},
)
