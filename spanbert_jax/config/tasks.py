"""The config sections of the fine-tuning tasks."""

import dataclasses
from typing import Literal

from spanbert_jax.config.declaration import LARGEST_SIZE, key
from spanbert_jax.config.formats import LabelOptions, TagOptions

GlueName = Literal["auto", "cola", "sst2", "mrpc", "stsb", "qqp", "mnli", "qnli", "rte", "wnli"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class QaConfig:
    """The `qa` section: windows over long passages, and limits on questions and answers."""

    stride: int = key(128, minimum=1, may_change_after_training=True)
    max_question_length: int | None = key(None, minimum=1, may_change_after_training=True)
    max_answer_length: int | None = key(None, minimum=1, may_change_after_training=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassificationConfig(LabelOptions):
    """The `classification` section: how labels are read, weighted and decided."""

    class_weights: str | None = key(None)
    threshold: float | None = key(None, minimum=0, maximum=1, may_change_after_training=True)
    long_texts: Literal["windows", "cut"] = key("windows", may_change_after_training=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class GlueConfig:
    """The `glue` section: which task of the GLUE benchmark to train on."""

    name: GlueName = key("auto", may_change_after_training=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EntitiesConfig(TagOptions):
    """The `entities` section: which spans can be entities, and the size of the head."""

    max_span_length: int | None = key(None, minimum=1, may_change_after_training=True)
    nested: bool | None = key(None, may_change_after_training=True)
    threshold: float | None = key(None, minimum=0.001, maximum=1, may_change_after_training=True)
    ffnn_size: int = key(128, minimum=1, maximum=LARGEST_SIZE)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExtractionConfig:
    """The `extraction` section: how pairs of entities are scored."""

    symmetric: str | None = key(None, may_change_after_training=True)
    threshold: float = key(0.4, minimum=0.001, maximum=1, may_change_after_training=True)
    ffnn_size: int = key(192, minimum=1, maximum=LARGEST_SIZE)


@dataclasses.dataclass(frozen=True, kw_only=True)
class RelationConfig:
    """The `relation` section: the head, and how to tell that a pair has no relation."""

    head: Literal["entities", "cls"] = key("entities")
    negative_label: str | None = key("auto", may_change_after_training=True)
    threshold: float | None = key(None, minimum=0, maximum=1, may_change_after_training=True)
    exclusive_ends: bool | None = key(
        None, may_change_on_resume=True, may_change_after_training=True
    )
