"""Flat records with a `question`, a `context` and `answers`, as Hugging Face datasets has them."""

from collections.abc import Mapping
from typing import Any

from spanbert_jax.data.json_files import required_field
from spanbert_jax.document import CorpusInfo, Document
from spanbert_jax.formats.base import NESTED_CONTAINERS, Format, Kind, Parsed, Source
from spanbert_jax.formats.report import FieldAudit
from spanbert_jax.runtime.errors import UserError

LocatedAnswers = list[tuple[int, str]]  # The start and the text of each answer.

# SQuAD 2.0's plausible answers are wrong on purpose, so they are no labels.
FIELDS = frozenset({"id", "question", "context", "answers", "is_impossible", "plausible_answers"})


def read(source: Source) -> Parsed:
    """Read records with a `question`, a `context` and `answers`, as a document for each."""
    audit, documents = FieldAudit(source.report, source.needs_labels, FIELDS, {"title"}), []
    for number, (location, record) in enumerate(source.objects()):
        key, answers = str(record.get("id", number)), parse_answers(record.get("answers"), location)
        metadata = audit.metadata(record, location)
        documents.append(new_question(key, location, record, record, answers, True, metadata))
    return Parsed(documents)


def parse_answers(answers: Any, location: str) -> LocatedAnswers | None:
    """Parse SQuAD-style answers into (character offset, text) pairs. None stays None.

    `answers` is a list of objects, or one object with the lists `text` and `answer_start`.
    """
    if answers is None:
        return None
    if not isinstance(answers, list):
        texts, starts = (
            required_field(answers, name, list, location) for name in ("text", "answer_start")
        )
        if len(texts) != len(starts):
            raise UserError(
                f"{location}: the answers' text and answer_start differ in length. Give each "
                "answer one text and one start."
            )
        pairs = zip(texts, starts, strict=True)
        answers = [{"text": text, "answer_start": start} for text, start in pairs]
    return [
        (
            required_field(answer, "answer_start", int, location),
            required_field(answer, "text", str, location),
        )
        for answer in answers
    ]


def new_question(
    key: str,
    location: str,
    entry: Any,
    paragraph: Any,
    answers: LocatedAnswers | None,
    may_be_unanswerable: bool,
    metadata: Mapping[str, Any],
) -> Document:
    """Return a document with the id `key` for `entry["question"]` about `paragraph["context"]`.

    `answers` is None if the question is unlabelled. `may_be_unanswerable` says whether its corpus
    has questions without an answer, as SQuAD 2.0 does.
    """
    return Document(
        id=key,
        location=location,
        question=required_field(entry, "question", str, location),
        text=required_field(paragraph, "context", str, location),
        answers=None if answers is None else tuple(text for _, text in answers),
        located_answers=tuple(answers or ()),
        metadata=metadata,
        corpus=CorpusInfo(may_be_unanswerable=may_be_unanswerable),
    )


FORMAT = Format(
    "questions",
    "records with a question and a context",
    Kind.QUESTIONS,
    matches=lambda source: "question" in source.sample_fields,
    read=read,
    containers=NESTED_CONTAINERS,
)
