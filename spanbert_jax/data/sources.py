"""Resolves `data.train` or `data.valid` into sources, each of which streams its text."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol

from spanbert_jax.config.schema import DataConfig, DocumentBreak
from spanbert_jax.data import records, tfds
from spanbert_jax.data.documents import (
    WIKI_TAG,
    Passage,
    Phrases,
    detect_document_break,
    split_documents,
    split_wiki_articles,
)
from spanbert_jax.data.json_files import check_unicode
from spanbert_jax.data.listing import ListedFile, list_files, split_names
from spanbert_jax.data.phrases import phrases_in_record
from spanbert_jax.data.splits import select_split
from spanbert_jax.runtime import hub, storage, text_files
from spanbert_jax.runtime.console import format_count, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile

BUILTIN_CORPUS = "builtin:pydoc"

_RECORDS_DESCRIPTION = "each record is a document"
_DOCUMENT_DESCRIPTIONS = {
    "file": "each file is one document",
    "blank_line": "a document ends at a blank line",
    "line": "each line is a document",
    "wikitext": "each article is a document",
}
_FORMATS = ("text", "wikiextractor", *records.JSON, *records.TABLES, *records.COLUMNAR)


class Source(Protocol):
    """One part of a corpus, such as a file."""

    @property
    def size(self) -> int:
        """The size of this part of the corpus in bytes, as stored."""

    @property
    def identity(self) -> tuple[Any, ...]:
        """A cache key for this part of the corpus, which changes whenever its text may have."""

    def describe_documents(self) -> str:
        """Return a phrase for the user on how this corpus file separates its documents.

        This also checks that the file can be read.
        """

    def passages(self, phrase_field: str | None = None) -> Iterator[Passage]:
        """Yield the corpus text in pieces of bounded size, marking those that start a document.

        `phrase_field` names a field of the records that has the offsets of entities or noun
        phrases. If it is given and present, each piece carries those that lie within it.
        """


def find_sources(names: Iterable[str], config: DataConfig, key: str) -> list[Source]:
    """List the files of a pre-training corpus, and return an object that streams each one's text.

    Args:
        names: Files, folders, globs, `tfds:NAME` or `builtin:pydoc`.
        config: The settings that say how files are read.
        key: The config key or flag that gave the names. It selects the split of a data set.
    """
    if config.format and config.format.lower() not in _FORMATS:
        raise UserError(f"For a corpus, data.format must be one of {', '.join(_FORMATS)}.")
    sources: list[Source] = []
    for name in split_names(names):
        if name == BUILTIN_CORPUS:
            sources.append(_PythonReference())
        elif name.startswith(tfds.PREFIX):
            split = "validation" if key == "data.valid" else "train"
            for shard in tfds.shard_paths(name, split, config.tfds_dir):
                sources += [_TfdsShard(file, config) for file in list_files(shard, key)]
        else:
            files = list_files(name, key)
            if config.splits == "one":
                files = select_split(files, name, key, is_corpus=True)
            sources += [TextFile(file, config) for file in files]
    return sources


def fingerprint(sources: list[Source], *settings: Any) -> str:
    """Return a hash of some corpus files' identities and some settings, for use as a cache key."""
    description = json.dumps([[source.identity for source in sources], settings])
    return hashlib.sha256(description.encode()).hexdigest()[:24]


@dataclasses.dataclass(frozen=True)
class _FileSource:
    """What the sources that are read from one file have in common."""

    file: ListedFile
    config: DataConfig

    @property
    def size(self) -> int:
        """The file's size in bytes, as stored."""
        return self.file.size

    @property
    def identity(self) -> tuple[Any, ...]:
        """A cache key: the file's path, size and version, and the settings for reading it."""
        path, size, version = self.file
        # A download from the hub has a different path and time on each machine.
        if hub_name := hub.dataset_name(path):
            return hub_name, size, self.config.document_break, self.config.text_field
        return str(path), size, version, self.config.document_break, self.config.text_field

    def _text_of(self, record: dict[str, Any], location: str) -> Any:
        """Return a record's text: the field that `data.text_field` names, in any letter case.

        If there is no such field, raise a `UserError` that names the file and line in `location`.
        """
        field_name = self.config.text_field
        if field_name in record:
            return record[field_name]
        similar_names = [name for name in record if name.strip().lower() == field_name.lower()]
        if len(similar_names) != 1:
            fields = ", ".join(record) or "none"
            raise UserError(
                f"{location}: no field {field_name!r}. Its fields are {fields}; "
                "set data.text_field to the one that holds the text."
            )
        return record[similar_names[0]]


class TextFile(_FileSource):
    """A corpus file of plain text, of WikiExtractor's output, or of records with a text field."""

    @property
    def identity(self) -> tuple[Any, ...]:
        """A cache key that changes whenever the text read from this corpus file may change.

        It has the file's path, size and version and the settings for reading it. A detected format
        is added only for WikiExtractor's output, since the other parts imply the rest.
        """
        settings = [value for value in (self.config.format, self.config.encoding) if value]
        # Looking into each of a bucket's thousands of files would slow every start.
        may_look = not storage.is_remote(self.file.path) or self.file.path.name.startswith("wiki_")
        if may_look and self._format == "wikiextractor":
            settings.append("wikiextractor")
        return *super().identity, *settings

    def fields(self) -> set[str]:
        """Return the lower-case field names of the file's first record, or none for plain text."""
        if self._format in ("text", "wikiextractor"):
            return set()
        _, record = next(records.read_records(self.input, self._format), ("", {}))
        return {name.strip().lower() for name in record}

    def describe_documents(self) -> str:
        """Return a phrase for the user on how this corpus file separates its documents.

        This also checks that the file can be read.
        """
        if self._format == "text":
            return self._document_break[1]
        next(self.passages(), None)  # Reports a wrong field name before the costly work.
        return (
            "each <doc> is a document" if self._format == "wikiextractor" else _RECORDS_DESCRIPTION
        )

    def passages(self, phrase_field: str | None = None) -> Iterator[Passage]:
        """Yield the file's text in pieces of bounded size, marking those that start a document.

        `phrase_field` names a field of the records that has the offsets of entities or noun
        phrases. If it is given and present, each piece carries those that lie within it.
        """
        if self._format == "text":
            return split_documents(text_files.read_fragments(self.input), self._document_break[0])
        if self._format == "wikiextractor":
            return split_wiki_articles(text_files.read_fragments(self.input))
        return self._record_passages(phrase_field)

    @property
    def input(self) -> InputFile:
        """The file, with the format and encoding to read it in."""
        return dataclasses.replace(
            records.input_file(self.file.path, self.config), drop_byte_order_marks=True
        )

    @functools.cached_property
    def _format(self) -> str:
        """The file's format, from `data.format` or else detected."""
        if known := self.input.format or records.container_of(self.input):
            return known
        is_wiki = WIKI_TAG.match(text_files.read_beginning(self.input).lstrip())
        return "wikiextractor" if is_wiki and self.config.strip_wiki_tags else "text"

    @functools.cached_property
    def _document_break(self) -> tuple[DocumentBreak, str]:
        """The rule that separates the documents of a plain text, and a description of it."""
        if (chosen := self.config.document_break) != "auto":
            return chosen, _DOCUMENT_DESCRIPTIONS[chosen]
        chosen, reason = detect_document_break(text_files.read_fragments(self.input))
        return chosen, (
            f"{_DOCUMENT_DESCRIPTIONS[chosen]}, because {reason} (set data.document_break to "
            "change this)"
        )

    def _record_passages(self, phrase_field: str | None) -> Iterator[Passage]:
        """Yield the text of each JSON record or table row as a document, in bounded pieces.

        Records without text are skipped, with a warning. `phrase_field`, if given, names the field
        that has the offsets of entities or noun phrases.
        """
        field_name = self.config.text_field
        only = None if phrase_field else field_name
        empty = 0
        for location, record in records.read_records(self.input, self._format, only):
            text = self._text_of(record, location)
            if text is None or (isinstance(text, str) and not text.strip()):
                empty += 1
                continue
            if not isinstance(text, str):
                raise UserError(
                    f"{location}: the field {field_name!r} holds "
                    f"{json.dumps(text, default=str)[:40]}, not text. Repair the record, or set "
                    "data.text_field to the field that holds the text."
                )
            phrases = (
                phrases_in_record(record, phrase_field, text, location) if phrase_field else None
            )
            yield from passages_of(check_unicode(text, location), phrases)
        if empty:
            self._warn_once(
                f"{self.file.path}: skipped {format_count(empty, 'record')} without text."
            )

    @functools.cached_property
    def _warn_once(self) -> Callable[[str], None]:
        """A function that logs each distinct warning only once, since a file is read twice."""
        return functools.cache(log.warning)


class _TfdsShard(_FileSource):
    """One file of a TensorFlow Datasets split, in which each record is a document."""

    def describe_documents(self) -> str:
        """Check that this TFDS file is readable, and return "each record is a document"."""
        next(self.passages(), None)
        return _RECORDS_DESCRIPTION

    def passages(self, phrase_field: str | None = None) -> Iterator[Passage]:
        """Yield the text of each record of a TFDS file as a document, in pieces of bounded size.

        `phrase_field` is ignored, since no entities or noun phrases are read from TFDS.
        """
        name = str(self.file.path)
        for number, example in tfds.read_examples(self.file.path):
            location = f"{name}, record {number}"
            try:
                text = b"\n".join(self._text_of(example, location)).decode()
            except (TypeError, UnicodeDecodeError) as error:
                raise UserError(
                    f"{location}: cannot decode the field {self.config.text_field!r} as UTF-8 "
                    "text. Set data.text_field to a text feature."
                ) from error
            yield from passages_of(text)


class _PythonReference:
    """The language reference that ships with Python: about 70,000 words of real English."""

    def __init__(self) -> None:
        """Load the topics of Python's built-in language reference, as a small trial corpus."""
        from pydoc_data.topics import topics

        self._topics = [topics[name] for name in sorted(topics)]
        self.size = sum(map(len, self._topics))
        self.identity = (BUILTIN_CORPUS, hashlib.sha256("".join(self._topics).encode()).hexdigest())

    def describe_documents(self) -> str:
        """Return a phrase that tells the user what counts as a document in the built-in corpus."""
        return "each topic of Python's reference is a document"

    def passages(self, phrase_field: str | None = None) -> Iterator[Passage]:
        """Yield each topic of Python's language reference as a document, in bounded pieces.

        `phrase_field` is ignored, since this corpus marks no entities or noun phrases.
        """
        for topic in self._topics:
            yield from passages_of(topic)


def passages_of(text: str, phrases: Phrases | None = None) -> Iterator[Passage]:
    """Cut one document's text between words into pieces of bounded size.

    `phrases` are the character offsets of its entities or noun phrases, if known. Each piece gets
    those that lie within it, counted from its own start.
    """
    end, is_first = 0, True
    for part in text_files.cut_between_words(text):
        start, end = end, end + len(part)
        if part.strip():
            part_phrases = phrases and [
                (first - start, last - start)
                for first, last in phrases
                if start <= first < last <= end
            ]
            yield Passage(part, is_first, part_phrases)
            is_first = False
