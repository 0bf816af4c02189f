"""Reads and writes the files of a task whose examples are plain dicts."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, cast

from spanbert_jax.config.schema import Config
from spanbert_jax.data import records, tables
from spanbert_jax.data.json_files import read_json_lines, required_field
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.answers import with_labels
from spanbert_jax.formats.base import Source
from spanbert_jax.formats.files import DataFile, Files, examples_in
from spanbert_jax.formats.outputs import write_records
from spanbert_jax.runtime import storage, text_files
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile

Record = dict[str, Any]


def read_records_or_lines(file: InputFile) -> Iterator[Record]:
    """Yield the records of a structured file, or a record for each line of a plain text file."""
    if container := records.container_of(file):
        return (record for _, record in examples_in(file, container))
    return ({"text": line} for _, line in text_files.read_lines(file) if line.strip())


def document_of(record: Record, number: int, location: str) -> Document:
    """Wrap a record in a `Document`, whose id is `number` unless the record has an id."""
    label = record.get("label")
    is_empty_cell = isinstance(label, str) and not label
    has_pair = record.get("text_pair") is not None
    return Document(
        id=str(record.get("id", number)),
        location=location,
        text=required_field(record, "text", str, location),
        pair=required_field(record, "text_pair", str, location) if has_pair else None,
        label=None if is_empty_cell else label,
        metadata=record,
    )


def record_of(document: Document) -> Record:
    """Return the example, as the dict that the task read, from which a document was made."""
    return cast(Record, document.metadata)


class RecordFiles(Files):
    """Files that a task's own `read` method parses. Predictions are written as records."""

    skips_unlabelled = False

    def __init__(
        self, config: Config, read: Callable[[InputFile], Iterable[Record]], is_usual: bool
    ) -> None:
        """Create the reader and writer of files whose examples the function `read` yields.

        `is_usual` says that this function is the default one, and not the task's own.
        """
        super().__init__(config, state=None)
        self._read, self._has_usual_reader = read, is_usual

    def parse(self, file: DataFile) -> Iterator[Document]:
        """Yield a document for each example that the task reads from the file."""
        for number, record in enumerate(self._read(file.path)):
            yield document_of(record, number, f"{file.name}, example {number + 1}")

    def holds_plain_texts(self, source: Source) -> bool:
        """Return whether a file holds records, and the task has no reader of its own for them."""
        return self._has_usual_reader and records.container_of(source.file) is not None

    def text_fields(self, names: Sequence[str]) -> tuple[str, ...]:
        """Return `text`, and also `text_pair` if the records have it."""
        return ("text", "text_pair") if "text_pair" in names else ("text",)

    def from_text(self, texts: tuple[str, ...], location: str) -> Document:
        """Return the unlabelled document of one text or of a pair of texts."""
        return document_of(dict(zip(("text", "text_pair"), texts, strict=False)), 0, location)

    def write(self, path: storage.Path, predicted: Documents) -> None:
        """Write each document's id, text and predicted label."""
        rows = (
            {"id": document.id, "text": document.text, "prediction": document.label}
            for document in predicted
        )
        write_records(path, rows)

    def read_predictions(self, path: storage.Path, gold: Documents) -> list[Document]:
        """Return the gold documents with the labels from a file that `write` wrote."""
        if tables.is_table(path):
            raise UserError(
                f"{path} is a table, and a table loses the types of predictions. Write the "
                "predictions to a .jsonl file, and score that."
            )
        labels_by_id = []
        for line, record in read_json_lines(path):
            location = f"{path}, line {line}"
            document_id = str(required_field(record, "id", object, location))
            labels_by_id.append(
                (document_id, required_field(record, "prediction", object, location))
            )
        return with_labels(path, labels_by_id, gold)
