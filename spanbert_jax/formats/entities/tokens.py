"""Records with a list of words and a list of tags, such as Hugging Face's `tokens` and `ner_tags`.

A record may also have `relations` between its entities, as in TablERT.
"""

from collections.abc import Mapping
from typing import Any

from spanbert_jax.data.json_files import check_unicode, required_field
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.base import (
    ALL_CONTAINERS,
    Content,
    Format,
    Kind,
    Parsed,
    Source,
    rewrite_records,
)
from spanbert_jax.formats.entities import word_spans
from spanbert_jax.formats.entities.character_spans import new_record
from spanbert_jax.formats.entities.spans import in_layers
from spanbert_jax.formats.entities.tags import Scheme, TagReader, tags_for
from spanbert_jax.formats.entities.word_spans import is_list_of
from spanbert_jax.formats.report import FieldAudit
from spanbert_jax.formats.suggestions import is_named_as_suggestion
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError

_WORD_FIELDS = ("tokens", "words")
_TAG_FIELDS = ("ner_tags", "tags", "ner", "labels")


def words_field(record: Mapping[str, Any]) -> str | None:
    """Return "tokens" or "words", whichever field of a record lists its words, or else None."""
    return next((name for name in _WORD_FIELDS if is_list_of(record.get(name), str)), None)


def tags_field(record: Mapping[str, Any]) -> str | None:
    """Return the name of a record's list of gold per-word tags, such as `ner_tags`, or None."""
    others = (n for n in record if n.endswith("ner_tags") and not is_named_as_suggestion(n))
    for name in (*_TAG_FIELDS, *others):
        value = record.get(name)
        if isinstance(value, list) and not any(isinstance(item, list | dict) for item in value):
            return name
    return None


def has_tags(source: Source) -> bool:
    """Return whether a file's first records have a list of per-word tags, such as `ner_tags`."""
    name = tags_field(source.sample_fields)
    return bool(name and source.sample_fields[name])


def matches(source: Source) -> bool:
    """Return whether a file's records have a list of words, and either tags or no text field."""
    fields = source.sample_fields
    has_text = source.config.data.text_field in fields
    return bool(words_field(fields)) and (has_tags(source) or not has_text)


def read(source: Source) -> Parsed:
    """Read records with lists of words and tags, such as Hugging Face's `tokens` and `ner_tags`."""
    audit = FieldAudit(source.report, source.needs_labels, word_spans.COMMON_FIELDS | {"relations"})
    relation_audit = FieldAudit(source.report, source.needs_labels, word_spans.RELATION_KEYS)
    tag_reader, documents = TagReader(), []
    for number, (location, record) in enumerate(source.objects()):
        words_name, tags_name = words_field(record) or "tokens", tags_field(record)
        words, used = required_field(record, words_name, list, location), [words_name, tags_name]
        if tags_name and is_list_of(
            record.get("spans"), str
        ):  # WikiANN repeats its entities there.
            used.append("spans")
        document = word_spans.word_document(record, words, number, location, audit, used)
        tags = _tag_names(record[tags_name], len(words), source, location) if tags_name else None
        if tags is not None:
            spans = tag_reader.spans(tags, document.word_offsets, [location] * len(words))
            document = document.replace(spans=tuple(spans))
        if source.needs_labels and record.get("relations"):
            relations = word_spans.indexed_relations(
                record, document.spans or (), location, relation_audit
            )
            document = document.replace(relations=relations)
        documents.append(document)
    scheme = tag_reader.finish()

    def update(record: dict[str, Any], document: Document) -> dict[str, Any]:
        """Return a record with the document's predicted tags in place of its annotations."""
        fields = _fields(document, scheme, tags_field(record) or "ner_tags")
        del fields["tokens"]
        cleared: dict[str, Any] = {"relations": []} if "relations" in record else {}
        return word_spans.without_gold(record) | cleared | fields

    rewrite_tags = rewrite_records(source, update)

    def rewrite(predicted: Documents) -> Content:
        """Return the input's records with predicted tags, and warn if nested entities are lost."""
        if any(len(in_layers(document.spans or ())) > 1 for document in predicted):
            log.warning(
                "Nested entities were left out, because a list of tags cannot hold them. To keep "
                "them, predict to a .csv file."
            )
        return rewrite_tags(predicted)

    return Parsed(documents, rewrite)


def write(documents: Documents) -> list[Any]:
    """Return a record for each document, with `tokens` and its outermost entities as BIO tags."""
    return [new_record(document, _fields(document)) for document in word_spans.prepare(documents)]


def _fields(
    document: Document, scheme: Scheme = Scheme(), name: str = "ner_tags"
) -> dict[str, Any]:
    """Return a document's `tokens`, tags and any `relations` as the fields of a JSON record.

    The tags are in the field `name`, and mark only the outermost entities.
    """
    fields: dict[str, Any] = {"tokens": document.word_texts}
    if document.spans is not None:
        outermost = next(iter(in_layers(document.spans)), [])
        fields[name] = tags_for(outermost, document.word_offsets, scheme)
        if relations := word_spans.to_indexed_relations(document, outermost):
            fields["relations"] = relations
    return fields


def _tag_names(tags: list[Any], word_count: int, source: Source, location: str) -> list[str] | None:
    """Return a record's tags as strings, looking up numeric ones in `entities.tag_names`.

    The result is None if all the tags are null, or if they are unnamed numbers and the command
    needs no labels.
    """
    if len(tags) != word_count:
        raise UserError(
            f"{location}: {len(tags)} tags for {word_count} tokens. Give each token one tag."
        )
    if tags and all(tag is None for tag in tags):
        return None
    if not tags or not is_list_of(tags, int):
        names = list(map(str, tags))
        check_unicode("".join(names), location)
        return names
    setting = source.config.entities.tag_names
    names = [name.strip() for name in setting.split(",")] if setting else []
    if all(0 <= tag < len(names) for tag in tags):
        return [names[tag] for tag in tags]
    if source.needs_labels:
        raise UserError(
            f"{location}: its tags are numbers, up to {max(tags)}. Name them all in order, as in "
            "--config.entities.tag_names=O,B-PER,I-PER."
        )
    return None


FORMAT = Format(
    "tokens",
    "lists of words and tags",
    Kind.ENTITIES,
    matches,
    read,
    write,
    containers=ALL_CONTAINERS,
)
