"""The tasks on spans: entities, pairs of entities, and relations between marked entities.

`scan.py` scores every span of a text, and `pair_scoring.py` scores pairs of spans.
"""

from spanbert_jax.config.registry import TASKS

_HTML_FLAG = {"html": {"metavar": "PAGE", "help": "also write a page with the spans in colour"}}

TASKS.add(
    "entities",
    f"{__name__}.entities.task:EntityRecognition",
    sections=["entities"],
    flags=_HTML_FLAG,
)
TASKS.add(
    "extraction",
    f"{__name__}.extraction.task:InformationExtraction",
    sections=["entities", "extraction"],
    flags=_HTML_FLAG,
)
TASKS.add("relation", f"{__name__}.relation.task:RelationExtraction", sections=["relation"])
