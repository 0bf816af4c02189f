"""What `tag` returns."""

import dataclasses
import zlib

from spanbert_jax.document import Document
from spanbert_jax.formats.entities.spans import outer_first
from spanbert_jax.tasks import page


@dataclasses.dataclass(frozen=True)
class Entity:
    """`text` is the characters from `start` to `end`, and `score` the probability of `label`."""

    text: str
    start: int
    end: int
    label: str
    score: float


class Entities(list[Entity]):
    """A text's entities from left to right, the outer before the inner."""

    def __init__(self, predicted: Document) -> None:
        self.text = text = predicted.text
        spans, scores = outer_first(predicted.spans or ()), predicted.scores
        super().__init__(Entity(text[x.start : x.end], *x[:3], scores[x]) for x in spans)

    def html(self) -> str:
        """A self-contained page with the entities coloured by type."""
        return page.whole_page("Entities", {"": self._repr_html_()})

    def _repr_html_(self) -> str:
        # By its name, a type has the same colour in every text.
        marks = (
            page.Mark(x.start, x.end, zlib.crc32(x.label.encode()), x.label, f"{x.score:.0%}")
            for x in self
        )
        return page.marked(self.text, marks, "entities", "label")
