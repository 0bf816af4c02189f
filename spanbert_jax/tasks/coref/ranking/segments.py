"""Cuts a document into segments for the encoder, and builds the ranker's inputs from them."""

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
from spanbert_jax.inference.runner import Arrays
from spanbert_jax.tasks.coref.tokens import segment_boundaries, tokens_by_word
from spanbert_jax.tasks.coref.words import split_text
from spanbert_jax.tokenizers.base import Ids, SpecialIds, Tokenizer
from spanbert_jax.tokenizers.template import Template

_MIN_KEPT_SPANS = 24  # So that a short text still has room for all of its mentions.
_SHORT_SEGMENT_LENGTH = 128


@dataclasses.dataclass(frozen=True, kw_only=True, eq=False)
class SegmentedDocument:
    """A tokenised document as the ranker reads it. All positions count in tokens.

    Attributes:
        ids: The token ids, without special tokens.
        special: The ids of the tokenizer's special tokens.
        word_starts: The start of each word, followed by the number of tokens.
        sentence_starts: The same for sentences. A segment's start also begins a sentence.
        segment_starts: The same for segments.
        speakers: A number for the speaker of each token.
        genre: The index of the document's genre among those of the model, or -1 if it is unknown.
        mentions: The start, the end and the cluster (from 1) of each reachable gold mention.
        unreachable: The number of gold mentions that are too long or that cross a sentence.
    """

    ids: Ids
    special: SpecialIds
    word_starts: Integer[np.ndarray, " words"]
    sentence_starts: Integer[np.ndarray, " sentences"]
    segment_starts: Integer[np.ndarray, " segments"]
    speakers: Integer[np.ndarray, " tokens"]
    genre: int
    mentions: Integer[np.ndarray, "mentions 3"]
    unreachable: int

    @property
    def segment_count(self) -> int:
        """The number of segments, which is 0 for an empty document."""
        return len(self.segment_starts) - 1


class Window(NamedTuple):
    """Consecutive segments of a document, which the model sees together."""

    document: SegmentedDocument
    segments: range

    @property
    def edges(self) -> Integer[np.ndarray, " edges"]:
        """The first token of each of the window's segments, followed by the end of the last."""
        return self.document.segment_starts[self.segments.start : self.segments.stop + 1]

    @property
    def token_count(self) -> int:
        """The number of tokens in the window, without special tokens."""
        return int(np.ptp(self.edges))


class Shape(NamedTuple):
    """The size to which a window is padded: a number of segments, and the length of each."""

    segments: int
    length: int

    def max_kept_spans(self, config: CorefConfig) -> int:
        """Return how many candidate mentions survive pruning in an input that fills this shape."""
        return count_kept_spans(self.segments * (self.length - 2), config)


def segment_document(
    document: Document, tokenizer: Tokenizer, config: Config, genres: list[str], running_text: bool
) -> SegmentedDocument:
    """Tokenise a document for the span-ranking coreference model, and cut it into segments.

    Each segment fits into `data.max_length` tokens. Gold mentions are converted to token offsets.

    Args:
        document: The document, with or without gold clusters.
        tokenizer: The model's tokenizer.
        config: The model's config.
        genres: The genres that the model was trained on.
        running_text: If true, a word gets the tokens that it has within its sentence. If false,
            it is tokenised as if it began a text.
    """
    text = split_text(document)
    tokens = tokens_by_word(text, tokenizer, running_text)
    word_lengths = np.array(list(map(len, tokens)), int)
    word_starts = np.concatenate([[0], np.cumsum(word_lengths)])

    max_tokens = Template(tokenizer.special).max_text_tokens(config.data.max_length)
    sentence_starts = word_starts[text.sentence_edges]
    segment_starts = np.array(list(segment_boundaries(sentence_starts, word_starts, max_tokens)))
    sentence_starts = np.union1d(sentence_starts, segment_starts)

    gold = [
        (word_starts[start], word_starts[end], number)
        for number, cluster in enumerate(text.clusters or [], 1)
        for start, end in cluster
    ]
    mentions = np.array(gold, int).reshape(-1, 3)
    starts, ends, _ = mentions.T
    limits = np.minimum(starts + config.coref.max_span_length, _next_edge(sentence_starts, starts))
    is_reachable = ends <= limits
    speakers = np.unique(text.speakers or [""] * len(tokens), return_inverse=True)[1]
    return SegmentedDocument(
        ids=np.array(list(itertools.chain(*tokens)), np.int32),
        special=tokenizer.special,
        word_starts=word_starts,
        sentence_starts=sentence_starts,
        segment_starts=segment_starts,
        speakers=speakers.repeat(word_lengths),
        genre=genres.index(text.genre) if text.genre in genres else -1,
        mentions=mentions[is_reachable],
        unreachable=int((~is_reachable).sum()),
    )


def choose_shape(windows: Sequence[Window], max_segments: int, max_length: int) -> Shape:
    """Return the size (segment count, segment length) to which a batch of windows is padded.

    It is the smallest of the few sizes in `all_shapes` that holds every window.
    """
    segments = max(len(window.segments) for window in windows)
    are_short = all(window.token_count + 2 <= _SHORT_SEGMENT_LENGTH for window in windows)
    if segments == 1 and are_short:
        return Shape(1, min(max_length, _SHORT_SEGMENT_LENGTH))
    return Shape(min(1 << (segments - 1).bit_length(), max_segments), max_length)


def all_shapes(max_segments: int, max_length: int) -> set[Shape]:
    """Return every (segment count, segment length) to which an input may be padded.

    There is one short segment, and full segments in powers of two up to `max_segments`.

    Keeping to these few shapes keeps the number of compilations small.
    """
    counts = (min(1 << power, max_segments) for power in range(max_segments.bit_length() + 1))
    short = Shape(1, min(max_length, _SHORT_SEGMENT_LENGTH))
    return {short, *(Shape(count, max_length) for count in counts)}


def count_kept_spans(tokens: int, config: CorefConfig) -> int:
    """Return how many candidate mentions survive pruning in an input of `tokens` tokens.

    That is `config.spans_per_piece` for each token, but never less than a small minimum.
    """
    return max(math.floor(round(config.spans_per_piece * tokens, 6)), _MIN_KEPT_SPANS)


def window_arrays(window: Window | None, shape: Shape, config: CorefConfig) -> Arrays:
    """Return the coreference model's inputs and targets for one window, padded to `shape`.

    The arrays of spans are indexed by segment, by first token, and by length minus one.

    A window is a run of a document's segments. If it is None, the arrays hold only padding.
    """
    max_width = config.max_span_length
    arrays: Arrays = {
        **{name: np.zeros(shape, np.int32) for name in ("tokens", "segment_ids", "speakers")},
        "is_candidate": np.zeros((*shape, max_width), bool),
        "clusters": np.zeros((*shape, max_width), np.int32),
        "spans_to_keep": np.array(count_kept_spans(window.token_count, config) if window else 0),
        "slots": np.zeros(shape.max_kept_spans(config), bool),  # Only its size is used.
        "genre": np.array(window.document.genre if window else -1),
    }
    if window is None:
        return arrays
    document = window.document
    for segment, (first, stop) in enumerate(itertools.pairwise(window.edges)):
        text, with_special_tokens = slice(1, 1 + stop - first), slice(2 + stop - first)
        ids = [document.special.cls, *document.ids[first:stop], document.special.sep]
        arrays["tokens"][segment, with_special_tokens] = ids
        arrays["segment_ids"][segment, with_special_tokens] = 1
        arrays["speakers"][segment, text] = document.speakers[first:stop]

        # A candidate consists of whole words of one sentence.
        starts = np.arange(first, stop)[:, None]
        ends = starts + 1 + np.arange(max_width)
        word_edges = document.word_starts[
            slice(*np.searchsorted(document.word_starts, [first, stop + 1]))
        ]
        in_sentence = ends <= _next_edge(document.sentence_starts, starts)
        arrays["is_candidate"][segment, text] = (
            in_sentence & np.isin(starts, word_edges) & np.isin(ends, word_edges)
        )

        in_segment = (first <= document.mentions[:, 0]) & (document.mentions[:, 0] < stop)
        starts, ends, clusters = document.mentions[in_segment].T
        arrays["clusters"][segment, 1 + starts - first, ends - starts - 1] = clusters
    return arrays


def batch_windows(
    windows: Sequence[Window], indices: np.ndarray, shape: Shape, config: CorefConfig
) -> Arrays:
    """Build a batch from the inputs and targets of `windows[i]` for each `i` in `indices`.

    Every window is padded to `shape`. An index past the last window gives an example of padding.
    """
    examples = [
        window_arrays(windows[index] if index < len(windows) else None, shape, config)
        for index in indices
    ]
    return {name: np.stack([example[name] for example in examples]) for name in examples[0]}


def _next_edge(edges: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return, for each position, the first of the sorted `edges` that is greater than it."""
    return edges[np.searchsorted(edges, positions, "right")]
