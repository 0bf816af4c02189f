"""Relation extraction."""

import dataclasses

from spanbert_jax.config.registry import TASKS
from spanbert_jax.config.schema import key


@dataclasses.dataclass(frozen=True, kw_only=True)
class RelationConfig:
    negative_label: str | None = key("auto", adjustable=True)
    exclusive_ends: bool | None = key(None, free=True, adjustable=True)


TASKS.add("relation", f"{__name__}.task:RelationExtraction", sections={"relation": RelationConfig})
