"""Resolves `data.train` or `data.valid` into sources, each of which streams its passages."""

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
    wiki_documents,
)
from spanbert_jax.data.json_files import check_unicode
from spanbert_jax.data.listing import ListedFile, list_files, split_names
from spanbert_jax.data.phrases import given_phrases
from spanbert_jax.data.splits import of_one_split
from spanbert_jax.runtime import hub, storage, text_files
from spanbert_jax.runtime.console import counted, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile

BUILTIN_CORPUS = "builtin:pydoc"

_RECORDS = "each record is a document"
_FORMATS = ("text", "wikiextractor", *records.JSON, *records.TABLES, *records.COLUMNAR)


class Source(Protocol):
    @property
    def size(self) -> int:
        """In bytes, as stored."""

    @property
    def identity(self) -> tuple[Any, ...]:
        """Changes whenever the passages may have, without reading them."""

    def describe_documents(self) -> str: ...

    def passages(self, phrase_field: str | None = None) -> Iterator[Passage]: ...


def find_sources(names: Iterable[str], config: DataConfig, key: str) -> list[Source]:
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
                files = of_one_split(files, name, key, is_corpus=True)
            sources += [TextFile(file, config) for file in files]
    return sources


def fingerprint(sources: list[Source], *settings: Any) -> str:
    """A cache key for something made from these sources with these settings."""
    described = json.dumps([[source.identity for source in sources], settings])
    return hashlib.sha256(described.encode()).hexdigest()[:24]


@dataclasses.dataclass(frozen=True)
class _FileSource:
    file: ListedFile
    config: DataConfig

    @property
    def size(self) -> int:
        return self.file.size

    @property
    def identity(self) -> tuple[Any, ...]:
        path, size, version = self.file
        # A copy from the hub has another path and time on each machine.
        if hub_name := hub.dataset_name(path):
            return hub_name, size, self.config.document_break, self.config.text_field
        return str(path), size, version, self.config.document_break, self.config.text_field

    def _text_field(self, record: dict[str, Any], location: str) -> Any:
        wanted = self.config.text_field
        if wanted in record:
            return record[wanted]
        alike = [name for name in record if name.strip().lower() == wanted.lower()]
        if len(alike) != 1:
            raise UserError(
                f"{location}: no field {wanted!r}. Its fields are {', '.join(record) or 'none'}; "
                "set data.text_field to the one that holds the text."
            )
        return record[alike[0]]


class TextFile(_FileSource):
    @property
    def identity(self) -> tuple[Any, ...]:
        """What a file is taken for is named only where its other keys do not imply it."""
        said = [x for x in (self.config.format, self.config.encoding) if x]
        # Looking into each of a bucket's thousands of files would slow every start.
        may_look = not storage.is_remote(self.file.path) or self.file.path.name.startswith("wiki_")
        is_wiki = may_look and self._format == "wikiextractor"
        return *super().identity, *said, *["wikiextractor"] * is_wiki

    def fields(self) -> set[str]:
        """Those of its first record, in lower case. Plain text has none."""
        if self._format in ("text", "wikiextractor"):
            return set()
        _, record = next(records.read_records(self.input, self._format), ("", {}))
        return {name.strip().lower() for name in record}

    def describe_documents(self) -> str:
        if self._format == "text":
            return self._layout[1]
        next(self.passages(), None)  # Reports a wrong field name before the costly work.
        return "each <doc> is a document" if self._format == "wikiextractor" else _RECORDS

    def passages(self, phrase_field: str | None = None) -> Iterator[Passage]:
        if self._format == "text":
            return split_documents(text_files.read_fragments(self.input), self._layout[0])
        if self._format == "wikiextractor":
            return wiki_documents(text_files.read_fragments(self.input))
        return self._records(phrase_field)

    @property
    def input(self) -> InputFile:
        return dataclasses.replace(
            records.input_file(self.file.path, self.config), drops_marks=True
        )

    @functools.cached_property
    def _format(self) -> str:
        if found := self.input.format or records.container_of(self.input):
            return found
        is_wiki = WIKI_TAG.match(text_files.read_beginning(self.input).lstrip())
        return "wikiextractor" if is_wiki and self.config.strip_wiki_tags else "text"

    @functools.cached_property
    def _layout(self) -> tuple[DocumentBreak, str]:
        if (chosen := self.config.document_break) != "auto":
            return chosen, f"document_break={chosen}"
        chosen, reason = detect_document_break(text_files.read_fragments(self.input))
        return chosen, f"chose document_break={chosen}: {reason}"

    def _records(self, phrase_field: str | None) -> Iterator[Passage]:
        wanted = self.config.text_field
        only, empty = None if phrase_field else wanted, 0
        for location, record in records.read_records(self.input, self._format, only):
            text = self._text_field(record, location)
            if text is None or (isinstance(text, str) and not text.strip()):
                empty += 1
                continue
            if not isinstance(text, str):
                raise UserError(
                    f"{location}: the field {wanted!r} holds {json.dumps(text, default=str)[:40]}, "
                    "not text. Repair the record, or set data.text_field."
                )
            phrases = given_phrases(record, phrase_field, text, location) if phrase_field else None
            yield from passages_of(check_unicode(text, location), phrases)
        if empty:
            self._report(f"{self.file.path}: skipped {counted(empty, 'record')} without text.")

    @functools.cached_property
    def _report(self) -> Callable[[str], None]:
        """A file may be read twice: for the tokenizer, and to prepare it."""
        return functools.cache(log.warning)


class _TfdsShard(_FileSource):
    def describe_documents(self) -> str:
        next(self.passages(), None)
        return _RECORDS

    def passages(self, phrase_field: str | None = None) -> Iterator[Passage]:
        name = str(self.file.path)
        for number, example in tfds.read_examples(self.file.path):
            location = f"{name}, record {number}"
            try:
                text = b"\n".join(self._text_field(example, location)).decode()
            except (TypeError, UnicodeDecodeError) as error:
                raise UserError(
                    f"{location}: cannot decode the field {self.config.text_field!r} as UTF-8 "
                    "text. Set data.text_field to a text feature."
                ) from error
            yield from passages_of(text)


class _PythonReference:
    """The language reference that ships with Python: about 70,000 words of real English."""

    def __init__(self) -> None:
        from pydoc_data.topics import topics

        self._topics = [topics[name] for name in sorted(topics)]
        self.size = sum(map(len, self._topics))
        self.identity = (BUILTIN_CORPUS, hashlib.sha256("".join(self._topics).encode()).hexdigest())

    def describe_documents(self) -> str:
        return "each topic of Python's reference is a document"

    def passages(self, phrase_field: str | None = None) -> Iterator[Passage]:
        for topic in self._topics:
            yield from passages_of(topic)


def passages_of(text: str, phrases: Phrases | None = None) -> Iterator[Passage]:
    end, is_first = 0, True
    for part in text_files.cut_between_words(text):
        start, end = end, end + len(part)
        if part.strip():
            own = phrases and [(a - start, b - start) for a, b in phrases if start <= a < b <= end]
            yield Passage(part, is_first, own)
            is_first = False
