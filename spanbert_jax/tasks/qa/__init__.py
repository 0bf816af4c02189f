"""Extractive question answering."""

from spanbert_jax.config.registry import TASKS

TASKS.add(
    "qa",
    f"{__name__}.task:QuestionAnswering",
    sections=["qa"],
    flags={"top-k": {"type": int, "metavar": "N", "help": "write the N best answers"}},
)
