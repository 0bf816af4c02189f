"""Turns an input of any size into a stream of unlabelled documents with their other fields."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from spanbert_jax.data import record_stream, records
from spanbert_jax.data.json_files import required_field
from spanbert_jax.data.listing import split_half
from spanbert_jax.data.record_stream import STANDARD_STREAM, InputRecord
from spanbert_jax.document import Document
from spanbert_jax.formats import plain_text
from spanbert_jax.formats.base import Source
from spanbert_jax.formats.files import Files
from spanbert_jax.formats.labels.columns import ID_COLUMNS
from spanbert_jax.formats.reading import all_documents, read_files
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile

MAX_TEXT_CHARACTERS = 5_000_000  # In a record or a line. A whole file may be longer.
_SAMPLED_RECORDS = 100
# A chunk is the unit of work. It ends at whichever of these limits it reaches first.
_RECORDS_PER_CHUNK = 2048
_CHARACTERS_PER_CHUNK = 2**18


class Item(NamedTuple):
    """One record of an input.

    Attributes:
      id: The record's own id or, if the records have none, its position, counted from 0.
      fields: All of the record's fields.
      document: What the model reads, or None if the record is bad.
      error: What is wrong with a bad record, beginning with its file and line.
    """

    id: Any
    fields: dict[str, Any]
    document: Document | None
    error: str | None = None


class Items(NamedTuple):
    """The records of an input, which can be iterated once, and about how many they are."""

    stream: Iterator[Item]
    total: int | None


def can_stream(files: Files, source: str) -> bool:
    """Return whether `source` names only plain texts and records, which need no format's reader."""
    if source == STANDARD_STREAM:
        return True
    paths = plain_text.files_of(source, files.config.data)
    return bool(paths) and not split_half(source)[1] and all(_is_plain(files, p) for p in paths)


def read_items(files: Files, source: str, key: str = "--input") -> Items:
    """Return the records of files or of standard input. Any labels in them are left out.

    Plain texts and records are streamed. An annotated format, such as CoNLL, is read whole.

    Args:
      files: The task's reader.
      source: A file, folder or glob, or "-" for standard input.
      key: The flag that gave `source`, for messages.
    """
    config = files.config.data
    if source == STANDARD_STREAM:
        return Items(to_items(files, [record_stream.stream_standard_input(config)]), None)
    paths = plain_text.files_of(source, config, key)
    if can_stream(files, source):
        if files.has_short_texts:
            plain_text.note_whole_files(source, config)
        streams = (record_stream.stream_file(path, config) for path in paths)
        return Items(to_items(files, streams), record_stream.estimate_count(paths, config))
    documents = all_documents(read_files(files, [source], key, labelled=False))
    return Items(map(_item_of_document, documents), len(documents))


def to_items(files: Files, streams: Iterable[Iterator[InputRecord]]) -> Iterator[Item]:
    """Yield an item for each record. The records of one stream share the names of their fields."""
    numbers = itertools.count()
    for stream in streams:
        sample = list(itertools.islice(stream, _SAMPLED_RECORDS))
        names = _field_names(sample)
        text_fields = _text_fields(files, sample)
        id_field = next((name for name in reversed(ID_COLUMNS) if name in names), "id")
        for record in itertools.chain(sample, stream):
            number = next(numbers)
            # Among records that have ids, a position could be mistaken for another record's id.
            item_id = record.fields.get(id_field, None if id_field in names else number)
            yield _to_item(files, record, item_id, text_fields)


def in_chunks(items: Iterable[Item]) -> Iterator[list[Item]]:
    """Yield consecutive chunks of items, whose boundaries depend on nothing but the input."""
    chunk: list[Item] = []
    characters = 0
    for item in items:
        chunk.append(item)
        characters += sum(len(value) for value in item.fields.values() if isinstance(value, str))
        if len(chunk) == _RECORDS_PER_CHUNK or characters >= _CHARACTERS_PER_CHUNK:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk


def _is_plain(files: Files, path: InputFile) -> bool:
    """Return whether a file can be streamed, and its first records show where their text is."""
    source = Source(path, files.config, needs_labels=False)
    try:
        container = records.container_of(path)
        if container is None:
            return files.holds_plain_texts(source)
        stream = record_stream.stream_file(path, files.config.data)
        sample = list(itertools.islice(stream, _SAMPLED_RECORDS))
        # The format is judged by the good records, since a bad one must not stop the command.
        source.sample = [(record.location, record.fields) for record in sample if record.fields]
        names = _field_names(sample)
        return files.holds_plain_texts(source) and set(files.text_fields(names)) <= set(names)
    except UserError:
        return False  # The format's own reader reports this.


def _field_names(sample: Sequence[InputRecord]) -> list[str]:
    """Return the names of the fields that any of some records has."""
    return list(dict.fromkeys(name for record in sample for name in record.fields))


def _text_fields(files: Files, sample: Sequence[InputRecord]) -> tuple[str, ...]:
    """Return the fields that hold the model's input in a stream that begins with `sample`."""
    names = _field_names(sample)
    try:
        return files.text_fields(names)
    except UserError:  # Each record will get an error that names the missing field.
        return (files.config.data.text_field,)


def _to_item(files: Files, record: InputRecord, item_id: Any, text_fields: Sequence[str]) -> Item:
    """Return a record with its document, or with the reason that it gives none."""
    if record.error:
        return Item(item_id, {}, None, record.error)
    location, fields = record.location, record.fields
    try:
        texts = tuple(_text_in(record, name) for name in text_fields)
        if record.is_whole_file and files.has_short_texts:
            texts = (texts[0].removesuffix("\n"),)
            fields = fields | {text_fields[0]: texts[0]}
        document = files.from_text(texts, location)
    except UserError as error:
        others = {name: value for name, value in fields.items() if name not in text_fields}
        return Item(item_id, others, None, str(error))
    # A task that a user wrote sees the whole record as its example.
    metadata = fields | dict(document.metadata) if files.kind is None else document.metadata
    return Item(item_id, fields, document.replace(id=str(item_id), metadata=metadata))


def _text_in(record: InputRecord, name: str) -> str:
    """Return the text in one of a record's fields, or raise a `UserError` if it is unusable."""
    if record.fields.get(name, "") is None:
        raise UserError(f"{record.location}: {name!r} is null. Give the record a text.")
    text = required_field(record.fields, name, str, record.location)
    if len(text) > MAX_TEXT_CHARACTERS and not record.is_whole_file:
        raise UserError(
            f"{record.location}: {name!r} has {len(text):,} characters, and the limit is "
            f"{MAX_TEXT_CHARACTERS:,}. Split it into several records."
        )
    return text


def _item_of_document(document: Document) -> Item:
    """Return the item for a document of an annotated file, without its annotations."""
    texts = {"text": document.text, "text_pair": document.pair}
    if document.question:
        texts = {"question": document.question, "context": document.text}
    fields = {name: text for name, text in texts.items() if text is not None}
    unlabelled = document.replace(
        label=None, spans=None, relations=(), clusters=None, coverage=None, scores={}
    )
    return Item(document.id, fields | dict(document.metadata), unlabelled)
