"""Labels the candidate spans. A candidate is any run of whole words up to a length in tokens."""

import collections
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Int

from spanbert_jax.document import Document
from spanbert_jax.formats.labels.spelling import known_label
from spanbert_jax.tasks.spans.entities.tokens import DocumentTokens

# The class of each span, by its first token and its width (its number of tokens minus one).
Classes = Int[np.ndarray, "tokens widths"]
NO_CANDIDATE = -1  # The span is left out of the loss, and is never predicted.
NO_ENTITY = 0  # The classes of the entity types follow this one.

_MAX_QUOTED_CHARACTERS = 40


class CandidateLabeller:
    """Gives each candidate span its gold class, and collects the entities that are no candidate.

    Args:
      labels: The model's entity types.
      num_widths: The number of tokens in the longest candidate.
    """

    def __init__(self, labels: Sequence[str], num_widths: int) -> None:
        self._labels = labels
        self._num_widths = num_widths
        # The places of the entities that cannot be found, by the cause and its remedy.
        self._missed: dict[tuple[str, str], list[str]] = collections.defaultdict(list)

    def gold_classes(self, document: Document, tokens: DocumentTokens) -> Classes:
        """Return the class of every span of a document, according to its gold entities."""
        classes = self._unlabelled_candidates(tokens)
        spans = document.spans or ()
        for span, place in zip(spans, tokens.locate(spans), strict=True):
            if span.gaps:
                continue  # The reader has already reported discontinuous entities.
            label = known_label(span.label, self._labels)
            first, width = (place[0], place[1] - place[0]) if place else (0, 0)
            if place is None:
                problem = "starts or ends inside a word", "Correct its offsets"
            elif width >= self._num_widths:
                problem = (
                    f"is longer than entities.max_span_length ({self._num_widths} tokens)",
                    "Raise that key, to at most half of data.max_length",
                )
            elif label is None:
                problem = "is of a type that the model does not have", "Train with that type"
            elif classes[first, width] == NO_CANDIDATE:
                problem = "crosses the end of a sentence", "Check the punctuation inside it"
            elif classes[first, width] != NO_ENTITY:
                problem = "has a second type", "Give each span only one type"
            else:
                classes[first, width] = 1 + self._labels.index(label)
                continue
            quoted = document.text[span.start : span.end][:_MAX_QUOTED_CHARACTERS]
            self._missed[problem].append(f"{document.location}: the entity {quoted!r}")
        return classes

    def warnings(self) -> Iterator[str]:
        """Yield one warning for each reason why some gold entities cannot be found."""
        for (cause, remedy), places in self._missed.items():
            yield (
                f"{places[0]} {cause} ({len(places):,} in all). The model cannot find such an "
                f"entity, so it counts against recall. {remedy}."
            )

    def _unlabelled_candidates(self, tokens: DocumentTokens) -> Classes:
        """Return NO_ENTITY for the runs of whole words within one part, else NO_CANDIDATE."""
        count = len(tokens.ids)
        lasts = np.arange(count)[:, None] + np.arange(self._num_widths)
        part_ends = np.repeat(tokens.part_edges[1:], np.diff(tokens.part_edges))[:, None]
        starts_word = (tokens.starts >= 0)[:, None]
        ends_word = tokens.ends[np.minimum(lasts, count - 1)] >= 0
        is_candidate = starts_word & ends_word & (lasts < part_ends)
        return np.where(is_candidate, np.int16(NO_ENTITY), np.int16(NO_CANDIDATE))
