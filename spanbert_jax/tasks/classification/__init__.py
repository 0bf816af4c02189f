"""GLUE, and any other labelled texts or pairs of texts."""

import dataclasses
from typing import Literal

from spanbert_jax.config.registry import TASKS
from spanbert_jax.config.schema import key

GlueName = Literal[
    "auto", "custom", "cola", "sst2", "mrpc", "stsb", "qqp", "mnli", "qnli", "rte", "wnli"
]


@dataclasses.dataclass(frozen=True, kw_only=True)
class GlueConfig:
    name: GlueName = key("auto", adjustable=True)
    text_column: str | None = key(None, adjustable=True)
    pair_column: str | None = key(None, adjustable=True)
    label_column: str | None = key(None, adjustable=True)
    unlabelled: str | None = key("auto", free=True, adjustable=True)
    regression: bool | None = key(None, adjustable=True)


TASKS.add("glue", f"{__name__}.texts:TextClassification", sections={"glue": GlueConfig})
