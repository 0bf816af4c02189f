"""Sets of documents: their ids, the share that is held out, overlaps and digests."""

import hashlib
import json
from collections.abc import Callable, Iterable

from spanbert_jax.document import Document, Documents
from spanbert_jax.runtime.console import counted, log
from spanbert_jax.runtime.errors import UserError


def check_unique_ids(documents: Iterable[Document]) -> None:
    seen: dict[str, Document] = {}
    for document in documents:
        if (first := seen.setdefault(document.id, document)) is not document:
            raise UserError(
                f"{document.location}: duplicate id {document.id!r}, first used at "
                f"{first.location}. Give each example its own."
            )


def split_off(
    documents: Documents, share: float, group_of: Callable[[Document], str]
) -> tuple[list[Document], list[Document]]:
    """A share of the groups and the rest, chosen by hash: the same for any seed and any order."""
    groups = sorted(
        {group_of(x) for x in documents}, key=lambda g: hashlib.sha256(g.encode()).digest()
    )
    chosen = set(groups[: max(1, round(share * len(groups)))])
    taken = [x for x in documents if group_of(x) in chosen]
    return taken, [x for x in documents if group_of(x) not in chosen]


def warn_of_overlap(train: Documents, valid: Documents) -> None:
    seen = {document.content: document for document in train}
    if both := [document for document in valid if document.content in seen]:
        log.warning(
            f"{len(both):,} of {counted(len(valid), 'validation example')} also stand in "
            f"data.train, which flatters the scores. The first is {both[0].location}, at "
            f"{seen[both[0].content].location}."
        )


def digest_of(documents: Documents) -> str:
    described = json.dumps(
        [[x.content, x.annotation, x.relations, x.span_clusters] for x in documents]
    )
    return hashlib.sha256(described.encode()).hexdigest()
