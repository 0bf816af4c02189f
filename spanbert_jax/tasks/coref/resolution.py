"""What `resolve` returns: the clusters of a plain text, as characters."""

import dataclasses
from collections.abc import Sequence
from typing import Self

from spanbert_jax.runtime import storage
from spanbert_jax.tasks import page
from spanbert_jax.tasks.coref.documents import Clusters, Mention, Span
from spanbert_jax.tasks.coref.replacing import name_of, replace_mentions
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
        return page.whole_page("Coreference", {"": self._repr_html_()})

    def _repr_html_(self) -> str:
        """Clusters get a colour and a number, and singletons are underlined."""
        marks = [page.Mark(x.start, x.end) for x, *others in self.clusters if not others]
        for number, cluster in enumerate((x for x in self.clusters if x[1:]), 1):
            name = name_of(cluster) or cluster[0].text
            marks += [page.Mark(x.start, x.end, number, str(number), name) for x in cluster]
        return page.marked(self.text, marks, "coref", "cluster")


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
        page.write_page(html, "Coreference", {at: x._repr_html_() for at, x in resolved.items()})
