"""Cuts a document into segments for the encoder, and lays a run of them out as one row."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Integer

from spanbert_jax.config.coref import CorefConfig
from spanbert_jax.config.schema import Config
from spanbert_jax.document import Document
from spanbert_jax.tasks.coref.pieces import cuts, sentence_edges, word_pieces
from spanbert_jax.tokenizers.base import Ids, SpecialIds, Tokenizer
from spanbert_jax.tokenizers.template import Template

Row = dict[str, np.ndarray]

# So that a short text still has room for all of its mentions.
_LEAST_SPANS = 24
_SHORT_LENGTH = 128


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class Segmented:
    """A document in pieces. Each `*_starts` ends with the number of pieces."""

    ids: Ids
    special: SpecialIds
    word_starts: Integer[np.ndarray, " words"]
    sentence_starts: Integer[np.ndarray, " sentences"]  # Every segment's start is among them.
    segment_starts: Integer[np.ndarray, " segments"]
    speakers: Integer[np.ndarray, " pieces"]
    genre: int  # -1 if unknown.
    mentions: Integer[np.ndarray, "mentions 3"]  # Gold candidates: start, end, cluster from 1.
    unreachable: int  # Gold mentions that are no candidates.

    @property
    def segments(self) -> int:
        return len(self.segment_starts) - 1


class Excerpt(NamedTuple):
    """A run of a document's segments, which the model sees together."""

    document: Segmented
    segments: range

    @property
    def edges(self) -> Integer[np.ndarray, " edges"]:
        return self.document.segment_starts[self.segments.start : self.segments.stop + 1]


class Shape(NamedTuple):
    segments: int
    length: int

    def slots(self, config: CorefConfig) -> int:
        """The room for the kept spans of a full row."""
        return spans_to_keep(self.segments * (self.length - 2), config)


def segmented(
    document: Document, tokenizer: Tokenizer, config: Config, genres: list[str], running_text: bool
) -> Segmented:
    room = Template(tokenizer.special).room(config.data.max_length)
    pieces = word_pieces(document, tokenizer, running_text)
    sizes = np.array(list(map(len, pieces)), int)
    word_starts = np.concatenate([[0], np.cumsum(sizes)])

    sentence_starts = word_starts[sentence_edges(document)]
    segment_starts = np.array(list(cuts(sentence_starts, word_starts, room)))
    sentence_starts = np.union1d(sentence_starts, segment_starts)

    gold = [
        (word_starts[start], word_starts[end], number)
        for number, cluster in enumerate(document.clusters or [], 1)
        for start, end in cluster
    ]
    mentions = np.array(gold, int).reshape(-1, 3)
    starts, ends, _ = mentions.T
    fits = ends <= np.minimum(starts + config.coref.max_span_length, _next(sentence_starts, starts))
    speakers = np.unique(document.speakers or [""] * len(pieces), return_inverse=True)[1]
    return Segmented(
        ids=np.array(list(itertools.chain(*pieces)), np.int32),
        special=tokenizer.special,
        word_starts=word_starts,
        sentence_starts=sentence_starts,
        segment_starts=segment_starts,
        speakers=speakers.repeat(sizes),
        genre=genres.index(document.genre) if document.genre in genres else -1,
        mentions=mentions[fits],
        unreachable=int((~fits).sum()),
    )


def shape_for(windows: Sequence[Excerpt], most_segments: int, length: int) -> Shape:
    """One of a few shapes, each of which compiles once."""
    segments = max(len(window.segments) for window in windows)
    if segments == 1 and all(np.ptp(window.edges) + 2 <= _SHORT_LENGTH for window in windows):
        return Shape(1, min(length, _SHORT_LENGTH))
    return Shape(min(1 << (segments - 1).bit_length(), most_segments), length)


def all_shapes(most_segments: int, length: int) -> set[Shape]:
    counts = (min(1 << n, most_segments) for n in range(most_segments.bit_length() + 1))
    return {Shape(1, min(length, _SHORT_LENGTH)), *(Shape(count, length) for count in counts)}


def spans_to_keep(pieces: int, config: CorefConfig) -> int:
    return max(math.floor(round(config.spans_per_piece * pieces, 6)), _LEAST_SPANS)


def fill_row(window: Excerpt | None, shape: Shape, config: CorefConfig) -> Row:
    """Span arrays are indexed by the span's first token, and then by its length less one."""
    widths = config.max_span_length
    row: Row = {
        **{name: np.zeros(shape, np.int32) for name in ("tokens", "segment_ids", "speakers")},
        "is_candidate": np.zeros((*shape, widths), bool),
        "clusters": np.zeros((*shape, widths), np.int32),
        "spans_to_keep": np.array(spans_to_keep(np.ptp(window.edges), config) if window else 0),
        "slots": np.zeros(shape.slots(config), bool),  # Only its size counts.
        "genre": np.array(window.document.genre if window else -1),
    }
    if window is None:
        return row
    document = window.document
    for segment, (first, stop) in enumerate(itertools.pairwise(window.edges)):
        text, framed = slice(1, 1 + stop - first), slice(2 + stop - first)
        ids = document.ids[first:stop]
        row["tokens"][segment, framed] = [document.special.cls, *ids, document.special.sep]
        row["segment_ids"][segment, framed] = 1
        row["speakers"][segment, text] = document.speakers[first:stop]

        starts = np.arange(first, stop)[:, None]
        ends = starts + 1 + np.arange(widths)
        words = document.word_starts[
            slice(*np.searchsorted(document.word_starts, [first, stop + 1]))
        ]
        in_sentence = ends <= _next(document.sentence_starts, starts)
        row["is_candidate"][segment, text] = (
            in_sentence & np.isin(starts, words) & np.isin(ends, words)
        )

        own = (first <= document.mentions[:, 0]) & (document.mentions[:, 0] < stop)
        starts, ends, clusters = document.mentions[own].T
        row["clusters"][segment, 1 + starts - first, ends - starts - 1] = clusters
    return row


def stack_rows(
    windows: Sequence[Excerpt], positions: np.ndarray, shape: Shape, config: CorefConfig
) -> Row:
    """The rows at some places of a batch. Places beyond the windows get empty rows."""
    rows = [fill_row(windows[n] if n < len(windows) else None, shape, config) for n in positions]
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def _next(edges: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """The first edge after each place."""
    return edges[np.searchsorted(edges, positions, "right")]
