"""Pairs of mentions: which ones are candidates, and how they are scored.

Training scores the pairs of gold mentions in the compiled step. Prediction scores them on the host
with NumPy, because the number of mentions is known only after the entities have been decoded.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float, Int

from spanbert_jax.document import Document, Span
from spanbert_jax.tasks.spans.entities.tokens import DocumentTokens, sentence_offsets
from spanbert_jax.tasks.spans.pair_scoring import apply_dense, pair_mlp, pool_pairs

Pairs = Int[np.ndarray, "pairs 2"]  # The indices of two mentions, with the earlier one first.

_MAX_EARLIER_MENTIONS = 64  # A mention is paired with at most this many mentions before it.
# The edges of the buckets for the distance between two mentions, in three units.
_TOKEN_BUCKETS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 32, 64)
_SENTENCE_BUCKETS = (1, 2, 3, 5)
_MENTION_BUCKETS = (2, 3, 4, 6)
_SIMILARITY_LEVELS = 4
# A cue is a categorical feature of a pair. All the cues' values share one table of embeddings.
_VALUES_PER_CUE = (
    len(_TOKEN_BUCKETS) + 1,
    len(_SENTENCE_BUCKETS) + 1,
    len(_MENTION_BUCKETS) + 1,
    _SIMILARITY_LEVELS,
)
NUM_CUE_VALUES = sum(_VALUES_PER_CUE)


class Mentions(NamedTuple):
    """A document's mentions, in the order of the text.

    Attributes:
      spans: Each mention's characters and type.
      boundaries: The token before each mention, its first and last tokens, and the token after it.
      types: The index of each mention's type.
      sentences: The number of the sentence that each mention starts in.
      spellings: Ids of each mention's whole text, last word and initials. Equal strings share one.
    """

    spans: Sequence[Span]
    boundaries: Int[np.ndarray, "mentions 4"]
    types: Int[np.ndarray, " mentions"]
    sentences: Int[np.ndarray, " mentions"]
    spellings: Int[np.ndarray, "mentions 3"]

    @classmethod
    def from_spans(
        cls, document: Document, spans: Sequence[Span], types: Sequence[int], tokens: DocumentTokens
    ) -> Self:
        """Collect the token positions, sentence numbers and spellings of a document's mentions.

        Each span must start and end at the edge of a word. `types` holds the index of each span's
        entity type.
        """
        firsts, lasts = np.array(tokens.locate(spans), int).reshape(-1, 2).T
        part_edges = np.array(tokens.part_edges)
        parts = np.searchsorted(part_edges, firsts, side="right")
        before = np.maximum(firsts - 1, part_edges[parts - 1])
        after = np.minimum(lasts + 1, part_edges[parts] - 1)
        sentence_starts = tokens.sentence_starts or sentence_offsets(document)
        ids: dict[str, int] = {}
        spellings = [
            ids.setdefault(spelling, len(ids))
            for span in spans
            for spelling in _spellings(document.text[span.start : span.end])
        ]
        return cls(
            spans,
            np.stack([before, firsts, lasts, after], axis=1),
            np.array(types, int),
            np.searchsorted(sentence_starts, [span.start for span in spans], side="right"),
            np.array(spellings, int).reshape(-1, 3),
        )

    @property
    def firsts(self) -> Int[np.ndarray, " mentions"]:
        """The first token of each mention."""
        return self.boundaries[:, 1]

    @property
    def lasts(self) -> Int[np.ndarray, " mentions"]:
        """The last token of each mention."""
        return self.boundaries[:, 2]

    def pairs_within(self, max_tokens: int, max_sentences: float) -> Pairs:
        """Return the index pairs (earlier, later) of mentions that start near each other.

        They are at most `max_tokens` tokens, `max_sentences` sentences and 64 mentions apart. The
        pairs are ordered by their later mention.
        """
        count = len(self.spans)
        later = np.arange(count).repeat(_MAX_EARLIER_MENTIONS)
        earlier = later - np.tile(np.arange(1, _MAX_EARLIER_MENTIONS + 1), count)
        exists = earlier >= 0
        earlier, later = earlier[exists], later[exists]
        is_near = self.firsts[later] - self.firsts[earlier] <= max_tokens
        is_near &= self.sentences[later] - self.sentences[earlier] <= max_sentences
        return np.stack([earlier, later], axis=1)[is_near]

    def cues(self, pairs: Pairs) -> Int[np.ndarray, "pairs cues"]:
        """Return four categorical features of each pair of mentions, as embedding indices.

        They are the bucketed distance in tokens, in sentences and in mentions, and how alike the
        two are spelt: the same text, an abbreviation, the same last word, or none of those.
        """
        earlier, later = pairs.T
        text, last_word, initials = self.spellings[earlier].T
        later_text, later_last_word, later_initials = self.spellings[later].T
        abbreviates = (text == later_initials) | (initials == later_text)
        similarities = [text == later_text, abbreviates, last_word == later_last_word]
        cues = [
            np.digitize(self.firsts[later] - self.lasts[earlier] - 1, _TOKEN_BUCKETS),
            np.digitize(self.sentences[later] - self.sentences[earlier], _SENTENCE_BUCKETS),
            np.digitize(later - earlier, _MENTION_BUCKETS),
            np.select(similarities, [3, 2, 1], 0),
        ]
        return np.stack(cues, axis=1) + np.cumsum([0, *_VALUES_PER_CUE[:-1]])


def pair_logits(
    weights: Mapping[str, Any],
    vectors: Float[Any, "tokens hidden"],
    boundaries: Int[Any, "mentions 4"],
    types: Int[Any, " mentions"],
    pairs: Int[Any, "pairs 2"],
    cues: Int[Any, "pairs cues"],
) -> Float[Any, "pairs outputs"]:
    """Return the relation and coreference logits of pairs of mentions, in NumPy or in JAX.

    A pair is scored from its two mentions and the text between them.

    Args:
      weights: The parameters of `MentionPairHead`.
      vectors: The encoder's output for the text.
      boundaries: The token before each mention, its first and last tokens, and the token after it.
      types: The index of each mention's type.
      pairs: The pairs to score.
      cues: The embedding indices of each pair's distance and spelling features.

    Returns:
      A logit for each relation from the earlier to the later mention, one for each relation in the
      other direction, and last the logit that the two mentions corefer.
    """

    def relu(values: Any) -> Any:
        return values.__array_namespace__().maximum(values, 0)

    pooled, between = pool_pairs(vectors, boundaries, boundaries[:, 1:3], pairs)
    mentions = relu(apply_dense(weights["mentions"], pooled) + weights["types"]["embedding"][types])
    earlier, later = mentions[pairs[:, 0]], mentions[pairs[:, 1]]
    cue_vectors = weights["cues"]["embedding"][cues].sum(axis=1)
    return pair_mlp(weights, [earlier, later, earlier * later, between], relu, cue_vectors)


def _spellings(text: str) -> tuple[str, str, str]:
    """Return a mention's normalised text, last word and initials.

    A plural's ending is left out, so that "HMMs" matches "hidden Markov model".
    """
    words = re.findall(r"\w+", text.lower()) or [text]
    # A single word has no initials. The space keeps its stand-in from matching any mention's text.
    initials = "".join(word[0] for word in words) if len(words) > 1 else f" {words[0]}"
    return (
        " ".join(words).removesuffix("s"),
        words[-1].removesuffix("s"),
        initials.removesuffix("s"),
    )
