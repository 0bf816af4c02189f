"""Checks, orders and layers typed spans, and joins words into the text that they mark."""

import bisect
import itertools
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from spanbert_jax.document import Document, Edges, Relation, Span
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.sentences import find_words
from spanbert_jax.tokenizers.spacing import spaces_before

BRACKETS = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}


def running_text(words: Sequence[str]) -> tuple[str, list[Edges]]:
    """Joins words as a writer would, and gives each one's characters."""
    parts, edges, end = [], [], 0
    for word, space in zip(words, spaces_before(words), strict=True):
        parts.append(" " * space + (word or " "))
        edges.append((end + space, end := end + len(parts[-1])))
    return "".join(parts), edges


def checked_span(text: str, start: int, end: int, label: str, location: str) -> Span:
    if not 0 <= start < end <= len(text) or not text[start:end].strip() or not label.strip():
        raise UserError(
            f"{location}: the span {start}-{end} ({label!r}) is empty, has no type, or is not "
            f"within the text's {len(text):,} characters. Correct it."
        )
    return Span(start, end, label.strip())


def linked(
    links: Iterable[tuple[Hashable, Hashable, str]], spans: Mapping[Any, Span], location: str
) -> tuple[Relation, ...]:
    """Takes each relation as the keys of its two spans, and its label."""
    relations = []
    for first, second, label in links:
        if first not in spans or second not in spans:
            raise UserError(
                f"{location}: the relation {label!r} from {first} to {second} names an entity that "
                "is not there. Remove it, or add the entity."
            )
        relations.append(Relation(spans[first], spans[second], label))
    return tuple(relations)


def with_words(document: Document) -> Document:
    """Splits a text into words, and also at every edge of a span, so that none is lost."""
    if document.offsets is not None:
        return document
    text, found = document.text, find_words(document.text)
    cuts = sorted({edge for span in document.spans or () for edge in span[:2]})
    offsets: list[Edges] = []
    for start, end in found.offsets:
        inside = cuts[bisect.bisect_right(cuts, start) : bisect.bisect_left(cuts, end)]
        offsets += itertools.pairwise([start, *inside, end])
    firsts = {start: index for index, (start, _) in enumerate(offsets)}
    starts = (found.offsets[index][0] for index in found.sentence_starts)
    # The rules can end a sentence within a name, such as "Yahoo! Japan".
    covered = {n for span in document.spans or () for n in range(span.start + 1, span.end)}
    return document.replace(
        words=[text[start:end] for start, end in offsets],
        offsets=offsets,
        sentence_starts=[firsts[start] for start in starts if start not in covered],
    )


def in_words(document: Document) -> dict[Span, Edges]:
    """The words of each span, as `[start, end)`."""
    firsts, lasts = ({x[side]: n for n, x in enumerate(document.offsets or ())} for side in (0, 1))
    return {x: (firsts[x.start], lasts[x.end] + 1) for x in outer_first(document.spans or ())}


def without_edge_spaces(text: str, span: Span) -> Span:
    """A selection by mouse often takes a space along."""
    if (own := text[span.start : span.end]) == own.strip():
        return span
    return span._replace(start=span.end - len(own.lstrip()), end=span.start + len(own.rstrip()))


def outer_first(spans: Iterable[Span]) -> list[Span]:
    return sorted(spans, key=lambda span: (span.start, -span.end, span))


def inner_spans(spans: Iterable[Span]) -> Iterator[Span]:
    """Those that lie within another."""
    reach = 0
    for span in outer_first(spans):
        if span.end <= reach:
            yield span
        reach = max(reach, span.end)


def has_nesting(document: Document) -> bool:
    """Two types of one span are none, nor is what lies in the gap of a discontinuous one."""
    return any(inner_spans({Span(x.start, x.end, "") for x in document.spans or () if not x.gaps}))


def in_layers(spans: Iterable[Span]) -> list[list[Span]]:
    """No two spans of a layer overlap. The first has the outermost."""
    layers: list[list[Span]] = []
    for span in outer_first(spans):
        if (layer := next((x for x in layers if x[-1].end <= span.start), None)) is None:
            layers.append(layer := [])
        layer.append(span)
    return layers
