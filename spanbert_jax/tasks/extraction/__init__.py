"""Entities, relations and coreference from one pass of the encoder."""

import dataclasses

from spanbert_jax.config.registry import TASKS
from spanbert_jax.config.schema import LARGEST_SIZE, key
from spanbert_jax.tasks.entities import EntitiesConfig


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExtractionConfig:
    symmetric: str | None = key(None, adjustable=True)
    threshold: float = key(0.4, least=0.001, most=1, adjustable=True)
    ffnn_size: int = key(192, least=1, most=LARGEST_SIZE)


TASKS.add(
    "extraction",
    f"{__name__}.task:InformationExtraction",
    sections={"entities": EntitiesConfig, "extraction": ExtractionConfig},
    flags={"html": {"metavar": "PAGE", "help": "also write a page with the spans in colour"}},
)
