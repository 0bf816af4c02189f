"""Entities, relations and coreference from one pass of the encoder."""

from spanbert_jax.config.registry import TASKS

TASKS.add(
    "extraction",
    f"{__name__}.task:InformationExtraction",
    sections=["entities", "extraction"],
    flags={"html": {"metavar": "PAGE", "help": "also write a page with the spans in colour"}},
)
