"""BERT's pairs of texts, `[CLS] first [SEP] second [SEP]`, for next-sentence prediction."""

import dataclasses
import functools
import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spanbert_jax.data.batches import Indices
from spanbert_jax.data.store import StoredSequences
from spanbert_jax.tokenizers.template import Template

Arrays = dict[str, np.ndarray]  # The token ids, and other values with an entry for each token.

_SENTENCE_ENDS = tuple(".!?。！？")
_MAX_TRIES_FOR_ANOTHER_DOCUMENT = 16


class _Block(NamedTuple):
    """The text of one stored sequence without its special tokens, and the document it is from."""

    arrays: Arrays
    document: int


@dataclasses.dataclass(frozen=True)
class SentencePairs:
    """A data set in which each stored block of text is split in two at the end of a sentence.

    Half the time, the second part is replaced by as much text from another document.

    Attributes:
      blocks: The stored sequences, each of which holds one block.
      replacements: The sequences from which other text is drawn. They must span several documents.
    """

    blocks: StoredSequences
    replacements: StoredSequences

    def __len__(self) -> int:
        """Return the number of text pairs, which is one for each stored sequence."""
        return len(self.blocks)

    def take(self, indices: Indices, seeds: Sequence[str]) -> Arrays:
        """Return a batch of next-sentence prediction examples from the sequences at `indices`.

        Each seed decides where its sequence is split, and whether the second part is replaced by
        text from another document.
        """
        pairs = list(map(self._draw_pair, indices.tolist(), map(random.Random, seeds)))
        return {name: np.stack([pair[name] for pair in pairs]) for name in pairs[0]}

    def _draw_pair(self, index: int, rng: random.Random) -> Arrays:
        """Make one next-sentence prediction example from the stored sequence at `index`.

        Returns the padded arrays of `[CLS] first [SEP] second [SEP]`, and the label `is_next`,
        which is False if the second text was drawn from another document.
        """
        block, layout = _read_block(self.blocks, index), self.blocks.store.layout
        special = self.blocks.tokenizer.special
        template = Template(special, layout.separators)
        size = len(block.arrays["tokens"])
        split = self._draw_sentence_start(block, rng) or size
        is_next = split < size and rng.random() < 0.5
        if is_next:
            second = {name: values[split:] for name, values in block.arrays.items()}
        else:
            # A block that cannot be split is followed by as much other text as fits.
            second_size = size - split or template.max_text_tokens(layout.length, texts=2) - size
            second = self._draw_other_text(block, second_size, rng)

        # The values of each array at [CLS], at [SEP] and in the padding.
        fillers = {"tokens": (special.cls, special.sep, special.pad), "word_starts": (True,) * 3}
        pair = {"is_next": np.array(is_next)}
        for name, values in block.arrays.items():
            opening, closing, padding = fillers.get(name, (0, 0, 0))
            framed = template.frame_values(opening, closing, values[:split], second[name])
            pair[name] = np.full(layout.length, padding, values.dtype)
            pair[name][: len(framed)] = framed
        return pair

    def _draw_other_text(self, replaced: _Block, size: int, rng: random.Random) -> Arrays:
        """Draw a false second text for next-sentence prediction, of up to `size` tokens.

        It comes from another document than the sequence `replaced`, whose true continuation it
        replaces.

        The text starts and ends as a true continuation would, so that only its words give it away.
        """
        last = len(self.replacements) - 1
        tries = [int(rng.random() * (last + 1)) for _ in range(_MAX_TRIES_FOR_ANOTHER_DOCUMENT)]
        # Blocks are stored in order, so the first or the last one is from another document.
        for index in (*tries, 0, last):
            block = _read_block(self.replacements, index)
            if block.document != replaced.document:
                break
        start, arrays = self._draw_sentence_start(block, rng), block.arrays
        if index < last:
            following = _read_block(self.replacements, index + 1)
            if following.document == block.document:
                arrays = {name: np.append(arrays[name], following.arrays[name]) for name in arrays}

        may_end = np.append(arrays["word_starts"], True)[start + 1 : start + size + 1]
        ends_sentence = may_end & self._ends_sentence[arrays["tokens"][start : start + size]]
        if self._ends_sentence[replaced.arrays["tokens"][-1]] and ends_sentence.any():
            may_end = ends_sentence
        length = 1 + np.flatnonzero(may_end)[-1] if may_end.any() else size
        return {name: values[start : start + length] for name, values in arrays.items()}

    def _draw_sentence_start(self, block: _Block, rng: random.Random) -> int:
        """Return the token position of a random sentence start in a text, other than the first.

        If the text has only one sentence, the start of a later word is drawn. If it has only one
        word, the result is 0.
        """
        starts_word = block.arrays["word_starts"][1:]
        starts_sentence = starts_word & self._ends_sentence[block.arrays["tokens"][:-1]]
        for is_allowed in (starts_sentence, starts_word):
            if len(starts := np.flatnonzero(is_allowed)):
                return 1 + int(starts[int(rng.random() * len(starts))])
        return 0

    @functools.cached_property
    def _ends_sentence(self) -> np.ndarray:
        """Whether each token of the vocabulary ends with the punctuation that ends a sentence."""
        return np.array(
            [token.endswith(_SENTENCE_ENDS) for token in self.blocks.tokenizer.vocabulary]
        )


def has_several_documents(blocks: StoredSequences) -> bool:
    """Return whether these stored sequences come from more than one document."""
    return _read_block(blocks, 0).document != _read_block(blocks, len(blocks) - 1).document


def _read_block(blocks: StoredSequences, index: int) -> _Block:
    """Read one stored sequence, and remove its special tokens and its padding."""
    arrays = {name: values[0] for name, values in blocks.take(np.array([index])).items()}
    document = int(arrays.pop("document"))
    end = int(np.argmax(arrays["tokens"] == blocks.tokenizer.special.sep))
    return _Block({name: values[1:end] for name, values in arrays.items()}, document)
