"""The `Document` that every reader returns, every task annotates and every writer accepts.

All positions count the characters of the document's text from 0, and all ends are exclusive.
"""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

Edges = tuple[int, int]  # A start and an exclusive end.
Clusters = list[list[Edges]]  # Each cluster lists the mentions that refer to one thing.


class Span(NamedTuple):
    """A labelled stretch of text, such as an entity."""

    start: int
    end: int
    label: str
    # The stretches that a discontinuous span leaves out. No model predicts such a span.
    gaps: tuple[Edges, ...] = ()


class Relation(NamedTuple):
    """A labelled link from one span to another."""

    subject: Span
    object: Span
    label: str


class Words(NamedTuple):
    """The division of a text into words, sentences and paragraphs."""

    offsets: Sequence[Edges]
    sentence_starts: Sequence[int] = ()  # Empty if the sentences are unknown.
    # None if the text was rebuilt from a list of words, which has lost the original white space.
    paragraph_starts: Sequence[int] | None = None
    speakers: Sequence[str] | None = None  # The speaker of each word.


class Coverage(NamedTuple):
    """The part of a text's entities that was annotated, if the annotation is partial.

    A span that is not among the document's entities is known to be no entity only if it is covered.
    """

    types: tuple[str, ...] | None = None  # The annotated entity types. None means all.
    ranges: tuple[Edges, ...] | None = None  # The annotated stretches. None means the whole text.
    rejected: tuple[Span, ...] = ()  # Spans that are known not to have the given type.


class CorpusInfo(NamedTuple):
    """What a document's corpus implies about how it is trained on and scored."""

    benchmark: str = "custom"  # The name of a benchmark decides the labels and the metrics.
    section: str | None = None  # Documents of one section are held out for validation together.
    genre: str | None = None
    convention: str = ""  # Which mentions a coreference corpus marks.
    may_be_unanswerable: bool = True


class Document(NamedTuple):
    """A text with its annotations. An annotation is None if the document is unlabelled.

    This is a named tuple because a frozen dataclass takes four times as long to copy.

    Attributes:
      id: The name by which results are joined to their source.
      location: How messages refer to the document, such as "train.jsonl, line 3" or "Text 0".
      text: The text that all offsets refer to.
      pair: The second text of a pair that is classified.
      question: A question about the text.
      arguments: The spans that the model is asked about, such as a subject and an object.
      words: The text's words, if they were given.
      label: The class or score of the whole text.
      answers: The accepted answers to the question. An unanswerable question has none.
      located_answers: The start and the text of each answer as the annotator gave them, best first.
      spans: The entities.
      relations: The relations between the entities.
      clusters: The coreference clusters.
      coverage: What was annotated, or None if the annotation of entities is complete.
      scores: The probability of each predicted label, answer, span, relation or mention.
      metadata: The user's other fields, which are carried along unchanged.
      corpus: What the document's corpus implies about it.
    """

    id: str
    location: str

    text: str = ""
    pair: str | None = None
    question: str = ""
    arguments: tuple[Span, ...] = ()
    words: Words | None = None

    label: Any = None
    answers: tuple[str, ...] | None = None
    located_answers: tuple[tuple[int, str], ...] = ()
    spans: tuple[Span, ...] | None = None
    relations: tuple[Relation, ...] = ()
    clusters: Clusters | None = None
    coverage: Coverage | None = None
    scores: Mapping[Any, float] = {}

    metadata: Mapping[str, Any] = {}
    corpus: CorpusInfo = CorpusInfo()

    @property
    def texts(self) -> tuple[str, ...]:
        """The text, followed by the second text if the document is a pair."""
        return (self.text,) if self.pair is None else (self.text, self.pair)

    @property
    def word_offsets(self) -> Sequence[Edges]:
        """The start and end of each word, or nothing if the words were not given."""
        return self.words.offsets if self.words else ()

    @property
    def word_texts(self) -> list[str]:
        """The text of each word, or nothing if the words were not given."""
        return [self.text[start:end] for start, end in self.word_offsets]

    @property
    def content(self) -> Hashable:
        """The texts, question and marked spans that a model receives, as a key for duplicates."""
        return self.text, self.pair, self.question, self.arguments

    @property
    def annotation(self) -> Any:
        """The label, answers, entities or clusters, or None if the document is unlabelled."""
        annotations = self.label, self.answers, self.spans, self.clusters
        return next((value for value in annotations if value is not None), None)

    @property
    def group(self) -> str:
        """A key shared by documents that must be on the same side of a validation split.

        It is the document's section of its corpus if that is known, and otherwise its text.
        """
        return self.corpus.section or self.text

    def replace(self, **changes: Any) -> "Document":
        """Return a copy in which the named fields have new values."""
        return self._replace(**changes)


Documents = Sequence[Document]
