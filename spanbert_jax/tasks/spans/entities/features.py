"""Cuts documents into inputs. A candidate is any run of whole words up to a length in pieces."""

import collections
import dataclasses
import itertools
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Int

from spanbert_jax.data.windows import Window, windows_over
from spanbert_jax.document import Document, Documents, Edges, Span
from spanbert_jax.formats.entities.spans import has_nesting
from spanbert_jax.formats.labels.spelling import distinct_labels, known_label
from spanbert_jax.runtime.console import counted, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tasks.context import Context
from spanbert_jax.tasks.features import Features
from spanbert_jax.tokenizers.base import Ids, Tokenizer
from spanbert_jax.tokenizers.sentences import find_words
from spanbert_jax.tokenizers.spacing import pieces_of_words
from spanbert_jax.tokenizers.words import CONTINUATION_MARK

NO_CANDIDATE, NO_ENTITY = -1, 0  # The classes of the types follow.
Classes = Int[np.ndarray, "tokens widths"]  # Of the span that starts at a token, by its length.


_MOST_TYPES = 1000
_COVERED_SHARE = 0.995  # Of the training entities, by the default length of a candidate.
_LEAST_WIDTHS = 8
_SURVEYED_DOCUMENTS = 200


@dataclasses.dataclass(frozen=True, kw_only=True)
class EntityState:
    labels: list[str] = dataclasses.field(default_factory=list)  # The types.
    max_span_length: int = 1
    nested: bool = False
    by_sentence: bool = False  # Whether the training data came a sentence at a time.
    threshold: float = 0.5
    tags: list[str] | None = None  # A published tagger has only these.


def learn(
    documents: Documents, context: Context[EntityState], tokenizer: Tokenizer
) -> tuple[EntityState, Tokenizer]:
    labels = distinct_labels(x.label for document in documents for x in document.spans or ())
    if not 1 <= len(labels) <= _MOST_TYPES:
        raise UserError(
            f"data.train has {counted(len(labels), 'type')} of entity, and needs from 1 to "
            f"{_MOST_TYPES:,}. Check the files, or set entities.tag_columns."
        )
    pairs = zip(documents, pieces_of(documents, tokenizer, by_sentence=False), strict=True)
    lengths = [x[1] - x[0] + 1 for y, pieces in pairs for x in pieces.place(y.spans or ()) if x]
    usual = np.quantile(lengths or [0], _COVERED_SHARE, method="higher")
    sample = documents[:: max(1, len(documents) // _SURVEYED_DOCUMENTS)]
    state = EntityState(
        labels=labels,
        max_span_length=max(int(usual), _LEAST_WIDTHS),
        nested=any(map(has_nesting, documents)),
        by_sentence=statistics.median(len(find_words(x.text).sentence_starts) for x in sample) <= 1,
    )
    context = dataclasses.replace(context, state=state)
    log.info(
        f"Fine-tuning for {'nested' if may_nest(context) else 'flat'} entities of up to "
        f"{widths_of(context)} pieces: {', '.join(labels)[:300]}."
    )
    return state, tokenizer


def encode(
    documents: Documents, context: Context[EntityState], tokenizer: Tokenizer, with_targets: bool
) -> list[Features]:
    state, template, widths = context.state, context.template, widths_of(context)
    if state.tags:
        cut = [tagger_pieces(document, tokenizer) for document in documents]
    else:
        cut = pieces_of(documents, tokenizer, state.by_sentence)
    labeller, features = Labeller(state.labels, widths), []
    for document, pieces in zip(documents, cut, strict=True):
        windows = list(pieces.windows(template.room(context.config.data.max_length), widths - 1))
        inputs = [template.frame(pieces.ids[window.pieces]) for window in windows]
        classes = None if state.tags else labeller.classes(document, pieces)
        if with_targets and classes is not None:
            targets = ({"classes": _in_window(classes, window)} for window in windows)
            inputs = [x._replace(token_targets=y) for x, y in zip(inputs, targets, strict=True)]
        features.append(Features(inputs, Layout(pieces, windows, classes)))
    for warning in labeller.warnings():
        context.warn(warning)
    return features


def may_nest(context: Context[EntityState]) -> bool:
    chosen = context.config.entities.nested
    return context.state.nested if chosen is None else chosen


def widths_of(context: Context[EntityState]) -> int:
    """The most pieces of a candidate. A window must hold one, and still move on."""
    wanted = context.config.entities.max_span_length or context.state.max_span_length
    return min(wanted, max((context.config.data.max_length - 2) // 2, 1))


class Pieces(NamedTuple):
    """Of a document."""

    ids: Ids
    starts: Ids  # In characters, for the first piece of a word. -1 for the others.
    ends: Ids  # Likewise, for the last.
    cuts: list[int]  # The edges of the parts that are encoded apart.
    sentence_starts: Sequence[int] = ()  # In characters, where they had to be found.

    @classmethod
    def of_words(cls, words: Sequence[list[int]], edges: Sequence[Edges], cuts: list[int]) -> Self:
        """Takes each word's pieces and characters, and the words at which a new part begins."""
        bounds = np.cumsum([0, *map(len, words)])
        starts, ends = np.full((2, bounds[-1]), -1, np.int32)
        starts[bounds[:-1]], ends[bounds[1:] - 1] = np.array(edges, np.int32).reshape(-1, 2).T
        ids = np.fromiter(itertools.chain.from_iterable(words), np.int32)
        return cls(ids, starts, ends, bounds[[*cuts, -1]].tolist())

    def windows(self, room: int, reach: int) -> Iterator[Window]:
        for start, stop in itertools.pairwise(self.cuts):
            for window in windows_over(stop - start, room, reach):
                yield Window(*(slice(x.start + start, x.stop + start) for x in window))

    def place(self, spans: Sequence[Span]) -> list[Edges | None]:
        """Each span's first and last piece, or None if it is off a word's edge."""
        firsts, lasts = (dict(zip(x.tolist(), itertools.count())) for x in (self.starts, self.ends))
        return [
            (firsts[x.start], lasts[x.end]) if x.start in firsts and x.end in lasts else None
            for x in spans
        ]


class Layout(NamedTuple):
    pieces: Pieces
    windows: list[Window]
    classes: Classes | None  # A published tagger has no candidates.


def pieces_of(
    documents: Sequence[Document], tokenizer: Tokenizer, by_sentence: bool
) -> list[Pieces]:
    """Text that came as words keeps its sentences. Other text is cut into them if `by_sentence`."""
    words: list[str] = []
    spaces, firsts, parsed = [], [], []
    for document in documents:
        text, edges, cuts, starts = document.text, document.offsets, [0], []
        if edges is None:
            edges, sentences = _words_of(text)
            cuts = sentences if by_sentence else cuts
            starts = [edges[index][0] for index in sentences]
        cuts = cuts if edges else []
        firsts += [len(words) + cut for cut in cuts]
        words += [text[start:end] for start, end in edges]
        spaces += [text[start - 1 : start].isspace() for start, _ in edges]
        parsed.append((edges, cuts, starts))
    for first in firsts:
        spaces[first] = False
    encoded = iter(pieces_of_words(words, spaces, tokenizer, firsts))
    return [
        Pieces.of_words(list(itertools.islice(encoded, len(edges))), edges, cuts)._replace(
            sentence_starts=starts
        )
        for edges, cuts, starts in parsed
    ]


def tagger_pieces(document: Document, tokenizer: Tokenizer) -> Pieces:
    """Running text gets the tokenizer's own words, as it does in transformers' pipeline."""
    if document.offsets is not None:
        return _pieces_of_given_words(document, tokenizer)
    ((ids, offsets),) = tokenizer.encode_with_offsets([document.text])
    if tokenizer.style == "wordpiece":
        opens = np.array([not tokenizer.pieces[x].startswith(CONTINUATION_MARK) for x in ids], bool)
    else:
        opens = tokenizer.word_starts(ids)
    opens[:1] = True
    starts, ends = np.where([opens, np.roll(opens, -1)], offsets.T, -1)
    return Pieces(ids, starts, ends, [0, len(ids)])


def _pieces_of_given_words(document: Document, tokenizer: Tokenizer) -> Pieces:
    """Each word is encoded by itself, as with transformers' `is_split_into_words`."""
    edges = document.offsets or ()
    encoded = tokenizer.encode([document.text[start:end] for start, end in edges])
    words = [ids.tolist() or [tokenizer.special.unknown] for ids in encoded]
    return Pieces.of_words(words, edges, [0] if edges else [])


def _words_of(text: str) -> tuple[list[Edges], list[int]]:
    """And the sentences' starts. An initial's stop stands apart, so "vitamin D" can end early."""
    found, firsts = find_words(text), []
    edges: list[Edges] = []
    for word, (start, end) in zip(found.words, found.offsets, strict=True):
        firsts.append(len(edges))
        is_initial = len(word) == 2 and word[1] == "."
        edges += [(start, start + 1), (start + 1, end)] if is_initial else [(start, end)]
    return edges, [firsts[index] for index in found.sentence_starts]


class Labeller:
    """Gives each candidate its class, and notes the entities that cannot be candidates."""

    def __init__(self, labels: Sequence[str], widths: int) -> None:
        self._labels, self._widths = labels, widths
        self._missed: dict[str, list[str]] = collections.defaultdict(list)

    def classes(self, document: Document, pieces: Pieces) -> Classes:
        """A row for each piece of the document."""
        count = len(pieces.ids)
        lasts = np.arange(count)[:, None] + np.arange(self._widths)
        limits = np.repeat(pieces.cuts[1:], np.diff(pieces.cuts))[:, None]
        closes = pieces.ends[np.minimum(lasts, count - 1)] >= 0
        is_candidate = (pieces.starts >= 0)[:, None] & closes & (lasts < limits)
        classes = np.where(is_candidate, np.int16(NO_ENTITY), np.int16(NO_CANDIDATE))
        spans = document.spans or ()
        for span, place in zip(spans, pieces.place(spans) if spans else (), strict=True):
            label = known_label(span.label, self._labels)
            first, width = (place[0], place[1] - place[0]) if place else (0, 0)
            if span.gaps:
                continue  # The reader has reported it.
            if place is None:
                reason = "is off a word's edge"
            elif width >= self._widths:
                reason = f"is longer than entities.max_span_length ({self._widths} pieces)"
            elif label is None:
                reason = "is of a type that the model does not have"
            elif classes[first, width] == NO_CANDIDATE:
                reason = "crosses the end of a sentence"
            elif classes[first, width] != NO_ENTITY:
                reason = "has a second type"
            else:
                classes[first, width] = 1 + self._labels.index(label)
                continue
            shown = document.text[span.start : span.end][:40]
            self._missed[reason].append(f"{document.location}: {shown!r}")
        return classes

    def warnings(self) -> Iterator[str]:
        for reason, (first, *others) in self._missed.items():
            yield f"{first} {reason} ({1 + len(others):,} in all), so it counts against recall."


def _in_window(classes: Classes, window: Window) -> Classes:
    """A row for each token of the window's input, in which only its own pieces start a span."""
    size = window.pieces.stop - window.pieces.start + 2
    own = np.full((size, classes.shape[1]), NO_CANDIDATE, classes.dtype)
    own[window.own_tokens] = classes[window.own]
    return own
