"""Puts the special tokens that an architecture expects around one text or a pair of texts."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from spanbert_jax.tokenizers.base import Ids, SpecialIds


class Input(NamedTuple):
    """One input of the encoder: a text or a pair of texts, with its special tokens.

    Attributes:
        ids: The token ids.
        second_text: The position at which the second text begins, if there is one.
        targets: The training targets of the input as a whole.
        token_targets: Named training targets, each with an entry for every token.
        has_types: Whether the second text has token type 1.
    """

    ids: Ids
    second_text: int | None = None
    targets: tuple[float, ...] = ()
    token_targets: Mapping[str, np.ndarray] = {}
    has_types: bool = True


class Template(NamedTuple):
    """The layout `[CLS] first [SEP] second [SEP]` of an input.

    Attributes:
        special: The ids of the special tokens.
        separators: The number of [SEP] tokens between the two texts.
        token_types: Whether the second text has token type 1.
    """

    special: SpecialIds
    separators: int = 1
    token_types: bool = True

    def frame(self, first: Ids, second: Ids | None = None) -> Input:
        """Add [CLS] and [SEP] to the ids of one text or two, and return the encoder's input."""
        ids = self.frame_values(self.special.cls, self.special.sep, first, second)
        start = None if second is None else self.second_start(first)
        return Input(ids.astype(np.int32), start, has_types=self.token_types)

    def frame_values(
        self, opening: Any, closing: Any, first: np.ndarray, second: np.ndarray | None = None
    ) -> np.ndarray:
        """Lay out per-token values, such as offsets, to match `[CLS] first [SEP] second [SEP]`.

        Args:
            opening: The value at the position of [CLS].
            closing: The value at the position of each [SEP].
            first: The values of the first text's tokens.
            second: Those of the second text, if there is one.
        """
        rest = [] if second is None else [[closing] * self.separators, second]
        return np.concatenate([[opening], first, *rest, [closing]])

    def second_start(self, first: Ids) -> int:
        """Return where `second` starts in `[CLS] first [SEP] second [SEP]`, given `first`."""
        return 1 + len(first) + self.separators

    def max_text_tokens(self, length: int, texts: int = 1) -> int:
        """Return how many text tokens fit into `length` positions beside [CLS] and the [SEP]s.

        `texts` is the number of texts in the input, 1 or 2.
        """
        return length - 2 - self.separators * (texts - 1)
