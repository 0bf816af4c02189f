"""Corpora mark different things. A document's convention says what its own corpus marks."""

from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.clusters import gap

_WITH, _WITHOUT = " with singletons", " without singletons"
# A corpus that does not mark singletons may still have a few, by mistake.
_LEAST_SINGLETON_SHARE = 0.05


def with_conventions(corpus: Documents) -> list[Document]:
    """A convention is a format and whether it has singletons. Without mentions there is none."""
    whole = [x for x in corpus if not is_partial(x)]
    if not any(x.clusters for x in whole):
        return list(corpus)
    ending = _WITH if has_singletons(whole) else _WITHOUT
    return [x if is_partial(x) else x.replace(convention=x.format + ending) for x in corpus]


def has_singletons(corpus: Documents) -> bool:
    sizes = [len(cluster) for document in corpus for cluster in document.clusters or []]
    return sizes.count(1) >= _LEAST_SINGLETON_SHARE * len(sizes)


def is_partial(document: Document) -> bool:
    """Whether it marks a few mentions, and says nothing of its other words."""
    return document.format == gap.NAME


def omits_singletons(convention: str) -> bool:
    return convention.endswith(_WITHOUT)


def nearest(convention: str, known: list[str]) -> list[int]:
    """Which of the known ones to follow. A text of no convention gets all of them."""
    alike = [x for x in known if convention and omits_singletons(x) == omits_singletons(convention)]
    chosen = [convention] if convention in known else alike or known
    return [known.index(x) for x in chosen]
