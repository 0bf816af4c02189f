"""Pairs of mentions: which ones are candidates, and how they are scored.

The scorer is written for NumPy and JAX alike. Training runs it on the gold mentions, in the
compiled step. Prediction runs it on the host, on however many mentions were found.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from spanbert_jax.document import Document, Span
from spanbert_jax.tasks.spans.entities.features import Pieces
from spanbert_jax.tokenizers.sentences import find_sentence_starts, find_words

Pairs = Int[np.ndarray, "pairs 2"]  # Of mentions, the earlier one first.

_MOST_EARLIER = 64  # The mentions that one mention is paired with.
_PIECE_GAPS, _SENTENCE_GAPS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 32, 64), (1, 2, 3, 5)
_MENTION_GAPS, _LIKENESSES = (2, 3, 4, 6), 4
_CUE_SIZES = (*(len(x) + 1 for x in (_PIECE_GAPS, _SENTENCE_GAPS, _MENTION_GAPS)), _LIKENESSES)
CUES = sum(_CUE_SIZES)


class Mentions(NamedTuple):
    """A document's spans, in the order of the text."""

    spans: Sequence[Span]
    # The piece before each, its first, its last, and the one after it.
    places: Int[np.ndarray, "mentions 4"]
    types: Int[np.ndarray, " mentions"]
    sentences: Int[np.ndarray, " mentions"]
    # Numbers that are equal where the whole texts are, the last words, or the initials.
    spellings: Int[np.ndarray, "mentions 3"]

    @classmethod
    def of(
        cls, document: Document, spans: Sequence[Span], types: Sequence[int], pieces: Pieces
    ) -> Self:
        """Every span must lie on the edges of words."""
        firsts, lasts = np.array(pieces.place(spans), int).reshape(-1, 2).T
        cuts = np.array(pieces.cuts)
        parts = np.searchsorted(cuts, firsts, side="right")
        before, after = (
            np.maximum(firsts - 1, cuts[parts - 1]),
            np.minimum(lasts + 1, cuts[parts] - 1),
        )
        starts = pieces.sentence_starts or sentence_starts(document)
        numbers: dict[str, int] = {}
        spellings = [
            [numbers.setdefault(x, len(numbers)) for x in _spellings(document.text[start:end])]
            for start, end, *_ in spans
        ]
        return cls(
            spans,
            np.stack([before, firsts, lasts, after], axis=1),
            np.array(types, int),
            np.searchsorted(starts, [span.start for span in spans], side="right"),
            np.array(spellings, int).reshape(-1, 3),
        )

    def pairs(self, most_pieces: int, most_sentences: float) -> Pairs:
        """They are in the order of their later mentions."""
        later = np.arange(len(self.spans)).repeat(_MOST_EARLIER)
        earlier = later - np.tile(np.arange(1, _MOST_EARLIER + 1), len(self.spans))
        earlier, later = earlier[earlier >= 0], later[earlier >= 0]
        is_near = self.places[later, 1] - self.places[earlier, 1] <= most_pieces
        is_near &= self.sentences[later] - self.sentences[earlier] <= most_sentences
        return np.stack([earlier, later], axis=1)[is_near]

    def cues(self, pairs: Pairs) -> Int[np.ndarray, "pairs cues"]:
        """Rows of one table: how far apart the two are, and how alike in spelling."""
        earlier, later = pairs.T
        a, b = self.spellings[earlier], self.spellings[later]
        abbreviates = (a[:, 0] == b[:, 2]) | (a[:, 2] == b[:, 0])
        cues = [
            np.digitize(self.places[later, 1] - self.places[earlier, 2] - 1, _PIECE_GAPS),
            np.digitize(self.sentences[later] - self.sentences[earlier], _SENTENCE_GAPS),
            np.digitize(later - earlier, _MENTION_GAPS),
            np.select([a[:, 0] == b[:, 0], abbreviates, a[:, 1] == b[:, 1]], [3, 2, 1], 0),
        ]
        return np.stack(cues, axis=1) + np.cumsum([0, *_CUE_SIZES[:-1]])


def sentence_starts(document: Document) -> list[int]:
    """In characters."""
    if document.offsets is None:
        found = find_words(document.text)
        return [found.offsets[index][0] for index in found.sentence_starts]
    offsets, firsts = document.offsets, document.sentence_starts
    firsts = firsts or find_sentence_starts(document.words)
    return [offsets[index][0] for index in firsts if index < len(offsets)]


def pair_logits(
    weights: Mapping[str, Any],
    vectors: Float[Any, "tokens hidden"],
    places: Int[Any, "mentions 4"],
    types: Int[Any, " mentions"],
    pairs: Int[Any, "pairs 2"],
    cues: Int[Any, "pairs cues"],
) -> Float[Any, "pairs outputs"]:
    """Scores each pair from its mentions' boundaries and what lies between them.

    The outputs are each relation forwards, each relation backwards, and then coreference.
    """
    numpy = vectors.__array_namespace__()

    def dense(name: str, *parts: Any) -> Any:
        return numpy.concat(parts, axis=1) @ weights[name]["kernel"] + weights[name]["bias"]

    def mean(starts: Any, stops: Any) -> Any:
        """It is 0 where nothing lies between them."""
        sizes = (stops - starts)[:, None].astype(vectors.dtype)
        return (sums[stops] - sums[starts]) * (sizes > 0) / numpy.maximum(sizes, 1)

    sums = numpy.cumulative_sum(vectors, axis=0, include_initial=True)
    firsts, lasts, earlier, later = places[:, 1], places[:, 2], pairs[:, 0], pairs[:, 1]
    edges = vectors[places].reshape(len(places), -1)
    spans = dense("mentions", edges, mean(firsts, lasts + 1)) + weights["types"]["embedding"][types]
    spans = numpy.maximum(spans, 0)
    a, b, between = spans[earlier], spans[later], mean(lasts[earlier] + 1, firsts[later])
    hidden = dense("hidden", a, b, a * b, between) + weights["cues"]["embedding"][cues].sum(axis=1)
    return dense("output", numpy.maximum(hidden, 0))


def _spellings(text: str) -> tuple[str, str, str]:
    """A plural's ending is left out, so that "HMMs" is like "hidden Markov model"."""
    words = re.findall(r"\w+", text.lower()) or [text]
    initials = "".join(word[0] for word in words) if words[1:] else f" {words[0]}"
    return (
        " ".join(words).removesuffix("s"),
        words[-1].removesuffix("s"),
        initials.removesuffix("s"),
    )
