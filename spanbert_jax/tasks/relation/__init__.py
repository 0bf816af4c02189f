"""Relation extraction."""

from spanbert_jax.config.registry import TASKS

TASKS.add("relation", f"{__name__}.task:RelationExtraction", sections=["relation"])
