"""Coreference corpora mark different things. A document's convention says what its corpus marks."""

from collections.abc import Sequence

from spanbert_jax.document import Document, Documents

_WITH_SINGLETONS, _WITHOUT_SINGLETONS = " with singletons", " without singletons"
# A corpus that does not mark singletons may still have a few by mistake.
_MIN_SINGLETON_FRACTION = 0.05


def with_conventions(corpus: Documents, format_titles: Sequence[str]) -> list[Document]:
    """Label each coreference document with its annotation style, such as "CoNLL with singletons".

    The style, or convention, is the document's item of `format_titles` and whether the corpus marks
    singleton mentions. A corpus without mentions gets none, and a document that has one keeps it.
    """
    complete = [document for document in corpus if not is_partial(document)]
    if not any(document.clusters for document in complete):
        return list(corpus)
    ending = _WITH_SINGLETONS if has_singletons(complete) else _WITHOUT_SINGLETONS
    return [
        document
        if is_partial(document) or document.corpus.convention
        else document.replace(corpus=document.corpus._replace(convention=title + ending))
        for document, title in zip(corpus, format_titles, strict=True)
    ]


def has_singletons(corpus: Documents) -> bool:
    """Return whether at least 5% of a corpus's coreference clusters have a single mention."""
    sizes = [len(cluster) for document in corpus for cluster in document.clusters or []]
    return sizes.count(1) >= _MIN_SINGLETON_FRACTION * len(sizes)


def is_partial(document: Document) -> bool:
    """Return whether a document asks about a few mentions, as GAP's do, and marks no others."""
    return bool(document.arguments)


def omits_singletons(convention: str) -> bool:
    """Return whether an annotation style, such as "CoNLL without singletons", omits singletons."""
    return convention.endswith(_WITHOUT_SINGLETONS)


def nearest(convention: str, known: list[str]) -> list[int]:
    """Return the indices of the annotation styles in `known` that are closest to `convention`.

    A style is a name such as "CoNLL with singletons". The closest is the same style, or else those
    that treat singleton mentions in the same way, or else all of them.
    """
    if convention in known:
        return [known.index(convention)]
    similar = [
        index
        for index, other in enumerate(known)
        if convention and omits_singletons(other) == omits_singletons(convention)
    ]
    return similar or list(range(len(known)))
