"""PubTator: a title, an abstract, and a line for each mention.

Its relations join concepts rather than mentions, so they are counted and not read.
"""

import re

from spanbert_jax.document import Document
from spanbert_jax.formats.base import Format, Kind, Parsed, Source
from spanbert_jax.formats.entities.offsets import RawDocument, RawSpan, place_spans
from spanbert_jax.runtime import text_files
from spanbert_jax.runtime.errors import UserError

_TEXT = re.compile(r"([^\s|]+)\|([ta])\|(.*)")
_MENTION = re.compile(r"(\S+)\t(\d{1,12})\t(\d{1,12})\t([^\t]*)\t([^\t]+)(?:\t(.*))?")
_RELATION = re.compile(r"\S+\t\D[^\t]*\t.*")


def read(source: Source) -> Parsed:
    """Read a PubTator file, with a document for each article's title, abstract and entities."""
    articles: list[RawDocument] = []
    spans: list[RawSpan] = []
    for number, line in text_files.read_lines(source.file):
        location, unread = f"{source.name}, line {number}", None
        text, mention = _TEXT.fullmatch(line), _MENTION.fullmatch(line)
        current = articles[-1].document if articles else None
        if text and text[2] == "t":
            spans = []
            articles.append(
                RawDocument(Document(id=text[1], location=location, text=text[3]), spans)
            )
        elif text and current and text[1] == current.id:  # Offsets run on through the abstract.
            articles[-1] = RawDocument(current.replace(text=f"{current.text} {text[3]}"), spans)
        elif mention and current and mention[1] == current.id:
            start, end = int(mention[2]), int(mention[3])
            # NCBI's disease corpus leaves quotes out of a mention's text.
            named_text = None if '"' in current.text[start:end] else mention[4]
            spans.append(RawSpan(start, end, mention[5], named_text))
            unread = "a mention's concept id" if (mention[6] or "").strip() else None
        elif _RELATION.fullmatch(line):
            unread = "a relation between concepts"
        elif line.strip():
            raise UserError(
                f"{location}: this line is not PubTator. After ID|t|TITLE and ID|a|ABSTRACT, write "
                "each mention's ID, start, end, text and type, with tabs between them."
            )
        if unread and source.needs_labels:
            source.report.add(location, f"{unread} is not read")
    return Parsed(place_spans(articles, source.config.entities))


FORMAT = Format(
    "pubtator",
    "PubTator",
    Kind.ENTITIES,
    matches=lambda source: source.match(r"\s*[^\s|]+\|t\|"),
    read=read,
    is_distinctive=True,
)
