"""Coreference resolution."""

from spanbert_jax.config.registry import TASKS

TASKS.add(
    "coref",
    f"{__name__}.task:Coreference",
    sections=["coref", "linking"],
    flags={
        "replace": {
            "action": "store_const",
            "const": True,
            "help": "add the text with mentions replaced",
        },
        "html": {"metavar": "PAGE", "help": "also write a page with the spans in colour"},
    },
)
