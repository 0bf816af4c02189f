"""The config keys that say how a format is read. Each task's section extends one of these."""

import dataclasses
from typing import Literal

from spanbert_jax.config.schema import key


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelOptions:
    text_column: str | None = key(None, adjustable=True)
    pair_column: str | None = key(None, adjustable=True)
    label_column: str | None = key(None, adjustable=True)
    unlabelled: str | None = key("auto", free=True, adjustable=True)
    regression: bool | None = key(None, adjustable=True)
    multi_label: bool | None = key(None)
    separator: str | None = key(None, free=True, adjustable=True)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TagOptions:
    word_column: int | None = key(None, least=1, free=True, adjustable=True)
    tag_columns: tuple[int, ...] = key((), free=True, adjustable=True)
    offsets: Literal["auto", "characters"] = key("auto", free=True, adjustable=True)
    tag_names: str | None = key(None, free=True, adjustable=True)
