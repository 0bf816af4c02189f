"""Functions on sets of documents: checking ids, holding out a fraction, and computing a digest."""

import hashlib
import json
from collections.abc import Callable, Iterable
from typing import Any

from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.clusters.mentions import clusters_in_words
from spanbert_jax.runtime.errors import UserError


def check_unique_ids(documents: Iterable[Document]) -> None:
    """Raise an error if two documents have the same id."""
    seen: dict[str, Document] = {}
    for document in documents:
        if (first := seen.setdefault(document.id, document)) is not document:
            raise UserError(
                f"{document.location}: duplicate id {document.id!r}, first used at "
                f"{first.location}. Give each example a different id."
            )


def split_off(
    documents: Documents, fraction: float, group_of: Callable[[Document], str]
) -> tuple[list[Document], list[Document]]:
    """Split documents in two, keeping together those with the same `group_of(document)`.

    The first list has `fraction` of the groups, but at least one, and the second has the rest. The
    groups are chosen by their hashes, so the split is the same for any seed and any order.
    """
    groups = sorted(
        set(map(group_of, documents)), key=lambda group: hashlib.sha256(group.encode()).digest()
    )
    chosen = set(groups[: max(1, round(fraction * len(groups)))])
    return (
        [document for document in documents if group_of(document) in chosen],
        [document for document in documents if group_of(document) not in chosen],
    )


def digest_of(documents: Documents) -> str:
    """Return a hash of the documents' inputs and annotations.

    Runs store it to notice changed data, so the value for given documents must never change.
    """
    return hashlib.sha256(json.dumps(list(map(_hashed_fields, documents))).encode()).hexdigest()


def _hashed_fields(document: Document) -> list[Any]:
    """Return a document's model inputs and annotations, which go into a data set's hash."""
    if document.spans is None and document.clusters is not None:  # A coreference corpus.
        return [document.content, clusters_in_words(document), document.relations, None]
    fields = [document.content, document.annotation, document.relations, document.clusters]
    return fields if document.coverage is None else [*fields, document.coverage]
