"""GLUE, and any other labelled texts or pairs of texts."""

import dataclasses
from typing import Literal

from spanbert_jax.config.registry import TASKS
from spanbert_jax.config.schema import key

GlueName = Literal["auto", "cola", "sst2", "mrpc", "stsb", "qqp", "mnli", "qnli", "rte", "wnli"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class GlueConfig:
    name: GlueName = key("auto", adjustable=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassificationConfig:
    text_column: str | None = key(None, adjustable=True)
    pair_column: str | None = key(None, adjustable=True)
    label_column: str | None = key(None, adjustable=True)
    unlabelled: str | None = key("auto", free=True, adjustable=True)
    regression: bool | None = key(None, adjustable=True)
    multi_label: bool | None = key(None)
    separator: str | None = key(None, free=True, adjustable=True)
    class_weights: str | None = key(None)
    threshold: float = key(0.5, least=0, most=1, adjustable=True)
    long_texts: Literal["windows", "cut"] = key("windows", adjustable=True)


TASKS.add("glue", f"{__name__}.glue:Glue", sections={"glue": GlueConfig})
TASKS.add(
    "classification",
    f"{__name__}.own_labels:OwnLabels",
    sections={"classification": ClassificationConfig},
)
