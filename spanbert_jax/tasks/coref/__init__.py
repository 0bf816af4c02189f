"""Coreference resolution."""

from spanbert_jax.config.registry import TASKS

TASKS.add(
    "coref",
    {"ranking": f"{__name__}.task:Ranker", "linking": f"{__name__}.task:Linker"},
    selected_by="coref.method",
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
