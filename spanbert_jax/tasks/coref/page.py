"""Shows clusters as HTML, with no script and nothing to fetch."""

from collections.abc import Sequence
from html import escape

from spanbert_jax.tasks.coref.documents import Mention
from spanbert_jax.tasks.coref.replacing import name_of

_GOLDEN_ANGLE = 137.5  # Keeps the hues of neighbouring clusters far apart.
# The two classes keep a notebook from reading dollar signs as mathematics.
_BLOCK = """<style>
.coref{{white-space:pre-wrap;overflow-wrap:anywhere;max-width:48em;padding:1em;color:#111;
background:#fff;font:16px/2 Georgia,serif}}
.coref mark{{color:inherit;background:hsl(var(--hue) 85% 87%);border-radius:.25em;padding:.1em .2em;
border:1px solid hsl(var(--hue) 50% 55%)}}
.coref mark::after{{content:attr(data-cluster);font:.6em sans-serif;vertical-align:sub;
margin-left:.2em}}
.coref u{{text-decoration:underline dotted #777}}
</style>
<div class="coref tex2jax_ignore mathjax_ignore">{}</div>"""
_PAGE = """<!doctype html>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Coreference</title>
{}
"""


def whole_page(sections: Sequence[tuple[str, str]]) -> str:
    """Takes a title and the result of `coloured` for each text."""
    parts = (f"<h2>{escape(title)}</h2>\n" * bool(title) + block for title, block in sections)
    return _PAGE.format("\n".join(parts))


def coloured(text: str, clusters: Sequence[Sequence[Mention]]) -> str:
    """Clusters get a colour and a number, and singletons are underlined. Mentions must nest."""
    tags, number = [], 0
    for cluster in clusters:
        opening, closing = "<u>", "</u>"
        if len(cluster) > 1:
            number, name = number + 1, escape(name_of(cluster) or cluster[0].text)
            hue = round(number * _GOLDEN_ANGLE) % 360
            opening = f'<mark style="--hue:{hue}" data-cluster="{number}" title="{name}">'
            closing = "</mark>"
        for mention in cluster:
            # At one place: inner mentions close, then outer ones, then outer ones open.
            tags.append((mention.start, 1, -mention.end, opening))
            tags.append((mention.end, 0, -mention.start, closing))
    parts, done = [], 0
    for offset, *_, tag in sorted(tags):
        parts += [escape(text[done:offset]), str(tag)]
        done = offset
    return _BLOCK.format("".join(parts) + escape(text[done:]))
