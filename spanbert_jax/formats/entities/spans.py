"""Checks, orders and layers typed spans, and converts between words and characters."""

import bisect
import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from spanbert_jax.data.json_files import is_number_pair
from spanbert_jax.document import Document, Edges, Relation, Span, Words
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.sentences import find_words
from spanbert_jax.tokenizers.spacing import spaces_before

Link = tuple[Hashable, Hashable, str]  # The keys of a relation's two spans, and its label.

# The Penn Treebank's escapes for brackets.
BRACKETS = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}


def running_text(words: Sequence[str]) -> tuple[str, list[Edges]]:
    """Join words with the spaces that a writer would use, and return the text and their offsets."""
    parts, offsets, end = [], [], 0
    for word, has_space in zip(words, spaces_before(words), strict=True):
        word = word or " "
        parts.append(f" {word}" if has_space else word)
        end += len(parts[-1])
        offsets.append((end - len(word), end))
    return "".join(parts), offsets


def checked_span(text: str, start: int, end: int, label: str, location: str) -> Span:
    """Return a span, after checking that it has a type and covers some of the text."""
    if not 0 <= start < end <= len(text) or not text[start:end].strip() or not label.strip():
        raise UserError(
            f"{location}: the span {start}-{end} ({label!r}) is empty, has no type, or is not "
            f"within the text's {len(text):,} characters. Correct its offsets or its type."
        )
    return Span(start, end, label.strip())


def read_edges(value: Any, text: str, location: str, may_be_empty: bool = False) -> list[Edges]:
    """Parse a JSON list of [start, end] pairs, and check that each lies within the text.

    With `may_be_empty`, a start may equal its end.
    """
    pairs: list[Any] = value if isinstance(value, list) else [None]
    for pair in pairs:
        is_within = is_number_pair(pair) and 0 <= pair[0] <= pair[1] <= len(text)
        if not is_within or (pair[0] == pair[1] and not may_be_empty):
            raise UserError(
                f"{location}: {str(value)[:60]} must be a list of [start, end] pairs within the "
                f"text's {len(text):,} characters. Correct it."
            )
    return [(start, end) for start, end in value]


def resolve_relations(
    links: Iterable[Link], spans: Mapping[Any, Span], location: str
) -> tuple[Relation, ...]:
    """Turn (subject's key, object's key, label) triples into relations between `spans[key]`.

    An unknown key is an error.
    """
    relations = []
    for subject, target, label in links:
        if subject not in spans or target not in spans:
            raise UserError(
                f"{location}: the relation {label!r} from {subject} to {target} names an entity "
                "that is not there. Remove the relation, or add the entity."
            )
        relations.append(Relation(spans[subject], spans[target], label))
    return tuple(relations)


def with_words(document: Document) -> Document:
    """Return the document divided into words, with a word boundary at each edge of an annotation.

    A document that has words keeps them, except that a word is split if a span ends inside it.
    """
    text, words = document.text, document.words
    annotated = [span[:2] for span in document.spans or ()]
    annotated += itertools.chain.from_iterable(document.clusters or ())
    if words is None or not _covers_spans(words, document):
        found = find_words(text)
        # The rules may end a sentence within a name, such as "Yahoo! Japan".
        covered = {position for start, end in annotated for position in range(start + 1, end)}
        starts = (found.offsets[index][0] for index in found.sentence_starts)
        words = Words(
            found.offsets,
            sentence_starts=[start for start in starts if start not in covered],
            paragraph_starts=sorted(found.offsets[index][0] for index in found.paragraph_starts),
        )
    cuts = sorted(set(itertools.chain.from_iterable(annotated)))
    offsets: list[Edges] = []
    for start, end in words.offsets:
        inside = cuts[bisect.bisect_right(cuts, start) : bisect.bisect_left(cuts, end)]
        offsets += itertools.pairwise([start, *inside, end])
    if len(offsets) > len(words.offsets):
        words = words._replace(offsets=offsets, speakers=None)
    return document.replace(words=words)


def _covers_spans(words: Words, document: Document) -> bool:
    """Return whether every span of a document begins and ends within one of the words."""
    starts = [start for start, _ in words.offsets]
    for span in document.spans or ():
        for position in (span.start, span.end - 1):
            index = bisect.bisect_right(starts, position) - 1
            if index < 0 or words.offsets[index][1] <= position:
                return False
    return True


class WordIndex:
    """Converts a document's character offsets to word indices."""

    def __init__(self, document: Document) -> None:
        """Index a document's word offsets, for converting character offsets to word indices."""
        self._sentence_starts = document.words.sentence_starts if document.words else ()
        self._starts = [start for start, _ in document.word_offsets]
        self._ends = [end for _, end in document.word_offsets]

    def word_at(self, start: int) -> int:
        """Return the index of the first word that begins at or after a character."""
        return bisect.bisect_left(self._starts, start)

    def words_of(self, start: int, end: int) -> Edges:
        """Convert character offsets at word boundaries to word indices, with an exclusive end."""
        return self.word_at(start), bisect.bisect_right(self._ends, end)

    def sentences(self) -> list[Edges]:
        """Return each sentence's first word index and exclusive end.

        If the sentences are unknown, the whole text is one sentence.
        """
        firsts = {0, *map(self.word_at, self._sentence_starts), len(self._starts)}
        return list(itertools.pairwise(sorted(firsts)))


def without_edge_spaces(text: str, span: Span) -> Span:
    """Shrink a span to exclude white space at its edges, which a mouse selection often includes."""
    covered = text[span.start : span.end]
    return span._replace(
        start=span.end - len(covered.lstrip()), end=span.start + len(covered.rstrip())
    )


def outer_first(spans: Iterable[Span]) -> list[Span]:
    """Sort spans by their starts, with each span before those that it contains."""
    return sorted(spans, key=lambda span: (span.start, -span.end, span))


def inner_spans(spans: Iterable[Span]) -> Iterator[Span]:
    """Yield the spans that lie within another span."""
    reach = 0
    for span in outer_first(spans):
        if span.end <= reach:
            yield span
        reach = max(reach, span.end)


def has_nesting(document: Document) -> bool:
    """Return whether an entity lies within a longer entity that has no gaps."""
    untyped = {Span(span.start, span.end, "") for span in document.spans or () if not span.gaps}
    return any(inner_spans(untyped))


def in_layers(spans: Iterable[Span]) -> list[list[Span]]:
    """Divide spans into layers without overlaps. The first layer has the outermost spans."""
    layers: list[list[Span]] = []
    for span in outer_first(spans):
        for layer in layers:
            if layer[-1].end <= span.start:
                layer.append(span)
                break
        else:
            layers.append([span])
    return layers
