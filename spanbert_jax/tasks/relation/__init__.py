"""Relation extraction."""

import dataclasses
from typing import Literal

from spanbert_jax.config.registry import TASKS
from spanbert_jax.config.schema import key


@dataclasses.dataclass(frozen=True, kw_only=True)
class RelationConfig:
    head: Literal["entities", "cls"] = key("entities")
    negative_label: str | None = key("auto", adjustable=True)
    threshold: float | None = key(None, least=0, most=1, adjustable=True)
    exclusive_ends: bool | None = key(None, free=True, adjustable=True)


TASKS.add("relation", f"{__name__}.task:RelationExtraction", sections={"relation": RelationConfig})
