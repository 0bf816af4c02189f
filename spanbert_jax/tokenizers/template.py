"""Frames one text or two with the special tokens that an architecture expects."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from spanbert_jax.tokenizers.base import Ids, SpecialIds


class Input(NamedTuple):
    """One input of the encoder, with its special tokens."""

    ids: Ids
    second_text: int | None = None  # Where it begins.
    targets: tuple[float, ...] = ()  # Of the whole input.
    token_targets: Mapping[str, np.ndarray] = {}  # Each has an entry for every token.
    has_types: bool = True  # Whether the second text has token type 1.


class Template(NamedTuple):
    """`[CLS] first [SEP] second [SEP]`, with as many `separators` between the two as it takes."""

    special: SpecialIds
    separators: int = 1
    token_types: bool = True

    def frame(self, first: Ids, second: Ids | None = None) -> Input:
        ids = self.around(self.special.cls, self.special.sep, first, second)
        start = None if second is None else self.second_start(first)
        return Input(ids.astype(np.int32), start, has_types=self.token_types)

    def around(
        self, opening: Any, closing: Any, first: np.ndarray, second: np.ndarray | None = None
    ) -> np.ndarray:
        """Lays out any values of the pieces, such as their offsets, as `frame` does their ids."""
        rest = [] if second is None else [[closing] * self.separators, second]
        return np.concatenate([[opening], first, *rest, [closing]])

    def second_start(self, first: Ids) -> int:
        return 1 + len(first) + self.separators

    def room(self, length: int, texts: int = 1) -> int:
        """The pieces that fit into an input of that length."""
        return length - 2 - self.separators * (texts - 1)
