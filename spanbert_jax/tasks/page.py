"""Shows a text with marked spans as HTML, with nothing to fetch."""

import os
from collections.abc import Iterable, Mapping
from html import escape
from typing import Any, NamedTuple

from spanbert_jax.formats.outputs import checked_output
from spanbert_jax.formats.plain_text import files_of
from spanbert_jax.runtime import storage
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
# A click on a button or a mark picks all that have its number, and a second one lets them go.
_PICK = """const key = event.target.closest('[data-{note}]'), marks = `mark[data-{note}='${{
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
_LONGEST_NAME = 60
_PAGE = """<!doctype html>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{}</title>
{}
"""


class Mark(NamedTuple):
    start: int
    end: int
    colour: int | None = None  # Any number. None underlines.
    note: str = ""  # Shown after the span.
    tooltip: str = ""


class Group(NamedTuple):
    """Marks whose colour and note are this number."""

    number: int
    name: str
    size: int


def marked(text: str, marks: Iterable[Mark], kind: str, note: str) -> str:
    """The marks must nest. `kind` is the block's class, and `note` names their data attribute."""
    tags = []
    for mark in marks:
        opening, closing = "<u>", "</u>"
        if mark.colour is not None:
            style, closing = hue(mark.colour), "</mark>"
            shown, tooltip = escape(mark.note), escape(mark.tooltip)
            opening = f'<mark style="{style}" data-{note}="{shown}" title="{tooltip}">'
        # At one place: inner marks close, then outer ones, then outer ones open.
        tags += [(mark.start, 1, -mark.end, opening), (mark.end, 0, -mark.start, closing)]
    parts, done = [], 0
    for offset, *_, tag in sorted(tags):
        parts += [escape(text[done:offset]), str(tag)]
        done = offset
    return _BLOCK.format(text="".join(parts) + escape(text[done:]), kind=kind, note=note)


def with_index(block: str, groups: Iterable[Group], note: str) -> str:
    """Puts a button for each group beside a result of `marked`, the largest first."""
    buttons = (
        f'<button style="{hue(number)}" data-{note}="{number}">{escape(name[:_LONGEST_NAME])}'
        f"{'…' * (len(name) > _LONGEST_NAME)} ({size})</button>"
        for number, name, size in sorted(groups, key=lambda x: -x.size)
    )
    return _INDEXED.format(pick=_PICK.format(note=note), buttons="".join(buttons), block=block)


def whole_page(title: str, blocks: Mapping[str, str]) -> str:
    """Takes the results of `marked` by their texts' locations. Several get a heading each."""
    parts = (
        f"<h2>{escape(os.path.basename(name))}</h2>\n" * (len(blocks) > 1) + block
        for name, block in blocks.items()
    )
    return _PAGE.format(title, "\n".join(parts))


def checked_page(flags: dict[str, Any], source: str, output: storage.Path) -> storage.Path | None:
    if "html" not in flags:
        return None
    page = checked_output(flags["html"], "--html", (file.path for file in files_of(source)))
    if output in (page, *page.parents):
        raise UserError("--html and --output name the same file, or folder. Name two.")
    return page


def write_page(path: storage.Path, title: str, blocks: Mapping[str, str]) -> None:
    storage.write_bytes(path, whole_page(title, blocks).encode())
    log.info(f"Wrote {path}")


def hue(number: int) -> str:
    return f"--hue:{round(number * _GOLDEN_ANGLE) % 360}"
