"""What `resolve` returns: the clusters of a plain text, as characters."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Self

from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import log
from spanbert_jax.tasks.coref import page
from spanbert_jax.tasks.coref.documents import Clusters, Mention, Span
from spanbert_jax.tasks.coref.replacing import replace_mentions
from spanbert_jax.tasks.plain_text import write_records


@dataclasses.dataclass(frozen=True)
class Resolution:
    """Clusters, and the mentions of each, are in the order of the text."""

    text: str = dataclasses.field(repr=False)
    clusters: list[list[Mention]]

    @classmethod
    def from_words(cls, text: str, offsets: Sequence[Span], clusters: Clusters) -> Self:
        """`offsets` gives the characters of each word."""

        def mention(first: int, stop: int) -> Mention:
            start, end = offsets[first][0], offsets[stop - 1][1]
            return Mention(text[start:end], start, end)

        return cls(text, [[mention(*span) for span in cluster] for cluster in clusters])

    def replaced(self) -> str:
        """The text with each mention replaced by its cluster's name."""
        return replace_mentions(self.text, self.clusters)

    def html(self) -> str:
        """A self-contained page with the clusters coloured."""
        return page.whole_page([("", self._repr_html_())])

    def _repr_html_(self) -> str:
        return page.coloured(self.text, self.clusters)


def write_resolutions(
    resolved: dict[str, Resolution], output: storage.Path, replace: bool, html: storage.Path | None
) -> None:
    """Takes them by their texts' locations."""
    records = [
        {"source": name, **dataclasses.asdict(x), **({"replaced": x.replaced()} if replace else {})}
        for name, x in resolved.items()
    ]
    write_records(output, records, len(records))
    if html:
        sections = [
            (os.path.basename(name) * (len(resolved) > 1), page.coloured(x.text, x.clusters))
            for name, x in resolved.items()
        ]
        storage.write_bytes(html, page.whole_page(sections).encode())
        log.info(f"Wrote {html}")
