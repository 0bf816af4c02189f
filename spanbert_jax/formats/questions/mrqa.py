"""MRQA: JSON Lines with a header, and then a passage with its questions on each line."""

from typing import Any

from spanbert_jax.data.json_files import is_number_pair, required_field
from spanbert_jax.document import CorpusInfo, Document
from spanbert_jax.formats.base import Format, Kind, Parsed, Source
from spanbert_jax.formats.report import FieldAudit
from spanbert_jax.runtime.errors import UserError

_FIELDS = {"id", "context", "context_tokens", "qas"}
_FIELDS |= {"qid", "question", "question_tokens", "answers", "detected_answers"}
_CORPUS = CorpusInfo(may_be_unanswerable=False)


def read(source: Source) -> Parsed:
    """Read an MRQA JSON Lines file, with a document for each question."""
    ignored = set(source.config.data.ignored_fields)
    audit, documents = FieldAudit(source.report, source.needs_labels, _FIELDS | ignored), []
    for line, record in source.stream_records():  # Their lists of tokens are too large to hold.
        if isinstance(record, dict) and "header" in record:
            continue
        context, metadata = (
            required_field(record, "context", str, line),
            audit.metadata(record, line),
        )
        for entry in required_field(record, "qas", list, line):
            key = str(required_field(entry, "qid", str | int, line))
            location = f"{line}, id {key}"
            answers = (
                required_field(entry, "answers", list, location) if entry.get("answers") else None
            )
            documents.append(
                Document(
                    id=key,
                    location=location,
                    question=required_field(entry, "question", str, location),
                    text=context,
                    answers=None if answers is None else tuple(map(str, answers)),
                    located_answers=_located_answers(entry, context, location),
                    metadata=metadata | audit.metadata(entry, location),
                    corpus=_CORPUS,
                )
            )
    return Parsed(documents)


def _located_answers(
    entry: dict[str, Any], context: str, location: str
) -> tuple[tuple[int, str], ...]:
    """Return (character offset, text) for each occurrence of an MRQA question's answers.

    The earliest comes first, because that is the one to train on.
    """
    detected = required_field({"detected_answers": [], **entry}, "detected_answers", list, location)
    spans = [
        span for answer in detected for span in required_field(answer, "char_spans", list, location)
    ]
    for span in spans:
        if not is_number_pair(span):
            raise UserError(
                f"{location}: char_spans holds {str(span)[:40]}. Give [start, end] pairs of "
                "integers."
            )
    return tuple((start, context[start : last + 1]) for start, last in sorted(spans))


FORMAT = Format(
    "mrqa",
    "MRQA",
    Kind.QUESTIONS,
    matches=lambda source: source.match(r'\s*\{\s*"header"\s*:|\s*\{.*"qas"\s*:'),
    read=read,
    is_distinctive=True,
    containers=("json",),
)
