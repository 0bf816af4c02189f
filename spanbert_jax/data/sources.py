"""Resolves `data.train` or `data.valid` into sources, each of which streams its passages."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from spanbert_jax.config.schema import DataConfig, DocumentBreak
from spanbert_jax.data import tfds
from spanbert_jax.data.documents import Passage, Phrases, detect_document_break, split_documents
from spanbert_jax.data.listing import ListedFile, list_files, split_names
from spanbert_jax.data.phrases import given_phrases
from spanbert_jax.runtime import text_files
from spanbert_jax.runtime.errors import UserError

BUILTIN_CORPUS = "builtin:pydoc"

_RECORDS = "each record is a document"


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
    sources: list[Source] = []
    for name in split_names(names):
        if name == BUILTIN_CORPUS:
            sources.append(_PythonReference())
        elif name.startswith(tfds.PREFIX):
            split = "validation" if key == "data.valid" else "train"
            for shard in tfds.shard_paths(name, split, config.tfds_dir):
                sources += [_TfdsShard(file, config) for file in list_files(shard, key)]
        else:
            sources += [_TextFile(file, config) for file in list_files(name, key)]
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


class _TextFile(_FileSource):
    """Plain text or JSON Lines."""

    def describe_documents(self) -> str:
        return self._layout[1]

    def passages(self, phrase_field: str | None = None) -> Iterator[Passage]:
        document_break, _ = self._layout
        if document_break is None:
            return self._records(phrase_field)
        return split_documents(text_files.read_fragments(self.file.path), document_break)

    @functools.cached_property
    def _layout(self) -> tuple[DocumentBreak | None, str]:
        path, chosen = self.file.path, self.config.document_break
        if text_files.plain_suffix(path) in (".csv", ".tsv"):
            raise UserError(f"{path} is a table. Export its text column as text or JSON Lines.")
        if text_files.is_json_lines(path):
            next(self._records(), None)  # Reports a wrong field name before the costly work.
            return None, _RECORDS
        if chosen != "auto":
            return chosen, f"document_break={chosen}"
        chosen, reason = detect_document_break(text_files.read_fragments(path))
        return chosen, f"chose document_break={chosen}: {reason}"

    def _records(self, phrase_field: str | None = None) -> Iterator[Passage]:
        path = self.file.path
        name = str(path)
        for line, record in text_files.read_json_lines(path):
            location = f"{name}, line {line}"
            text = self._text_field(record, location)
            if not isinstance(text, str):
                raise UserError(
                    f"{location}: the field {self.config.text_field!r} holds "
                    f"{json.dumps(text)[:40]}, not text. Repair the record, or set data.text_field."
                )
            phrases = given_phrases(record, phrase_field, text, location) if phrase_field else None
            yield from _document(text_files.check_unicode(text, location), phrases)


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
            yield from _document(text)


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
            yield from _document(topic)


def _document(text: str, phrases: Phrases | None = None) -> Iterator[Passage]:
    end, is_first = 0, True
    for part in text_files.cut_between_words(text):
        start, end = end, end + len(part)
        if part.strip():
            own = phrases and [(a - start, b - start) for a, b in phrases if start <= a < b <= end]
            yield Passage(part, is_first, own)
            is_first = False
