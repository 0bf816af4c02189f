"""BERT's two-sequence rows, `[CLS] first [SEP] second [SEP]`, for next-sentence prediction."""

import dataclasses
import functools
import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spanbert_jax.data.batches import Indices
from spanbert_jax.data.store import StoreRows
from spanbert_jax.tokenizers.template import Template

_SENTENCE_ENDS = tuple(".!?。！？")
_TRIES_FOR_ANOTHER_DOCUMENT = 16


class _Block(NamedTuple):
    columns: dict[str, np.ndarray]  # Without special tokens.
    document: int


@dataclasses.dataclass(frozen=True)
class PairRows:
    """Each row's block is split at a sentence. Half the time, the rest is swapped for as much text
    from another document, which `others` must have."""

    rows: StoreRows
    others: StoreRows

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, indices: Indices, seeds: Sequence[str]) -> dict[str, np.ndarray]:
        pairs = list(map(self._pair, indices.tolist(), map(random.Random, seeds)))
        return {name: np.stack([pair[name] for pair in pairs]) for name in pairs[0]}

    def _pair(self, index: int, rng: random.Random) -> dict[str, np.ndarray]:
        block, layout = _read(self.rows, index), self.rows.store.layout
        template = Template(self.rows.tokenizer.special, layout.separators)
        size = len(block.columns["tokens"])
        split = self._draw_start(block, rng) or size
        is_next = split < size and rng.random() < 0.5
        if is_next:
            second = {name: x[split:] for name, x in block.columns.items()}
        else:
            room = size - split or template.room(layout.length, texts=2) - size
            second = self._other_text(block, room, rng)

        cls, sep, pad = template.special.cls, template.special.sep, template.special.pad
        specials = {"tokens": (cls, sep, pad), "word_starts": (True,) * 3}
        row = {}
        for name, column in block.columns.items():
            opening, closing, padding = specials.get(name, (0, 0, 0))
            framed = template.around(opening, closing, column[:split], second[name])
            row[name] = np.full(layout.length, padding, column.dtype)
            row[name][: len(framed)] = framed
        return {**row, "is_next": np.array(is_next)}

    def _other_text(self, replaced: _Block, size: int, rng: random.Random) -> dict[str, np.ndarray]:
        """It starts and ends as a true continuation does, so that only its words give it away."""
        last = len(self.others) - 1
        tries = [int(rng.random() * (last + 1)) for _ in range(_TRIES_FOR_ANOTHER_DOCUMENT)]
        index, block = next(
            (index, block)
            for index in (*tries, 0, last)  # Rows are in order, so the two ends differ.
            if (block := _read(self.others, index)).document != replaced.document
        )
        start, columns = self._draw_start(block, rng), block.columns
        if index < last and (following := _read(self.others, index + 1)).document == block.document:
            columns = {name: np.append(x, following.columns[name]) for name, x in columns.items()}
        may_end = np.append(columns["word_starts"], True)[start + 1 : start + size + 1]
        ends_sentence = may_end & self._ends_sentence[columns["tokens"][start : start + size]]
        if self._ends_sentence[replaced.columns["tokens"][-1]] and ends_sentence.any():
            may_end = ends_sentence
        end = start + (1 + np.flatnonzero(may_end).max(initial=-1) or size)
        return {name: x[start:end] for name, x in columns.items()}

    def _draw_start(self, block: _Block, rng: random.Random) -> int:
        """Of a later sentence, or failing that of a later word, or 0."""
        opens_word = block.columns["word_starts"][1:]
        for allowed in (opens_word & self._ends_sentence[block.columns["tokens"][:-1]], opens_word):
            if len(starts := np.flatnonzero(allowed)):
                return 1 + int(starts[int(rng.random() * len(starts))])
        return 0

    @functools.cached_property
    def _ends_sentence(self) -> np.ndarray:
        return np.array([piece.endswith(_SENTENCE_ENDS) for piece in self.rows.tokenizer.pieces])


def has_several_documents(rows: StoreRows) -> bool:
    return _read(rows, 0).document != _read(rows, len(rows) - 1).document


def _read(rows: StoreRows, index: int) -> _Block:
    columns = {name: x[0] for name, x in rows.take(np.array([index])).items()}
    document = int(columns.pop("document"))
    end = int(np.argmax(columns["tokens"] == rows.tokenizer.special.sep))
    return _Block({name: x[1:end] for name, x in columns.items()}, document)
