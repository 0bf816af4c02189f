"""Labels the candidate spans. A candidate is any run of whole words up to a length in tokens."""

import collections
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Int

from spanbert_jax.document import Coverage, Document
from spanbert_jax.formats.entities.coverage import covers_type
from spanbert_jax.formats.labels.spelling import known_label
from spanbert_jax.tasks.spans.entities.tokens import DocumentTokens

# The class of each span, by its first token and its width (its number of tokens minus one).
Classes = Int[np.ndarray, "tokens widths"]
NO_CANDIDATE = -1  # The span is left out of the loss, and is never predicted.
NO_ENTITY = 0  # The classes of the entity types follow this one.
# These two occur only with partial labels. Such spans may be predicted like any other candidate.
UNKNOWN = -2  # Nothing is known about the span, so it is left out of the loss.
REJECTED = -2  # A span that is only known not to have the class `c` is marked `REJECTED - c`.
# Which classes a document was not annotated for. Its spans without an entity may have any of them.
OpenClasses = Bool[np.ndarray, " classes"]

_MAX_QUOTED_CHARACTERS = 40


def possible_classes(classes: Any, open_classes: Any) -> Any:
    """Return, for each span and each entity class, whether the gold annotation allows it.

    The loss is the negative log of the total probability of the allowed classes. With complete
    labels only the gold class is allowed, so that is the usual cross-entropy.

    Args:
      classes: The spans' gold classes, as a NumPy or JAX array of any shape. Negative values stand
        for spans whose class is unknown, or is known only not to be one particular class.
      open_classes: A mask of the classes that the document was not annotated for, which a span
        without a gold entity may therefore have. Its leading axes broadcast against `classes`.
    """
    indices, gold = np.arange(open_classes.shape[-1]), classes[..., None]
    is_undecided = (gold < NO_ENTITY) & ((gold >= REJECTED) | (gold != REJECTED - indices))
    return (gold == indices) | ((gold == NO_ENTITY) & open_classes) | is_undecided


class CandidateLabeller:
    """Gives each candidate span its gold class, and collects the entities that are no candidate.

    Args:
      labels: The model's entity types.
      num_widths: The number of tokens in the longest candidate.
    """

    def __init__(self, labels: Sequence[str], num_widths: int) -> None:
        """Set up the labelling of spans of up to `num_widths` tokens with the types `labels`."""
        self._labels = labels
        self._num_widths = num_widths
        # The places of the entities that cannot be found, by the cause and its remedy.
        self._missed: dict[tuple[str, str], list[str]] = collections.defaultdict(list)

    def gold_classes(self, document: Document, tokens: DocumentTokens) -> Classes:
        """Return the training target of every span, indexed by [first token, length - 1].

        It is 0 for no entity, 1 plus the index of the type for a gold entity, and negative for a
        span that cannot be an entity or whose label is not fully known. Gold entities that the
        model cannot predict are collected for `warnings`.
        """
        classes = self._unlabelled_candidates(tokens)
        spans = document.spans or ()
        for span, place in zip(spans, tokens.locate(spans), strict=True):
            if span.gaps:
                continue  # The reader has already reported discontinuous entities.
            label = known_label(span.label, self._labels)
            first, width = (place[0], place[1] - place[0]) if place else (0, 0)
            if place is None:
                problem = "starts or ends inside a word", "Correct its offsets in that file"
            elif width >= self._num_widths:
                problem = (
                    f"is longer than entities.max_span_length ({self._num_widths} tokens)",
                    "Raise entities.max_span_length, to at most half of data.max_length",
                )
            elif label is None:
                problem = (
                    "is of a type that the model does not have",
                    "Train the model on data that has this type",
                )
            elif classes[first, width] == NO_CANDIDATE:
                problem = (
                    "crosses the end of a sentence",
                    "Check whether a full stop inside it was taken for the end of a sentence",
                )
            elif classes[first, width] != NO_ENTITY:
                problem = "has a second type", "Give each span only one type in that file"
            else:
                classes[first, width] = 1 + self._labels.index(label)
                continue
            quoted = document.text[span.start : span.end]
            if len(quoted) > _MAX_QUOTED_CHARACTERS:
                quoted = quoted[:_MAX_QUOTED_CHARACTERS] + "..."
            self._missed[problem].append(f"{document.location}: the entity {quoted!r}")
        if document.coverage:
            self._mark_unannotated(classes, document.coverage, tokens)
        return classes

    def open_classes(self, document: Document) -> OpenClasses:
        """Return a mask of the entity types that a partly labelled document was not annotated for.

        Its first entry stands for "no entity", and is always false.
        """
        if document.coverage is None:
            return np.zeros(1 + len(self._labels), bool)
        is_open = (not covers_type(document.coverage, label) for label in self._labels)
        return np.array([False, *is_open])

    def warnings(self) -> Iterator[str]:
        """Yield a warning for each reason why some gold entities seen so far can't be predicted."""
        for (cause, remedy), places in self._missed.items():
            yield (
                f"{places[0]} {cause} ({len(places):,} in all). The model cannot find such an "
                f"entity, so it counts against recall. {remedy}."
            )

    def _mark_unannotated(
        self, classes: Classes, coverage: Coverage, tokens: DocumentTokens
    ) -> None:
        """Update the span targets `classes` of a partly annotated document, in place.

        A span without an entity that lies outside the annotated ranges becomes UNKNOWN, which the
        loss ignores. Where an annotator rejected one type for an otherwise unknown span, the target
        rules out only that type.
        """
        if coverage.ranges is not None:
            # The end of the farthest range in which each token starts.
            reach = np.full(len(tokens.ids), -1)
            for start, end in coverage.ranges:
                reach[tokens.starts >= start] = np.maximum(reach[tokens.starts >= start], end)
            lasts = np.arange(len(tokens.ids))[:, None] + np.arange(self._num_widths)
            is_outside = tokens.ends[np.minimum(lasts, len(tokens.ids) - 1)] > reach[:, None]
            classes[is_outside & (classes == NO_ENTITY)] = UNKNOWN
        for span, place in zip(coverage.rejected, tokens.locate(coverage.rejected), strict=True):
            label = known_label(span.label, self._labels)
            if place and label and (width := place[1] - place[0]) < self._num_widths:
                current = classes[place[0], width]
                if current == UNKNOWN or (
                    current == NO_ENTITY and not covers_type(coverage, label)
                ):
                    classes[place[0], width] = REJECTED - (1 + self._labels.index(label))

    def _unlabelled_candidates(self, tokens: DocumentTokens) -> Classes:
        """Return the initial target of every span, indexed by [first token, length - 1].

        It is NO_ENTITY if the span consists of whole words and stays within one separately encoded
        part of the text, such as a sentence. Any other span gets NO_CANDIDATE, and is never
        predicted.
        """
        count = len(tokens.ids)
        lasts = np.arange(count)[:, None] + np.arange(self._num_widths)
        part_ends = np.repeat(tokens.part_edges[1:], np.diff(tokens.part_edges))[:, None]
        starts_word = (tokens.starts >= 0)[:, None]
        ends_word = tokens.ends[np.minimum(lasts, count - 1)] >= 0
        is_candidate = starts_word & ends_word & (lasts < part_ends)
        return np.where(is_candidate, np.int16(NO_ENTITY), np.int16(NO_CANDIDATE))
