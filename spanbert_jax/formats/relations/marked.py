"""Sentences in which two entities are marked, as in "<e1>Ann</e1> runs <e2>Acme</e2>"."""

import re

from spanbert_jax.document import CorpusInfo, Document, Span
from spanbert_jax.runtime.errors import UserError

MARK = re.compile(r"""<(/?)e([12])(?:\s+type=["']?([^\s"'>]+)["']?)?>""", re.IGNORECASE)


def parse_marked(sentence: str, key: str, location: str, label: str | None = None) -> Document:
    """Parse "<e1>Ann</e1> runs <e2>Acme</e2>" into a relation example with the id `key`.

    A mark may name an entity type, as in <e2 type=ORG>. `label` is the relation, if it is known.
    """
    matches = list(MARK.finditer(sentence))
    positions, types, removed = {}, {}, 0
    for match in matches:
        name = match[1] + match[2]
        positions[name], types[name] = match.start() - removed, match[3] or ""
        removed += len(match[0])
    is_complete = len(matches) == len(positions) == 4
    if not is_complete or any(positions[name] >= positions[f"/{name}"] for name in "12"):
        raise UserError(f"{location}: mark exactly two entities, as <e1>...</e1> and <e2>...</e2>.")
    subject, target = (Span(positions[name], positions[f"/{name}"], types[name]) for name in "12")
    return new_pair(key, location, label, MARK.sub("", sentence), subject, target, "semeval")


def new_pair(
    key: str,
    location: str,
    label: str | None,
    text: str,
    subject: Span,
    target: Span,
    benchmark: str,
) -> Document:
    """Return an example, with the id `key`, that asks for the relation from `subject` to `target`.

    The two spans must not overlap. `label` is None if the example is unlabelled.

    `benchmark` is "tacred" or "semeval", whichever has examples of this shape.
    """
    if max(subject.start, target.start) < min(subject.end, target.end):
        raise UserError(f"{location}: the two entities overlap. Mark separate words.")
    return Document(
        id=key,
        location=location,
        label=label,
        text=text,
        arguments=(subject, target),
        corpus=CorpusInfo(benchmark),
    )
