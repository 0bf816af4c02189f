"""Renders texts with marked spans as self-contained HTML."""

import os
from collections.abc import Iterable, Mapping
from html import escape
from typing import Any, NamedTuple

from spanbert_jax.runtime import outputs, storage
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError

_GOLDEN_ANGLE = 137.5  # Keeps the hues of neighbouring numbers far apart.
# The last two classes keep a notebook from reading dollar signs as mathematics.
_BLOCK = """<style>
.spans{{white-space:pre-wrap;overflow-wrap:anywhere;max-width:48em;padding:1em;color:#111;
background:#fff;font:16px/2 Georgia,serif}}
.spans mark{{color:inherit;background:hsl(var(--hue) 85% 87%);border-radius:.25em;padding:.1em .2em;
border:1px solid hsl(var(--hue) 50% 55%)}}
.{kind} mark::after{{content:attr(data-{note});font:.6em sans-serif;vertical-align:sub;
margin-left:.2em}}
.spans u{{text-decoration:underline dotted #777}}
</style>
<div class="spans {kind} tex2jax_ignore mathjax_ignore">{text}</div>"""
# A click on a button or a mark highlights all that have its number. A second click undoes that.
_CLICK_SCRIPT = """const key = event.target.closest('[data-{note}]'), marks = `mark[data-{note}='${{
key?.dataset.{note}}}']`, was = key?.matches('.picked');
for (const x of this.querySelectorAll('[data-{note}]'))
  x.classList.toggle('picked', !was && x.dataset.{note} === key?.dataset.{note});
this.classList.toggle('picking', !!key && !was);
if (key?.matches('button.picked')) this.querySelector(marks).scrollIntoView({{block: 'nearest'}})"""
_INDEXED = """<style>
.indexed{{display:flex;gap:1em;align-items:start;background:#fff}}
.indexed nav{{position:sticky;top:0;flex:0 0 min(13em,30%);min-width:0;
max-height:95vh;overflow:auto}}
.indexed button{{display:block;width:100%;margin:.25em 0;padding:.3em .5em;text-align:left;
overflow-wrap:anywhere;font:14px sans-serif;color:#111;background:hsl(var(--hue) 85% 87%);
border:1px solid hsl(var(--hue) 50% 55%);border-radius:.25em}}
.indexed :is(button,mark){{cursor:pointer}}
.picking :is(button,mark):not(.picked){{background:none;border-color:#ddd}}
.indexed .picked{{border-color:#111}}
</style>
<section class="indexed" onclick="{pick}"><nav>{buttons}</nav>
{block}</section>"""
_MAX_BUTTON_CHARACTERS = 60
_PAGE = """<!doctype html>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{}</title>
{}
"""


class Mark(NamedTuple):
    """A span to highlight.

    Attributes:
        start: The offset of its first character.
        end: The offset after its last character.
        colour: Any number, which selects a hue. With None, the span is only underlined.
        note: A short text that is shown after the span.
        tooltip: A text that is shown when the pointer rests on the span.
    """

    start: int
    end: int
    colour: int | None = None
    note: str = ""
    tooltip: str = ""


class Group(NamedTuple):
    """The marks whose colour and note are `number`, with a name for them and their count."""

    number: int
    name: str
    size: int


def render_marks(text: str, marks: Iterable[Mark], kind: str, note: str) -> str:
    """Return a text as a block of HTML, with its marks highlighted.

    Args:
        text: The plain text, which is escaped here.
        marks: The spans to highlight. They may nest, but must not cross.
        kind: The block's CSS class, such as "entities".
        note: The name of the `data-` attribute that holds each mark's note, such as "label".
    """
    tags = []
    for mark in marks:
        opening, closing = "<u>", "</u>"
        if mark.colour is not None:
            attributes = f'data-{note}="{escape(mark.note)}" title="{escape(mark.tooltip)}"'
            opening, closing = f'<mark style="{hue_style(mark.colour)}" {attributes}>', "</mark>"
        # At one offset, marks close from the inside out, and then open from the outside in.
        tags += [(mark.start, 1, -mark.end, opening), (mark.end, 0, -mark.start, closing)]
    parts, done = [], 0
    for offset, *_, tag in sorted(tags):
        parts += [escape(text[done:offset]), str(tag)]
        done = offset
    return _BLOCK.format(text="".join(parts) + escape(text[done:]), kind=kind, note=note)


def add_group_buttons(block: str, groups: Iterable[Group], note: str) -> str:
    """Return a block of HTML with a button beside it for each group of marks, the largest first.

    A click on a button highlights its group. `note` is the attribute name that the block uses.
    """
    buttons = (
        f'<button style="{hue_style(number)}" data-{note}="{number}">'
        f"{escape(_shorten(name))} ({size})</button>"
        for number, name, size in sorted(groups, key=lambda group: -group.size)
    )
    return _INDEXED.format(
        pick=_CLICK_SCRIPT.format(note=note), buttons="".join(buttons), block=block
    )


def _shorten(name: str) -> str:
    """Cut a long name to fit on a button."""
    return name if len(name) <= _MAX_BUTTON_CHARACTERS else name[:_MAX_BUTTON_CHARACTERS] + "…"


def render_page(title: str, blocks: Mapping[str, str]) -> str:
    """Return a complete HTML page of blocks, which are keyed by their texts' locations.

    If there are several blocks, each gets its file's name as a heading.
    """
    parts = []
    for location, block in blocks.items():
        if len(blocks) > 1:
            parts.append(f"<h2>{escape(os.path.basename(location))}</h2>")
        parts.append(block)
    return _PAGE.format(title, "\n".join(parts))


def check_page_flag(
    flags: dict[str, Any], source: str, output: storage.Path
) -> storage.Path | None:
    """Return the path that `--html` names, or None, after checking that it may be written."""
    if "html" not in flags:
        return None
    page = storage.as_path(flags["html"])
    real_page = storage.Path(storage.real_path(page))
    if storage.Path(storage.real_path(output)) in (real_page, *real_page.parents):
        raise UserError(
            "--html and --output name the same file, or --html is inside the --output folder. "
            "Choose another place for the page."
        )
    outputs.check_file(page, "html")
    return page


def write_page(path: storage.Path, title: str, blocks: Mapping[str, str]) -> None:
    """Write blocks of HTML, keyed by their texts' locations, to an output file as one page."""
    outputs.write_file(path, render_page(title, blocks).encode(), "html")
    log.info(f"Wrote {path}")


def hue_style(number: int) -> str:
    """Return the CSS that gives the marks with this number their colour."""
    return f"--hue:{round(number * _GOLDEN_ANGLE) % 360}"
