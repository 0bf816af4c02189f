"""Serves a prepared corpus as shorter sequences, without tokenising it again."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from spanbert_jax.data.batches import Indices
from spanbert_jax.data.packing import lay_out, pack
from spanbert_jax.data.store import StoredSequences


@dataclasses.dataclass(frozen=True)
class ShortenedSequences:
    """A data set in which each stored sequence is packed again into several shorter ones.

    Sequence `i` is part `i % parts` of the stored sequence `i // parts`. So the text that is held
    out for validation, and the order in which the rest is read, are the same at every length. Each
    part needs its own `[CLS]` and `[SEP]`, and the few words that then find no room are skipped.

    Attributes:
      stored: The sequences at their full length.
      parts: How many sequences each of them becomes. It must divide their length.
    """

    stored: StoredSequences
    parts: int

    def __len__(self) -> int:
        """Return the number of short sequences."""
        return len(self.stored) * self.parts

    def take(self, indices: Indices, seeds: Sequence[str] = ()) -> dict[str, np.ndarray]:
        """Return the short sequences at `indices` as named arrays. `seeds` is not used."""
        stored_indices, rows = np.unique(indices // self.parts, return_inverse=True)
        columns = self.stored.take(stored_indices)
        split = [
            self._split({name: values[row] for name, values in columns.items()})
            for row in range(len(stored_indices))
        ]
        short = {
            name: np.stack([parts[name] for parts in split])[rows, indices % self.parts]
            for name in split[0]
        }
        return short | {"word_starts": self.stored.tokenizer.word_starts(short["tokens"])}

    def _split(self, sequence: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Pack the text of one stored sequence into arrays of the shape [parts, short length]."""
        special, tokens = self.stored.tokenizer.special, sequence["tokens"]
        length = len(tokens) // self.parts
        is_text = ~np.isin(tokens, [special.cls, special.sep, special.pad])
        document_starts = np.cumsum(is_text)[tokens == special.cls].tolist()
        packed = pack(sequence["word_starts"][is_text], document_starts, length)
        # A sequence that is mostly padding may fill too few parts, which are then repeated.
        packed = [packed[part % len(packed)] for part in range(self.parts)]
        parts = {"tokens": lay_out(tokens[is_text], packed, length, special)}
        if "phrase_lengths" in sequence:
            parts["phrase_lengths"] = lay_out(sequence["phrase_lengths"][is_text], packed, length)
        return parts
