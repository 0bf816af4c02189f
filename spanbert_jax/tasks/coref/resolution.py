"""The result of `resolve`: a text with its clusters of mentions, and the ways to write it."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, Self

from spanbert_jax.data import tables
from spanbert_jax.document import Clusters, Document, Edges
from spanbert_jax.formats.entities.spans import WordIndex
from spanbert_jax.formats.plain_text import write_predictions
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import format_count, log
from spanbert_jax.tasks import page
from spanbert_jax.tasks.coref.passages import word_numbers
from spanbert_jax.tasks.coref.replacing import Mention, cluster_name, replace_mentions
from spanbert_jax.tasks.coref.words import readable_text

_COLUMNS = ("source", "cluster", "start", "end", "mention", "confidence")


@dataclasses.dataclass(frozen=True)
class Resolution:
    """A text and its coreference clusters.

    Attributes:
        text: The text to which the mentions' offsets refer.
        clusters: The clusters, each a list of mentions. Both are in the order of the text.
    """

    text: str = dataclasses.field(repr=False)
    clusters: list[list[Mention]]

    @classmethod
    def from_document(cls, predicted: Document) -> Self:
        """Build the user-facing coreference result from a document with predicted clusters.

        If the document has only words, they are joined into a text with natural spacing.
        """
        text, offsets = readable_text(predicted)
        index, numbers = WordIndex(predicted), word_numbers(predicted)

        def to_mention(edges: Edges) -> Mention:
            """Convert a character span of the document into a `Mention` of the readable text."""
            first, stop = index.words_of(*edges)
            start, end = offsets[first][0], offsets[stop - 1][1]
            words = numbers[first], numbers[stop - 1] + 1
            return Mention(text[start:end], start, end, round(predicted.scores[edges], 4), words)

        return cls(text, [list(map(to_mention, cluster)) for cluster in predicted.clusters or []])

    def to_dict(self) -> dict[str, Any]:
        """Return the `text` and its `clusters` as plain JSON data, as in a row of `predict`."""
        clusters = [[mention.to_dict() for mention in cluster] for cluster in self.clusters]
        return {"text": self.text, "clusters": clusters}

    def word_clusters(self) -> Clusters:
        """Return the clusters with each mention as a `[start, end)` span of words."""
        return [
            [mention.words for mention in cluster if mention.words] for cluster in self.clusters
        ]

    def replaced(self, min_confidence: float = 0.5) -> str:
        """Return the text with coreferent mentions replaced by a name, such as "she" by "Ann".

        Args:
            min_confidence: Mentions with a lower confidence stay as they are.
        """
        confident = [
            [mention for mention in cluster if mention.confidence >= min_confidence]
            for cluster in self.clusters
        ]
        return replace_mentions(self.text, confident)

    def html(self) -> str:
        """Return a self-contained HTML page with the clusters in colour, and an index of them."""
        return page.render_page("Coreference", {"": self._repr_html_()})

    def _repr_html_(self) -> str:
        """Return the HTML that notebooks show. Clusters are coloured, and singletons underlined."""
        singletons = [cluster[0] for cluster in self.clusters if len(cluster) == 1]
        marks = [page.Mark(mention.start, mention.end) for mention in singletons]
        groups = []
        linked = [cluster for cluster in self.clusters if len(cluster) > 1]
        for number, cluster in enumerate(linked, 1):
            name = cluster_name(cluster) or cluster[0].text
            groups.append(page.Group(number, name, len(cluster)))
            for mention in cluster:
                title = f"{name} ({mention.confidence:.0%})"
                marks.append(page.Mark(mention.start, mention.end, number, str(number), title))
        return page.add_group_buttons(
            page.render_marks(self.text, marks, "coref", "cluster"), groups, "cluster"
        )


def write_resolutions(
    resolutions: dict[str, Resolution],
    metadata: Mapping[str, Mapping[str, Any]],
    output: storage.Path,
    replace: bool,
) -> None:
    """Write coreference results as a table of mentions, or as one JSON record for each text.

    Args:
        resolutions: The resolutions, keyed by where their texts came from.
        metadata: The other fields of each text's record, such as its id, by the same keys.
        output: The file to write. Its suffix decides between a table and JSON.
        replace: Whether each JSON record also gets the text with its mentions replaced.
    """
    if tables.is_table(output):
        rows = [
            tuple(map(str, (source, number, m.start, m.end, m.text, m.confidence)))
            for source, resolution in resolutions.items()
            for number, cluster in enumerate(resolution.clusters, 1)
            for m in cluster
        ]
        tables.write_rows(output, [_COLUMNS, *rows])
        log.info(f"Wrote {format_count(len(rows), 'mention')} to {output}")
        return
    records = []
    for source, resolution in resolutions.items():
        # A Parquet file's fields may be dates or other values that JSON lacks.
        fields = json.loads(json.dumps(metadata[source], default=str))
        record = {"source": source, **fields, **resolution.to_dict()}
        if replace:
            record["replaced"] = resolution.replaced()
        records.append(record)
    write_predictions(output, records, len(records))
