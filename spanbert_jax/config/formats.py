"""The config keys that say how files are read. A task's section extends one of these classes."""

import dataclasses
from typing import Literal

from spanbert_jax.config.declaration import key


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelOptions:
    """How the texts and labels of a classification file are found and interpreted."""

    text_column: str | None = key(None, may_change_after_training=True)
    """The column or field that holds the text. If it is unset, common names are recognised."""

    pair_column: str | None = key(None, may_change_after_training=True)
    """The column that holds the second text of a pair.

    If it is unset, common names are recognised.
    """

    label_column: str | None = key(None, may_change_after_training=True)
    """The column that holds the label. If it is unset, common names are recognised.

    If each label has its own column of 0 and 1, name them all, as in `spam,urgent`.
    """

    unlabelled: str | None = key("auto", may_change_on_resume=True, may_change_after_training=True)
    """The values that mean that a row has no label, with commas between them.

    Such rows are left out and counted. `auto` recognises the usual marks, such as an empty cell,
    `?` and `NaN`. With `none`, no value has this meaning.
    """

    regression: bool | None = key(None, may_change_after_training=True)
    """Whether the labels are numbers to predict, and not classes.

    If it is unset, they are when all are numbers and some are not whole.
    """

    multi_label: bool | None = key(None)
    """Whether a text may have several labels. If it is unset, this is detected from the labels."""

    separator: str | None = key(None, may_change_on_resume=True, may_change_after_training=True)
    """The character between several labels in one cell, such as `;`.

    If it is unset, it is detected.
    """


@dataclasses.dataclass(frozen=True, kw_only=True)
class TagOptions:
    """How the words, tags and offsets of a file of entities are interpreted."""

    word_column: int | None = key(
        None, minimum=1, may_change_on_resume=True, may_change_after_training=True
    )
    """The column of a CoNLL file that holds the words, counted from 1.

    If it is unset, it is detected.
    """

    tag_columns: tuple[int, ...] = key(
        (), may_change_on_resume=True, may_change_after_training=True
    )
    """The columns of a CoNLL file that hold the tags, counted from 1.

    If unset, they are detected.
    """

    offsets: Literal["auto", "characters"] = key(
        "auto", may_change_on_resume=True, may_change_after_training=True
    )
    """How to read the character offsets of spans.

    `auto` checks them against the text. It corrects offsets that count emoji or line ends
    differently from Python, and refuses a file in which most spans cut through a word. `characters`
    takes the offsets as they are.
    """

    tag_names: str | None = key(None, may_change_on_resume=True, may_change_after_training=True)
    """The names of numeric tags, in order and with commas between them, such as `O,B-PER,I-PER`."""

    annotated_types: str = key("auto", may_change_on_resume=True, may_change_after_training=True)
    """Which entity types the annotators of each file were asked to mark.

    A type that a file was not annotated for is treated as unknown there, and not as absent. `all`
    says that every file was annotated for every type. `by_file` says that each training file was
    annotated only for the types that occur in it. You can also list files and their types, as in
    `old.conll:PER+LOC`. `auto` is like `all`, but warns if a training file lacks a type.
    """
