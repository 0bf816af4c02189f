"""The config keys that say how files are read. A task's section extends one of these classes."""

import dataclasses
from typing import Literal

from spanbert_jax.config.declaration import key


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelOptions:
    """How the texts and labels of a classification file are found and interpreted."""

    text_column: str | None = key(None, may_change_after_training=True)
    pair_column: str | None = key(None, may_change_after_training=True)
    label_column: str | None = key(None, may_change_after_training=True)
    unlabelled: str | None = key("auto", may_change_on_resume=True, may_change_after_training=True)
    regression: bool | None = key(None, may_change_after_training=True)
    multi_label: bool | None = key(None)
    separator: str | None = key(None, may_change_on_resume=True, may_change_after_training=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TagOptions:
    """How the words, tags and offsets of a file of entities are interpreted."""

    word_column: int | None = key(
        None, minimum=1, may_change_on_resume=True, may_change_after_training=True
    )
    tag_columns: tuple[int, ...] = key(
        (), may_change_on_resume=True, may_change_after_training=True
    )
    offsets: Literal["auto", "characters"] = key(
        "auto", may_change_on_resume=True, may_change_after_training=True
    )
    tag_names: str | None = key(None, may_change_on_resume=True, may_change_after_training=True)
    annotated_types: str = key("auto", may_change_on_resume=True, may_change_after_training=True)
