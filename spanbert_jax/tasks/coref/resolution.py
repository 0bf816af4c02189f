"""What `resolve` returns: the clusters of a text, as characters."""

import dataclasses
from typing import Self

from spanbert_jax.data import tables
from spanbert_jax.document import Clusters, Document
from spanbert_jax.formats.entities.spans import running_text
from spanbert_jax.formats.plain_text import write_predictions
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import counted, log
from spanbert_jax.tasks import page
from spanbert_jax.tasks.coref.pieces import spelled
from spanbert_jax.tasks.coref.replacing import Mention, name_of, replace_mentions

_COLUMNS = ("source", "cluster", "start", "end", "mention", "confidence")


@dataclasses.dataclass(frozen=True)
class Resolution:
    """Clusters, and the mentions of each, are in the order of the text."""

    text: str = dataclasses.field(repr=False)
    clusters: list[list[Mention]]

    @classmethod
    def of(cls, predicted: Document) -> Self:
        text, offsets = predicted.text, predicted.offsets
        if offsets is None:
            text, offsets = running_text(spelled(predicted))
        numbers = predicted.word_numbers or range(len(offsets))

        def mention(first: int, stop: int) -> Mention:
            start, end = offsets[first][0], offsets[stop - 1][1]
            words, score = (numbers[first], numbers[stop - 1] + 1), predicted.scores[first, stop]
            return Mention(text[start:end], start, end, round(score, 4), words)

        return cls(text, [[mention(*span) for span in x] for x in predicted.clusters or []])

    def word_clusters(self) -> Clusters:
        """Each mention as `[start, end)` in words."""
        return [[x.words for x in cluster if x.words] for cluster in self.clusters]

    def replaced(self, min_confidence: float = 0.5) -> str:
        """The text with each mention replaced by its cluster's name, but for the doubtful ones."""
        sure = [[x for x in own if x.confidence >= min_confidence] for own in self.clusters]
        return replace_mentions(self.text, sure)

    def html(self) -> str:
        """A self-contained page with the clusters coloured, and a list of them to click on."""
        return page.whole_page("Coreference", {"": self._repr_html_()})

    def _repr_html_(self) -> str:
        """Clusters get a colour and a number, and singletons are underlined."""
        marks = [page.Mark(x.start, x.end) for x, *others in self.clusters if not others]
        groups = []
        for number, cluster in enumerate((x for x in self.clusters if x[1:]), 1):
            name = name_of(cluster) or cluster[0].text
            groups.append(page.Group(number, name, len(cluster)))
            marks += [
                page.Mark(x.start, x.end, number, str(number), f"{name} ({x.confidence:.0%})")
                for x in cluster
            ]
        return page.with_index(page.marked(self.text, marks, "coref", "cluster"), groups, "cluster")


def write_resolutions(resolved: dict[str, Resolution], output: storage.Path, replace: bool) -> None:
    """Takes them by their texts' locations."""
    if tables.is_table(output):
        rows = [
            (name, str(number), str(x.start), str(x.end), x.text, str(x.confidence))
            for name, resolution in resolved.items()
            for number, cluster in enumerate(resolution.clusters, 1)
            for x in cluster
        ]
        tables.write_rows(output, [_COLUMNS, *rows])
        log.info(f"Wrote {counted(len(rows), 'mention')} to {output}")
        return
    records = [
        {"source": name, **dataclasses.asdict(x), **({"replaced": x.replaced()} if replace else {})}
        for name, x in resolved.items()
    ]
    write_predictions(output, records, len(records))
