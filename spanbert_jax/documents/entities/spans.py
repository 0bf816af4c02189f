"""Checks, orders and layers typed spans, and joins words into the text that they mark."""

from collections.abc import Iterable, Iterator, Sequence

from spanbert_jax.documents.document import Document, Edges, Span
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.tokenizers.spacing import spaces_before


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


def without_edge_spaces(text: str, span: Span) -> Span:
    """A selection by mouse often takes a space along."""
    own = text[span.start : span.end]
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
