"""GLUE, and any other labelled texts or pairs of texts."""

import dataclasses
from typing import Literal

from spanbert_jax.config.registry import TASKS
from spanbert_jax.config.schema import key
from spanbert_jax.documents.options import LabelOptions

GlueName = Literal["auto", "cola", "sst2", "mrpc", "stsb", "qqp", "mnli", "qnli", "rte", "wnli"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class GlueConfig:
    name: GlueName = key("auto", adjustable=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassificationConfig(LabelOptions):
    class_weights: str | None = key(None)
    threshold: float | None = key(None, least=0, most=1, adjustable=True)
    long_texts: Literal["windows", "cut"] = key("windows", adjustable=True)


TASKS.add(
    "classification",
    f"{__name__}.task:TextClassification",
    sections={"classification": ClassificationConfig},
)
TASKS.add("glue", f"{__name__}.task:TextClassification", sections={"glue": GlueConfig})
