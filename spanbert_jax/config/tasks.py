"""The config sections of the fine-tuning tasks."""

import dataclasses
from typing import Literal

from spanbert_jax.config.declaration import LARGEST_SIZE, key
from spanbert_jax.config.formats import LabelOptions, TagOptions

GlueName = Literal["auto", "cola", "sst2", "mrpc", "stsb", "qqp", "mnli", "qnli", "rte", "wnli"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class QaConfig:
    """The options of extractive question answering.

    A passage that does not fit in one sequence is read in overlapping windows.
    """

    stride: int = key(128, minimum=1, may_change_after_training=True)
    """The number of tokens from the start of one window to the start of the next.

    If that is a whole window or more, half a window is used instead.
    """

    max_question_length: int | None = key(None, minimum=1, may_change_after_training=True)
    """The most tokens of a question that are read.

    If it is unset, a question may fill half of a sequence. `finetune/qa:paper` sets 64.
    """

    max_answer_length: int | None = key(None, minimum=1, may_change_after_training=True)
    """The longest answer that can be predicted, in tokens.

    If it is unset, it is long enough for 99.5% of the training answers, and at least 30. For a
    model that has not been fine-tuned on questions, it is 10. `finetune/qa:paper` sets 30.
    """


@dataclasses.dataclass(frozen=True, kw_only=True)
class ClassificationConfig(LabelOptions):
    """The options of text classification."""

    class_weights: str | None = key(None)
    """How much each class counts in the loss. If it is unset, all count equally.

    `balanced` weights each class by the inverse of its frequency. You can also give weights by
    hand, as in `spam:3,ham:1`.
    """

    threshold: float | None = key(None, minimum=0, maximum=1, may_change_after_training=True)
    """When texts may have several labels, the probability above which a label applies.

    If it is unset, it is the value that `train.tune_threshold` found, or else 0.5.
    """

    names_as_examples: bool | None = key(None)
    """Whether to train on each class's name as one more example of that class.

    This helps when a class has only a few examples. If it is unset, the names are used whenever the
    head is trained alone, through `train.encoder_layers=0` or `train.head_steps`. They are never
    used for pairs of texts, or if a name is a mere code such as `3` or `LABEL_0`.
    """

    long_texts: Literal["windows", "cut"] = key("windows", may_change_after_training=True)
    """What to do with a text that is longer than `data.max_length`.

    `windows` reads all of it in windows and combines their predictions. `cut` reads only its
    beginning.
    """


@dataclasses.dataclass(frozen=True, kw_only=True)
class GlueConfig:
    """The options of the GLUE benchmark."""

    name: GlueName = key("auto", may_change_after_training=True)
    """The GLUE task.

    With `auto`, a trained model uses the task that it was trained on, and a new run recognises the
    task from the columns of its files.
    """


@dataclasses.dataclass(frozen=True, kw_only=True)
class EntitiesConfig(TagOptions):
    """The options of entity recognition."""

    max_span_length: int | None = key(None, minimum=1, may_change_after_training=True)
    """The longest entity that can be found, in tokens.

    If it is unset, it is long enough for 99.5% of the training entities, and at least 8.
    """

    nested: bool | None = key(None, may_change_after_training=True)
    """Whether one predicted entity may lie inside another.

    If it is unset, it may when the training data has nested entities.
    """

    threshold: float | None = key(None, minimum=0.001, maximum=1, may_change_after_training=True)
    """The lowest probability at which a span is predicted as an entity.

    If it is unset, it is the value that `train.tune_threshold` found, or else 0.5.
    """

    ffnn_size: int = key(128, minimum=1, maximum=LARGEST_SIZE)
    """The hidden size of the head that scores spans."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class ExtractionConfig:
    """The options of extraction, which finds entities, their relations and coreference together.

    The keys of the `entities` section apply to it too.
    """

    symmetric: str | None = key(None, may_change_after_training=True)
    """The relations that have no direction, with commas between them.

    If it is unset, they are `COMPARE`, `CONJUNCTION` and any that the training data gives in both
    directions.
    """

    threshold: float = key(0.4, minimum=0.001, maximum=1, may_change_after_training=True)
    """The lowest probability at which a relation or a coreference link is predicted."""

    ffnn_size: int = key(192, minimum=1, maximum=LARGEST_SIZE)
    """The hidden size of the head that scores pairs of entities."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class RelationConfig:
    """The options of relation classification, which labels a given pair of entities."""

    head: Literal["entities", "cls"] = key("entities")
    """What the classifier reads.

    `entities` reads the vectors at and between the two entities. `cls` reads the first token's
    vector, as in the paper. The transformers library can load a `cls` head, but it needs far more
    labels.
    """

    negative_label: str | None = key("auto", may_change_after_training=True)
    """The label that means that a pair has no relation. It does not count towards F1.

    `auto` recognises the usual spellings, such as `no_relation` and `Other`. With `none`, every
    label is a relation.
    """

    threshold: float | None = key(None, minimum=0, maximum=1, may_change_after_training=True)
    """The lowest probability at which a pair is predicted to have a relation.

    If it is unset, it is the value that `train.tune_threshold` found. Without one, the most
    probable label is predicted.
    """

    exclusive_ends: bool | None = key(
        None, may_change_on_resume=True, may_change_after_training=True
    )
    """Whether `subj_end` and `obj_end` in TACRED records point just past the entity.

    In TACRED itself they point at its last word. If this key is unset, that is assumed, and a file
    that looks otherwise is refused.
    """
