"""Draws relations as arcs over their words, in SVG."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import NamedTuple

from spanbert_jax.tasks.page import hue_style
from spanbert_jax.tasks.spans.entities.results import Entity, colour_of

# These three are in pixels.
_CHARACTER_WIDTH = 8
_LEVEL_HEIGHT = 20
_MARGIN = 40
_MAX_GAP_CHARACTERS = 24  # Longer text between two entities is shortened.
_STYLE = """<style>
.arcs{overflow-x:auto;background:#fff;padding:0 1em}
.arcs svg{display:block;margin:1em 0}
.arcs text{font:13.3px monospace;fill:#111}
.arcs .label{font:10px sans-serif;text-anchor:middle;stroke:#fff;stroke-width:4;paint-order:stroke}
.arcs rect{fill:hsl(var(--hue) 85% 87%);stroke:hsl(var(--hue) 50% 55%);fill-opacity:.7}
.arcs path{fill:none;stroke:#555}
</style>"""


class Arc(NamedTuple):
    """A relation to draw. The arc of a symmetric relation has no arrowhead."""

    subject: Entity
    object: Entity
    label: str
    is_symmetric: bool

    @property
    def extent(self) -> tuple[int, int]:
        """The start and end of the characters that the arc and its entities cover."""
        return min(self.subject.start, self.object.start), max(self.subject.end, self.object.end)


def draw_arcs(text: str, arcs: Sequence[Arc], names: Mapping[Entity, str]) -> str:
    """Return HTML that draws relations as arcs between their entities, above the text.

    Each group of overlapping arcs is one SVG picture.

    Args:
      text: The text that the entities lie in.
      arcs: The relations to draw.
      names: What a mention refers to, for its tooltip.
    """
    pictures = "".join(_draw_group(text, group, names) for group in _overlapping_groups(arcs))
    return f'{_STYLE}<div class="arcs tex2jax_ignore mathjax_ignore">{pictures}</div>'


def _overlapping_groups(arcs: Sequence[Arc]) -> Iterator[list[Arc]]:
    """Yield the arcs from left to right, in groups that do not overlap each other."""
    group: list[Arc] = []
    group_end = 0
    for arc in sorted(arcs, key=lambda arc: arc.extent):
        if group and arc.extent[0] >= group_end:
            yield group
            group = []
        group.append(arc)
        group_end = max(group_end, arc.extent[1])
    if group:
        yield group


def _draw_group(text: str, arcs: list[Arc], names: Mapping[Entity, str]) -> str:
    """Return an SVG picture of one line of text, with an arc over it for each relation.

    The shortest arc is lowest. `names` gives what a mention refers to, for its tooltip.
    """
    entities = list(dict.fromkeys(entity for arc in arcs for entity in (arc.subject, arc.object)))
    height = _LEVEL_HEIGHT * (len(arcs) + 2)
    box_top = height - _LEVEL_HEIGHT
    words, x_of = _draw_words(text, entities, baseline=height - 7)
    boxes = [
        f'<rect x="{x_of[entity.start] - 1}" y="{box_top}" rx="3" height="18" '
        f'width="{x_of[entity.end] - x_of[entity.start] + 2}" '
        f'style="{hue_style(colour_of(entity))}">'
        f"<title>{escape(f'{entity.label}: {names.get(entity, entity.text)}')}</title></rect>"
        for entity in entities
    ]
    paths, labels = [], []
    for level, arc in enumerate(sorted(arcs, key=lambda arc: arc.extent[1] - arc.extent[0]), 1):
        tail, tip = (
            (x_of[entity.start] + x_of[entity.end]) // 2 for entity in (arc.subject, arc.object)
        )
        middle, top = (tail + tip) // 2, box_top - _LEVEL_HEIGHT * level
        arrowhead = "" if arc.is_symmetric else "l-4 -7m4 7l4 -7"
        paths.append(
            f'<path d="M{tail} {box_top}Q{tail} {top} {middle} {top}'
            f'Q{tip} {top} {tip} {box_top}{arrowhead}"/>'
        )
        labels.append(f'<text class="label" x="{middle}" y="{top + 3}">{escape(arc.label)}</text>')
    content = "".join([*boxes, *words, *paths, *labels])
    return f'<svg width="{max(x_of.values()) + _MARGIN}" height="{height}">{content}</svg>'


def _draw_words(
    text: str, entities: list[Entity], baseline: int
) -> tuple[list[str], dict[int, int]]:
    """Lay out the text from the first entity to the last as SVG, at the height `baseline`.

    The results are the SVG elements, and a dict from each character offset at which an entity
    starts or ends to its x coordinate.
    """
    edges = sorted({edge for entity in entities for edge in (entity.start, entity.end)})
    x_of = {edges[0]: _MARGIN}
    elements = []
    for start, end in itertools.pairwise(edges):
        # SVG would drop an ordinary space at the edge of a text.
        part = "".join("\N{NO-BREAK SPACE}" if char.isspace() else char for char in text[start:end])
        is_gap = not any(entity.start <= start < entity.end for entity in entities)
        if is_gap and len(part) > _MAX_GAP_CHARACTERS:
            kept = _MAX_GAP_CHARACTERS // 2
            part = f"{part[:kept]}…{part[-kept:]}"
        width = _CHARACTER_WIDTH * len(part)
        x_of[end] = x_of[start] + width
        elements.append(
            f'<text x="{x_of[start]}" y="{baseline}" textLength="{width}">{escape(part)}</text>'
        )
    return elements, x_of
