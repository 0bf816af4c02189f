"""Draws relations as arcs over their words, in SVG."""

import itertools
import zlib
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import NamedTuple

from spanbert_jax.tasks.page import hue
from spanbert_jax.tasks.spans.entities.results import Entity

_WIDTH, _STEP, _MARGIN = 8, 20, 40  # In pixels: of a character, between arcs, and at the sides.
_LONGEST_GAP = 24  # Longer text between two entities is shortened.
_STYLE = """<style>
.arcs{overflow-x:auto;background:#fff;padding:0 1em}
.arcs svg{display:block;margin:1em 0}
.arcs text{font:13.3px monospace;fill:#111}
.arcs .label{font:10px sans-serif;text-anchor:middle;stroke:#fff;stroke-width:4;paint-order:stroke}
.arcs rect{fill:hsl(var(--hue) 85% 87%);stroke:hsl(var(--hue) 50% 55%);fill-opacity:.7}
.arcs path{fill:none;stroke:#555}
</style>"""


class Arc(NamedTuple):
    subject: Entity
    object: Entity
    label: str
    is_symmetric: bool

    @property
    def extent(self) -> tuple[int, int]:
        return min(self.subject.start, self.object.start), max(self.subject.end, self.object.end)


def drawn(text: str, arcs: Sequence[Arc], names: Mapping[Entity, str]) -> str:
    """Arcs that touch share a line. `names` has what a mention refers to, for its tooltip."""
    lines = "".join(_line(text, group, names) for group in _touching(arcs))
    return f'{_STYLE}<div class="arcs tex2jax_ignore mathjax_ignore">{lines}</div>'


def _touching(arcs: Sequence[Arc]) -> Iterator[list[Arc]]:
    group: list[Arc] = []
    reach = 0
    for arc in sorted(arcs, key=lambda arc: arc.extent):
        if group and arc.extent[0] >= reach:
            yield group
            group = []
        group.append(arc)
        reach = max(reach, arc.extent[1])
    if group:
        yield group


def _line(text: str, arcs: list[Arc], names: Mapping[Entity, str]) -> str:
    entities = list(dict.fromkeys(x for arc in arcs for x in (arc.subject, arc.object)))
    edges = sorted({edge for x in entities for edge in (x.start, x.end)})
    base, places, words = _STEP * (len(arcs) + 2), {edges[0]: _MARGIN}, []
    for start, end in itertools.pairwise(edges):
        # SVG would drop an ordinary space at the edge of a text.
        part = "".join("\N{NO-BREAK SPACE}" if c.isspace() else c for c in text[start:end])
        if len(part) > _LONGEST_GAP and not any(x.start <= start < x.end for x in entities):
            part = f"{part[: _LONGEST_GAP // 2]}…{part[-_LONGEST_GAP // 2 :]}"
        places[end] = places[start] + _WIDTH * len(part)
        size = f'textLength="{_WIDTH * len(part)}"'
        words.append(f'<text x="{places[start]}" y="{base - 7}" {size}>{escape(part)}</text>')
    boxes = (
        f'<rect x="{places[x.start] - 1}" y="{base - _STEP}" rx="3" height="18" '
        f'width="{places[x.end] - places[x.start] + 2}" '
        f'style="{hue(zlib.crc32(x.label.encode()))}">'
        f"<title>{escape(f'{x.label}: {names.get(x, x.text)}')}</title></rect>"
        for x in entities
    )
    paths, labels, foot = [], [], base - _STEP
    for level, arc in enumerate(sorted(arcs, key=lambda x: x.extent[1] - x.extent[0]), 1):
        a, b = ((places[x.start] + places[x.end]) // 2 for x in (arc.subject, arc.object))
        top, tip = foot - _STEP * level, "" if arc.is_symmetric else "l-4 -7m4 7l4 -7"
        paths.append(
            f'<path d="M{a} {foot}Q{a} {top} {(a + b) // 2} {top}Q{b} {top} {b} {foot}{tip}"/>'
        )
        labels.append(
            f'<text class="label" x="{(a + b) // 2}" y="{top + 3}">{escape(arc.label)}</text>'
        )
    content = "".join([*boxes, *words, *paths, *labels])
    return f'<svg width="{places[edges[-1]] + _MARGIN}" height="{base}">{content}</svg>'
