"""Typed spans, flat or nested."""

from spanbert_jax.config.registry import TASKS

TASKS.add(
    "entities",
    f"{__name__}.task:EntityRecognition",
    sections=["entities"],
    flags={"html": {"metavar": "PAGE", "help": "also write a page with the spans in colour"}},
)
