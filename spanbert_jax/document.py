"""The document that every reader gives, every task fills in and every writer takes."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

Edges = tuple[int, int]  # `[start, end)`, in characters or in words.
Clusters = list[list[Edges]]  # Each mention counts in words, unless that is said otherwise.


class Span(NamedTuple):
    """Its edges count in characters."""

    start: int
    end: int
    label: str
    gaps: tuple[Edges, ...] = ()  # Only a discontinuous span has any, and no prediction equals it.


class Relation(NamedTuple):
    subject: Span
    object: Span
    label: str


class Document(NamedTuple):
    """A format fills in what it knows. An annotation is None if the document is unlabelled.

    It is a named tuple, since a frozen dataclass takes four times as long to copy.
    """

    id: str
    location: str  # The file and line, for messages.

    # The input.
    text: str = ""
    pair: str | None = None  # The second text of a pair.
    question: str = ""
    arguments: tuple[
        Span, ...
    ] = ()  # The spans that are asked about, such as a subject and an object.
    words: Sequence[str] = ()
    offsets: Sequence[Edges] | None = None  # The characters of each word.
    sentence_starts: Sequence[int] = ()
    paragraph_starts: frozenset[int] | None = None
    spaces: Sequence[bool] | None = None  # Whether each word has a space before it.
    speakers: Sequence[str] | None = None  # One for each word.
    genre: str | None = None
    convention: str = ""  # What its coreference corpus marks.
    section: str | None = None  # Sentences of one section are held out together.

    # The annotations.
    label: Any = None
    answers: tuple[str, ...] | None = None  # An unanswerable question has none.
    located: tuple[tuple[int, str], ...] = ()  # Where the file says that answers start, best first.
    may_be_unanswerable: bool = True
    spans: tuple[Span, ...] | None = None
    relations: tuple[Relation, ...] = ()  # Between its spans.
    clusters: Clusters | None = None
    span_clusters: Clusters | None = None  # Beside spans, and like them in characters.
    # The probability of each predicted label, answer, span, relation or mention.
    scores: Mapping[Any, float] = {}

    # Where it was read from, so that predictions can be written in the same format.
    benchmark: str = "custom"  # It decides the metrics.
    path: str = ""
    format: str = ""
    container: str = ""  # Such as "jsonl" or "csv", for a format of records.
    source: Any = None  # What the format's writer needs, such as the record or the lines as read.
    word_numbers: Sequence[int] = ()  # Each word's index as the user counts, if that differs.
    word_lines: Sequence[int] = ()  # The line of each word, for messages.
    is_named: bool = True  # Whether the file gave it its id.

    @property
    def texts(self) -> tuple[str, ...]:
        return (self.text,) if self.pair is None else (self.text, self.pair)

    @property
    def content(self) -> Hashable:
        """All that a model is given."""
        return self.text or " ".join(self.words), self.pair, self.question, self.arguments

    @property
    def annotation(self) -> Any:
        given = self.label, self.answers, self.spans, self.clusters
        return next((each for each in given if each is not None), None)

    @property
    def group(self) -> str:
        """Documents of one group are held out together."""
        return self.section or self.text or " ".join(self.words)

    def replace(self, **changes: Any) -> "Document":
        return self._replace(**changes)


Documents = Sequence[Document]
