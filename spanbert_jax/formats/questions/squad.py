"""SQuAD 1.1 and 2.0: one JSON object with articles, their paragraphs and their questions."""

from spanbert_jax.data.json_files import read_json, required_field
from spanbert_jax.formats.base import Format, Kind, Parsed, Source
from spanbert_jax.formats.questions import flat
from spanbert_jax.formats.report import FieldAudit

_FIELDS = flat.FIELDS | {"version", "data", "paragraphs", "qas"}


def read(source: Source) -> Parsed:
    """Read a SQuAD 1.1 or 2.0 JSON file, with a document for each question."""
    ignored = set(source.config.data.ignored_fields)
    audit = FieldAudit(source.report, source.needs_labels, _FIELDS | ignored, {"title"})
    content, entries = read_json(source.file), []
    articles = required_field(content, "data", list, source.name)
    audit.metadata(content, source.name)
    for number, article in enumerate(articles, 1):
        location = f"{source.name}, article {number}"
        paragraphs = required_field(article, "paragraphs", list, location)
        article_metadata = audit.metadata(article, location)
        for paragraph in paragraphs:
            questions = required_field(paragraph, "qas", list, location)
            metadata = article_metadata | audit.metadata(paragraph, location)
            entries += [(location, metadata, paragraph, entry) for entry in questions]
    is_version_2 = str(content.get("version", "")).lstrip("v").startswith("2") or any(
        isinstance(entry, dict) and "is_impossible" in entry for *_, entry in entries
    )
    documents = []
    for location, metadata, paragraph, entry in entries:
        key = str(required_field(entry, "id", str | int, location))
        location = f"{location}, id {key}"
        is_impossible = entry.get("is_impossible") is True
        answers = flat.parse_answers([] if is_impossible else entry.get("answers"), location)
        if not (answers or is_version_2):
            answers = None  # Version 1 always has an answer, so this question is unlabelled.
        metadata = metadata | audit.metadata(entry, location)
        documents.append(
            flat.new_question(key, location, entry, paragraph, answers, is_version_2, metadata)
        )
    return Parsed(documents)


FORMAT = Format(
    "squad",
    "SQuAD JSON",
    Kind.QUESTIONS,
    matches=lambda source: source.match(r'\s*\{.*"paragraphs"\s*:|\s*\{\s*"(version|data)"\s*:'),
    read=read,
    is_distinctive=True,
    containers=("json",),
)
