"""The table of all formats.

To add a format, write a module that defines a `Format`, and list it here. A file gets the first
format that it matches, so more specific formats come first.
"""

from spanbert_jax.formats import native
from spanbert_jax.formats.base import Format, Kind
from spanbert_jax.formats.clusters import conll as conll2012
from spanbert_jax.formats.clusters import corefud, gap, sentences, texts
from spanbert_jax.formats.entities import (
    argilla,
    brat,
    conll,
    conllu,
    docbin,
    doccano,
    dygie,
    gliner,
    label_studio,
    prodigy,
    pubtator,
    spacy_json,
    spert,
    text,
    tokens,
    webanno,
)
from spanbert_jax.formats.labels import rows
from spanbert_jax.formats.questions import flat, mrqa, squad
from spanbert_jax.formats.relations import semeval, tacred

FORMATS: tuple[Format, ...] = (
    native.FORMAT,
    # Questions and answers.
    squad.FORMAT,
    mrqa.FORMAT,
    flat.FORMAT,
    # Coreference clusters.
    conll2012.FORMAT,
    conll2012.ONTONOTES_LAYOUT,
    conll2012.SEMEVAL_LAYOUT,
    corefud.FORMAT,
    sentences.FORMAT,
    gap.FORMAT,
    sentences.IN_ANY_RECORDS,
    texts.FORMAT,
    # One pair of entities in each example.
    tacred.FORMAT,
    semeval.FORMAT,
    tacred.IN_ANY_RECORDS,
    # Entities, with any relations and clusters.
    docbin.FORMAT,
    brat.FORMAT,
    pubtator.FORMAT,
    webanno.FORMAT,
    conllu.FORMAT,
    conll.FORMAT,
    label_studio.FORMAT,
    argilla.FORMAT,
    gliner.FORMAT,
    dygie.FORMAT,
    spert.FORMAT,
    tokens.FORMAT,
    spacy_json.FORMAT,
    prodigy.FORMAT,
    doccano.FORMAT,
    text.FORMAT,
    # Labels of whole texts.
    rows.DOCBIN_FORMAT,
    rows.FORMAT,
)


def formats_of(kind: Kind) -> list[Format]:
    """Return the formats that hold a kind of annotation, in the order in which they are tried."""
    # Pairs for a classifier of relations can also be taken from files of entities.
    kinds = {kind, None, Kind.ENTITIES if kind is Kind.RELATIONS else kind}
    return [candidate for candidate in FORMATS if candidate.kind in kinds]


def writable_formats() -> dict[str, Format]:
    """Return the formats that `spanbert convert` writes, by name."""
    return {candidate.name: candidate for candidate in FORMATS if candidate.write}
