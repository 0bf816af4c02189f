"""Coreference resolution, with two tasks between which `coref.method` chooses.

`ranking` has the paper's model, and `linking` has the default one. `task.py` holds what they share.
"""

from spanbert_jax.config.registry import TASKS

TASKS.add(
    "coref",
    {
        "ranking": f"{__name__}.ranking.task:RankingTask",
        "linking": f"{__name__}.linking.task:LinkingTask",
    },
    selected_by="coref.method",
    sections=["coref", "linking"],
    flags={
        "replace": {
            "action": "store_const",
            "const": True,
            "help": "also write the text with each mention replaced by its cluster's name",
        },
        "html": {"metavar": "PAGE", "help": "also write a page with the spans in colour"},
    },
)
