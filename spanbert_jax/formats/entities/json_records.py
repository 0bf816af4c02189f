"""Tells the formats of records apart by their structure, and reads and writes each."""

import ast
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from spanbert_jax.config.schema import Config
from spanbert_jax.data import records
from spanbert_jax.data.json_files import parse_json, read_json_array
from spanbert_jax.data.records import Record
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.entities import character_records, label_studio, offsets, word_records
from spanbert_jax.formats.entities.spans import in_layers
from spanbert_jax.formats.files import MOST_EXAMPLES, at_most
from spanbert_jax.runtime import text_files
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile

# How each format writes a document that came from elsewhere.
WRITERS: dict[str, Callable[[Document], Any]] = {
    "doccano": character_records.for_doccano,
    "prodigy": character_records.for_prodigy,
    "spacy": character_records.for_spacy,
    "label_studio": label_studio.record_of,
    "tokens": word_records.with_tags,
    "dygie": word_records.for_dygie,
    "spert": word_records.for_spert,
    "gliner": word_records.for_gliner,
}
_WORD_READERS = {
    "dygie": word_records.read_dygie,
    "spert": word_records.read_spert,
    "gliner": word_records.read_gliner,
}
IN_WORDS = ("tokens", *_WORD_READERS)
IN_CHARACTERS = "records with character spans"

_SURVEYED_RECORDS = 1000
_LIST_FIELDS = {*word_records.WORD_FIELDS, *word_records.TAG_FIELDS, *character_records.SPAN_FIELDS}
_LABEL_STUDIOS_CELL = re.compile(r'"end"\s*:\s*\d.*"labels"\s*:')
_PRINTED_ITEM = re.compile(r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+"|-?\d{1,18}""")
_PRINTED_LIST = re.compile(rf"\[\s*+(?:(?:{_PRINTED_ITEM.pattern})[,\s]*+)*+\]")


def read(file: InputFile, container: str, config: Config, needs_labels: bool) -> Iterator[Document]:
    entries = list(at_most(_records(file, container), file))
    name = file.format if file.format in WRITERS else _recognised(entries, config)
    if name in _WORD_READERS:
        documents = [_WORD_READERS[name](x, n, at) for n, (at, x) in enumerate(entries)]
    elif name == "tokens":
        documents = word_records.read_tags(entries, config, needs_labels)
    elif name == "label_studio" and any(label_studio.is_task(x) for _, x in entries[:1]):
        documents = offsets.placed(label_studio.read(entries, config), config.entities)
    else:
        name, documents = (
            IN_CHARACTERS,
            offsets.placed(character_records.read(entries, config), config.entities),
        )
    return (document.replace(format=name, container=container) for document in documents)


def written(documents: Documents) -> str:
    """The file's own records, with the predicted entities in place of any others."""
    if documents[0].format == "tokens" and any(in_layers(x.spans or ())[1:] for x in documents):
        log.warning("A list of tags cannot nest, so inner entities are left out. CoNLL has room.")
    return as_json(map(_updated, documents), as_array=documents[0].container == "json")


def as_json(entries: Iterable[Any], as_array: bool) -> str:
    lines = [json.dumps(entry, ensure_ascii=False, default=str) for entry in entries]
    return "[\n" + ",\n".join(lines) + "\n]\n" if as_array else "".join(f"{x}\n" for x in lines)


def _updated(document: Document) -> Any:
    if document.format == "tokens":
        record, reader = document.source
        name = word_records.tags_field(record) or "ner_tags"
        return record | {name: word_records.with_tags(document, reader.scheme(), name)[name]}
    if document.format in _WORD_READERS:
        return document.source | WRITERS[document.format](document)
    return (label_studio if document.format == "label_studio" else character_records).updated(
        document
    )


def _recognised(entries: list[Record], config: Config) -> str:
    sample = [(at, x) for at, x in entries[:_SURVEYED_RECORDS] if isinstance(x, dict)]
    first = sample[0][1] if sample else {}
    if label_studio.is_task(first):
        return "label_studio"
    if "tokenized_text" in first:
        return "gliner"
    if word_records.is_list_of(first.get("sentences"), list):
        return "dygie"
    if not word_records.words_field(first):
        return IN_CHARACTERS
    has_text = config.data.text_field in first
    if any(x[name] for _, x in sample if (name := word_records.tags_field(x))):
        return "tokens"
    items = [y for _, x in sample if isinstance(x.get("entities"), list) for y in x["entities"]]
    if "entities" in first and all(isinstance(x, dict) and "type" in x for x in items):
        return _words_or_characters(sample, config) if has_text and items else "spert"
    return IN_CHARACTERS if has_text else "tokens"


def _words_or_characters(sample: list[Record], config: Config) -> str:
    """With both a text and its words, the offsets show which of the two they count."""
    fits_characters = offsets.fit_exactly(character_records.read(sample, config))
    try:
        for number, (location, record) in enumerate(sample):
            word_records.read_spert(record, number, location)
    except UserError:
        return IN_CHARACTERS
    if fits_characters:
        raise UserError(
            f"{sample[0][0]}: the offsets could count words or characters. Set data.format=spert "
            "for words, or data.format=spacy for characters."
        )
    return "spert"


def _records(file: InputFile, container: str) -> Iterator[tuple[str, Any]]:
    """spaCy's examples are not objects, but pairs of a text and one."""
    name = str(file)
    if container == "json" and text_files.read_beginning(file).lstrip().startswith("["):
        return ((f"{name}, record {number}", item) for number, item in read_json_array(file))
    if container not in records.JSON:
        return (
            (at, _with_lists(x, at))
            for at, x in records.read_records(file, container, held=MOST_EXAMPLES)
        )
    remedy = "JSON Lines has one whole record on each line. Repair it."
    lines = ((number, line) for number, line in text_files.read_lines(file) if line.strip())
    return ((f"{name}, line {n}", parse_json(line, name, n, remedy)) for n, line in lines)


def _with_lists(record: dict[str, Any], location: str) -> dict[str, Any]:
    """A table's cell holds a list as JSON, or as Python or NumPy print one."""
    parsed = {name.replace(" ", "_"): cell for name, cell in record.items()} | record
    for name, cell in parsed.items():
        cell = cell.strip() if isinstance(cell, str) else ""
        if (name in _LIST_FIELDS and cell.startswith("[")) or _LABEL_STUDIOS_CELL.search(cell):
            try:
                is_printed = _PRINTED_LIST.fullmatch(cell)
                parsed[name] = (
                    list(map(ast.literal_eval, _PRINTED_ITEM.findall(cell)))
                    if is_printed
                    else json.loads(cell)
                )
            except (ValueError, SyntaxError, RecursionError) as error:
                raise UserError(
                    f"{location}: the cell {name!r} is not a whole list. Repair it or, if NumPy "
                    "has shortened it with three dots, save the data as JSON Lines."
                ) from error
    return parsed
