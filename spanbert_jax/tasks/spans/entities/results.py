"""The results of a loaded model's `tag` method."""

import dataclasses
import zlib
from typing import Any

from spanbert_jax.document import Document
from spanbert_jax.formats.entities.spans import outer_first
from spanbert_jax.tasks import page


@dataclasses.dataclass(frozen=True)
class Entity:
    """An entity that a model found in a text.

    Attributes:
      text: The characters of the text from `start` to `end`.
      start: The offset of its first character.
      end: The offset after its last character.
      label: Its type.
      score: The probability of that type.
    """

    text: str
    start: int
    end: int
    label: str
    score: float

    def to_dict(self) -> dict[str, Any]:
        """Return the attributes as plain JSON data."""
        return dict(vars(self))


class Entities(list[Entity]):
    """A text's entities from left to right. An entity comes before those that lie within it."""

    def __init__(self, predicted: Document) -> None:
        """List the entities of a predicted document, each with its text, type and score."""
        self.text = text = predicted.text
        super().__init__(
            Entity(
                text[span.start : span.end],
                span.start,
                span.end,
                span.label,
                predicted.scores[span],
            )
            for span in outer_first(predicted.spans or ())
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the `text` and its `entities` as plain JSON data, as in a row of `predict`."""
        return {"text": self.text, "entities": [entity.to_dict() for entity in self]}

    def html(self) -> str:
        """Return a self-contained HTML page with the entities coloured by type."""
        return page.render_page("Entities", {"": self._repr_html_()})

    def _repr_html_(self) -> str:
        """Return the text with its entities marked, as the HTML that a notebook shows."""
        marks = (
            page.Mark(
                entity.start, entity.end, colour_of(entity), entity.label, f"{entity.score:.0%}"
            )
            for entity in self
        )
        return page.render_marks(self.text, marks, "entities", "label")


def colour_of(entity: Entity) -> int:
    """Return the number of an entity's colour. A type has the same colour in every text."""
    return zlib.crc32(entity.label.encode())
