"""Argilla's exports: the flat and the nested records of version 2, and the records of version 1.

Only the responses that annotators have submitted are labels. Suggestions are not.
"""

import re
from collections.abc import Mapping
from typing import Any

from spanbert_jax.data.json_files import required_field
from spanbert_jax.formats.annotators import choose_annotation
from spanbert_jax.formats.base import ALL_CONTAINERS, Format, Kind, Parsed, Source
from spanbert_jax.formats.entities.character_spans import CharacterRecords
from spanbert_jax.formats.entities.offsets import place_spans
from spanbert_jax.formats.report import Report, holds_spans
from spanbert_jax.runtime.errors import UserError

_QUESTION_FIELD = re.compile(r"(.+?)\.(responses|suggestion)(\.\w+)?")
_BOOKKEEPING = {"status", "_server_id", "inserted_at", "updated_at", "vectors", "event_timestamp"}
_BOOKKEEPING |= {"annotation_agent", "prediction_agent", "metrics", "search_keywords"}
_BOOKKEEPING |= {"fields", "responses", "suggestions", "annotation", "prediction"}


def is_record(record: Mapping[str, Any]) -> bool:
    """Return whether a record has the fields of one of Argilla's exports."""
    is_nested = isinstance(record.get("fields"), dict) and "responses" in record
    is_version_1 = {"annotation", "prediction", "status"} <= record.keys()
    return is_nested or is_version_1 or any(map(_QUESTION_FIELD.fullmatch, record))


def question_names(record: Mapping[str, Any]) -> list[str]:
    """Return the names of the annotation questions in an Argilla record, or ["annotation"]."""
    nested = [record.get("responses"), record.get("suggestions")]
    names = [name for answers in nested if isinstance(answers, dict) for name in answers]
    names += [match[1] for match in map(_QUESTION_FIELD.fullmatch, record) if match]
    return list(dict.fromkeys(names)) or ["annotation"]


def split_record(
    record: dict[str, Any], location: str, report: Report
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Split an Argilla record into its texts and metadata, and its annotators' responses.

    The second dict has one submitted response for each answered question, by the question's name.
    Drafts and a model's suggestions are left out, with a warning in `report`.
    """
    fields = {
        name: value
        for name, value in record.items()
        if name not in _BOOKKEEPING and not _QUESTION_FIELD.fullmatch(name)
    }
    if isinstance(record.get("fields"), dict):
        fields |= record["fields"]
    for name, value in record.items():
        if value and (name in ("suggestions", "prediction") or name.endswith(".suggestion")):
            message = f"the field {name[:60]!r} holds a model's suggestions, which are no labels"
            report.add(location, message)
    answers = {}
    for question, responses in _responses(record, location).items():
        submitted = [
            response
            for response in responses
            if required_field(response, "value", object, location) is not None
            and response.get("status") in (None, "submitted", "Validated")
        ]
        report.add(
            location,
            "a draft or discarded response is not used as a label",
            len(responses) - len(submitted),
        )
        if chosen := choose_annotation(submitted, location, report):
            answers[question] = chosen["value"]
    return fields, answers


def read(source: Source) -> Parsed:
    """Read an Argilla export, taking the spans that annotators have submitted as the entities."""
    reader, raw_documents = CharacterRecords(source), []
    report = source.report if source.needs_labels else Report()
    for number, (location, record) in enumerate(source.objects()):
        fields, answers = split_record(record, location, report)
        spans = {
            f"{question}.responses": [_as_span(item) for item in answer]
            for question, answer in answers.items()
            if isinstance(answer, list) and (not answer or holds_spans(answer))
        }
        others = {name: v for name, v in answers.items() if f"{name}.responses" not in spans}
        raw_documents.append(
            reader.raw_document(others | fields | spans, number, location, [*spans])
        )
    return Parsed(place_spans(raw_documents, source.config.entities))


def _responses(record: dict[str, Any], location: str) -> dict[str, list[Any]]:
    """Return an Argilla record's responses by question, each with a value and perhaps a status."""
    if isinstance(nested := record.get("responses"), dict):
        return {question: required_field(nested, question, list, location) for question in nested}
    if record.get("annotation") is not None:
        return {"annotation": [{"value": record["annotation"], "status": record.get("status")}]}
    responses = {}
    for name in record:
        if name.endswith(".responses") and record[name] not in (None, ""):
            values = required_field(record, name, list, location)
            statuses = record.get(f"{name}.status") or [None] * len(values)
            if not isinstance(statuses, list) or len(statuses) != len(values):
                raise UserError(
                    f"{location}: '{name}.status' must have one status for each response. Export "
                    "the records again."
                )
            pairs = zip(values, statuses, strict=True)
            responses[name.removesuffix(".responses")] = [
                {"value": value, "status": status} for value, status in pairs
            ]
    return responses


def _as_span(item: Any) -> Any:
    """Reorder Argilla 1's [type, start, end] to [start, end, type], and leave other spans alone."""
    is_type_first = isinstance(item, list) and len(item) == 3 and isinstance(item[0], str)
    return [*item[1:], item[0]] if is_type_first else item


FORMAT = Format(
    "argilla",
    "Argilla's export",
    Kind.ENTITIES,
    matches=lambda source: is_record(source.sample_fields),
    read=read,
    containers=ALL_CONTAINERS,
)
