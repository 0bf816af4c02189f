"""The interface between the formats and the code that uses them."""

import dataclasses
import enum
import functools
import itertools
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from spanbert_jax.config.schema import Config
from spanbert_jax.data import records
from spanbert_jax.data.json_files import parse_json, read_json, read_json_array
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats import suggestions
from spanbert_jax.formats.cells import parse_list_cells
from spanbert_jax.formats.report import Report
from spanbert_jax.runtime import storage, text_files
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile

Item = TypeVar("Item")
Record = tuple[str, Any]  # A parsed record, after its location for messages.
Content = str | list[Any]  # What a file holds: text, or JSON records.

MAX_EXAMPLES = 5_000_000  # In one file.
_SAMPLED_RECORDS = 1000


class Kind(enum.Enum):
    """A kind of annotation. The value is the name of the task that learns it."""

    QUESTIONS = "qa"
    CLUSTERS = "coref"
    RELATIONS = "relation"
    ENTITIES = "entities"
    LABELS = "classification"


@dataclasses.dataclass
class Source:
    """A file that is being read. Its content is loaded when it is first needed.

    Attributes:
      file: The path, with the format and the encoding that the user named.
      config: The settings that say how files are read.
      needs_labels: Whether the command uses the file's labels. `predict` does not.
      is_predictions: Whether the file is to be scored, so that a model's suggestions count.
      report: Collects warnings about whatever is not read.
    """

    file: InputFile
    config: Config
    needs_labels: bool = True
    is_predictions: bool = False
    report: Report = dataclasses.field(default_factory=Report)

    @functools.cached_property
    def name(self) -> str:
        """The file's path, for messages."""
        return str(self.file)

    @functools.cached_property
    def suffix(self) -> str:
        """The file's suffix in lower case, without that of any compression."""
        return text_files.uncompressed_suffix(self.file)

    @functools.cached_property
    def beginning(self) -> str:
        """The first part of the file's text, or "" for Parquet, Arrow and spaCy's binary files."""
        return "" if self.is_binary else text_files.read_beginning(self.file)

    @functools.cached_property
    def first_bytes(self) -> bytes:
        """The first bytes of the file as it is stored."""
        with storage.explain_failures("read", self.file.path), self.file.path.open("rb") as file:
            return file.read(256)

    @property
    def is_docbin(self) -> bool:
        """Whether the file is in spaCy's binary format, which is compressed with zlib."""
        if self.file.format:
            return self.file.format == "docbin"
        return self.suffix == ".spacy" or self.first_bytes.startswith(b"\x78\x9c")

    @property
    def is_binary(self) -> bool:
        """Whether the file is Parquet, Arrow or a spaCy DocBin, rather than text."""
        return bool(self.columnar_format) or self.is_docbin

    @functools.cached_property
    def columnar_format(self) -> str | None:
        """The string "parquet" or "arrow" for a file in that format, or None for any other."""
        return records.columnar_format(self._file_for_containers)

    @functools.cached_property
    def container(self) -> str | None:
        """How the file stores records, such as "jsonl" or "csv", or None if it has no records."""
        if self.is_binary:
            return self.columnar_format
        if pairs := self.match(r'\s*(\[\s*)?\[\s*"(?:[^"\\]|\\.)*+"\s*,\s*\{'):
            return "json" if pairs[1] else "jsonl"  # spaCy's examples are pairs, not objects.
        if not self._file_for_containers.format and self.match(r'\s*\{\s*"'):
            return "jsonl"  # Whatever its suffix says.
        if container := records.container_of(self._file_for_containers):
            # A suffix such as .json is no evidence if the content does not begin like JSON.
            is_misnamed = container in records.JSON and self.match(r"\s*[^\s\[{]")
            return None if is_misnamed and not self.file.format else container
        return None

    @functools.cached_property
    def sample(self) -> list[Record]:
        """The file's first 1,000 (location, record) pairs, which show its format."""
        has_records = self.container or (self.file.format and not self.is_binary)
        return list(itertools.islice(self._unread_records, _SAMPLED_RECORDS)) if has_records else []

    @functools.cached_property
    def sample_fields(self) -> dict[str, Any]:
        """Each field name in the file's first records, with its first non-empty value."""
        fields: dict[str, Any] = {}
        for _, record in self.sample:
            for name, value in record.items() if isinstance(record, dict) else ():
                if not fields.get(name) and (value is not None or name not in fields):
                    fields[name] = value
        return fields

    @functools.cached_property
    def records(self) -> list[Record]:
        """All of the file's parsed records, as (location for messages, record) pairs."""
        return list(limit_examples(itertools.chain(self.sample, self._unread_records), self.file))

    def match(self, pattern: str) -> re.Match[str] | None:
        """Match a regular expression, in which a dot includes line ends, at the file's start."""
        return re.match(pattern, self.beginning, re.DOTALL)

    def objects(self) -> Iterator[Record]:
        """Yield the file's (location, record) pairs, and refuse a record that is no JSON object."""
        for location, record in self.records:
            if not isinstance(record, dict):
                raise UserError(
                    f"{location}: this record is not a JSON object. Write it as fields in braces."
                )
            yield location, record

    @functools.cached_property
    def _file_for_containers(self) -> InputFile:
        """The input file, keeping a user-named format only if it is a file type such as CSV.

        A format of annotations such as "doccano" does not say whether the file is JSON, a table or
        Parquet, so it is removed.
        """
        if self.file.format in (None, *records.JSON, *records.TABLES, *records.COLUMNAR):
            return self.file
        return dataclasses.replace(self.file, format=None)

    @functools.cached_property
    def _unread_records(self) -> Iterator[Record]:
        """The iterator over the file's records, which is shared so that each is parsed once."""
        return self.stream_records()

    def stream_records(self) -> Iterator[Record]:
        """Yield each record with its location, without the fields in `data.ignored_fields`.

        If a file that is to be scored has any field such as `predicted_ner`, only such fields count
        as its annotations.
        """
        ignored = {name.lower() for name in self.config.data.ignored_fields}
        parsed = self._parse_records()
        if ignored:
            parsed = ((location, _without_fields(record, ignored)) for location, record in parsed)
        if self.needs_labels and not self.is_predictions:
            return ((at, suggestions.check_reviewed(record, at)) for at, record in parsed)
        if not self.is_predictions:
            return parsed
        held = list(limit_examples(parsed, self.file))
        if not any(suggestions.predicted_fields(record) for _, record in held):
            return iter(held)
        return ((location, suggestions.with_only_predictions(record)) for location, record in held)

    def _parse_records(self) -> Iterator[Record]:
        """Yield (location, record) pairs from a table, Parquet, Arrow, JSON or JSON Lines."""
        file = self._file_for_containers
        if self.container in (*records.TABLES, *records.COLUMNAR):
            text_field = self.config.data.text_field
            for location, row in records.read_records(file, self.container, held=MAX_EXAMPLES):
                yield location, parse_list_cells(row, text_field, location)
        elif self.container == "json" and self.match(r"\s*\["):
            for number, item in read_json_array(file):
                yield f"{self.name}, record {number}", item
        elif self.match(r"\s*\{[ \t]*\n"):  # One object that is indented over several lines.
            yield f"{self.name}, record 1", read_json(file)
        else:
            remedy = "JSON Lines has one whole record on each line. Repair this line."
            for number, line in text_files.read_lines(file):
                if line.strip():
                    yield f"{self.name}, line {number}", parse_json(line, self.name, number, remedy)


class Parsed(NamedTuple):
    """What a format's reader returns.

    Attributes:
      documents: The file's documents.
      rewrite: Takes those documents with predicted annotations, and returns content in the layout
        of the file that was read. It is None if the format's predictions are written otherwise.
      rewrite_extraction: Does the same for predictions that also have relations and clusters.
      word_lines: For each document's location, the line of each word and of the document's end.
      has_ids: Whether the file itself names its documents.
    """

    documents: list[Document]
    rewrite: Callable[[Documents], Content] | None = None
    rewrite_extraction: Callable[[Documents], Content] | None = None
    word_lines: dict[str, list[int]] | None = None
    has_ids: bool = True


@dataclasses.dataclass(frozen=True)
class Format:
    """A file format.

    Attributes:
      name: The value of `data.format` or `--format` that selects it.
      title: How messages call it.
      kind: The kind of annotation that it holds, or None if it holds every kind.
      matches: Returns whether a file shows positive evidence of being in this format.
      read: Reads a file. It is None if the task's own reader handles the format.
      write: Returns the content of a new file with the given documents. A format that needs a
        folder returns each file's text by its name. It is None if the format is only read.
      is_distinctive: Whether `matches` also tells the format from plain text and from the files of
        other tasks, and does so from the file's beginning alone.
      containers: The containers of records in which the format may be stored.
      is_array: Whether its tool reads a JSON array rather than JSON Lines.
      holds_unlabelled: Whether it can tell an unlabelled text from a text without entities.
    """

    name: str
    title: str
    kind: Kind | None
    matches: Callable[[Source], object]
    read: Callable[[Source], Parsed] | None = None
    write: Callable[[Documents], Content | dict[str, str]] | None = None
    is_distinctive: bool = False
    containers: tuple[str, ...] = ()
    is_array: bool = False
    holds_unlabelled: bool = True


ALL_CONTAINERS = (*records.JSON, *records.TABLES, *records.COLUMNAR)
NESTED_CONTAINERS = (*records.JSON, *records.COLUMNAR)


def rewrite_records(
    source: Source, update: Callable[[Any, Document], Any]
) -> Callable[[Documents], Content]:
    """Return a function that puts predictions into the records of the file `source`.

    That function takes documents with predicted annotations, and returns the list of
    `update(original_record, document)` for them.
    """
    original_records = source.records

    def rewrite(predicted: Documents) -> Content:
        """Return each document's original record, updated with its predictions."""
        by_location = dict(original_records)
        # `score` would take an earlier model's `predicted_*` fields for the new predictions.
        return [
            update(suggestions.without_predictions(by_location[document.location]), document)
            for document in predicted
        ]

    return rewrite


def limit_examples(examples: Iterator[Item], file: InputFile) -> Iterator[Item]:
    """Yield a file's examples, and refuse the file if it has too many to hold in memory."""
    yield from itertools.islice(examples, MAX_EXAMPLES)
    if next(examples, None):
        raise UserError(
            f"{file} has more than the limit of {MAX_EXAMPLES:,} examples. Split it into "
            "several files."
        )


def _without_fields(record: Any, ignored: set[str]) -> Any:
    """Return a JSON record without the fields whose names, in lower case, are in `ignored`."""
    if isinstance(record, list):
        is_pair = len(record) == 2 and isinstance(record[1], dict)
        return [record[0], _without_fields(record[1], ignored)] if is_pair else record
    if not isinstance(record, dict):
        return record
    selected = {name: value for name, value in record.items() if name.lower() not in ignored}
    if isinstance(selected.get("data"), dict):  # Label Studio keeps the user's fields there.
        selected["data"] = _without_fields(selected["data"], ignored)
    return selected
