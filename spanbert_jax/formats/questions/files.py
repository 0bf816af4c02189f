"""Reads the files of question answering, and writes and reads its predictions."""

import json
from collections.abc import Iterator, Sequence

from spanbert_jax.data import tables
from spanbert_jax.data.json_files import read_json, required_field
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats import writing
from spanbert_jax.formats.answers import (
    has_answer_records,
    match_answers,
    read_answers,
    write_answers,
)
from spanbert_jax.formats.base import Kind, Source
from spanbert_jax.formats.detection import find_format
from spanbert_jax.formats.files import DataFile, Files
from spanbert_jax.formats.questions import flat
from spanbert_jax.runtime import outputs, storage
from spanbert_jax.runtime.errors import UserError


class QuestionFiles(Files):
    """The files of the question-answering task."""

    kind = Kind.QUESTIONS
    skips_unlabelled = False

    def parse(self, file: DataFile) -> list[Document]:
        """Read a question-answering file or TFDS split, and return a document for each question."""
        if file.is_tfds:
            self.format_titles.add("TFDS")
            return list(_read_tfds(file))
        documents = self.read_file(file)
        if self.is_native(documents):
            if lacking := next((doc for doc in documents if not doc.question), None):
                raise UserError(f"{lacking.location}: no field 'question'. Add it.")
            return [
                doc.replace(label=None, spans=None, relations=(), clusters=None)
                for doc in documents
            ]
        return documents

    def holds_plain_texts(self, source: Source) -> bool:
        """Return whether a file has a record for each question, with its passage."""
        return find_format(source, Kind.QUESTIONS) is flat.FORMAT

    def text_fields(self, names: Sequence[str]) -> tuple[str, ...]:
        """Return the fields of the question and of its passage."""
        return "question", "context"

    def from_text(self, texts: tuple[str, ...], location: str) -> Document:
        """Return the unlabelled document of a question and its passage."""
        return Document(id=location, location=location, question=texts[0], text=texts[1])

    def check_output(self, path: storage.Path, documents: Documents) -> None:
        """Raise an error if predicted answers cannot be written to `path` as JSON or a table."""
        outputs.check_file(path, None if _has_rows(path) else "json")

    def write(self, path: storage.Path, predicted: Documents) -> None:
        """Write predicted answers as one JSON object from id to answer, as SQuAD's scorer takes.

        If `path` ends in .csv, .tsv or .jsonl, write a row for each question instead.
        """
        by_id = {document.id: "".join(document.answers or ()) for document in predicted}
        if _has_rows(path):
            write_answers(path, by_id.items())
        else:
            outputs.write_file(path, (json.dumps(by_id, indent=1) + "\n").encode(), "json")

    def read_predictions(self, path: storage.Path, gold: Documents) -> list[Document]:
        """Return each gold question with its predicted answer."""
        if tables.is_table(path) or has_answer_records(path):
            pairs = [(key, answer) for _, key, answer in read_answers(path)]
        elif isinstance(by_id := read_json(path), dict) and {*map(type, by_id.values())} <= {str}:
            pairs = list(by_id.items())
        else:
            raise UserError(
                f"{path} must be one JSON object that maps each id to its answer's text."
            )
        answers = zip(gold, match_answers(path, pairs, gold), strict=True)
        return [document.replace(answers=(answer,)) for document, answer in answers]


def _has_rows(output: storage.Path) -> bool:
    """Return whether an output's suffix is that of a table or of JSON Lines, such as .csv."""
    return tables.is_table(output) or writing.json_type(output, prefers_array=True) == "jsonl"


def _read_tfds(file: DataFile) -> Iterator[Document]:
    """Yield a document for each question in a SQuAD-style split of TensorFlow Datasets."""
    for location, features in file.tfds_records():
        record = {name: values[0] for name, values in features.items() if values}
        lists = {name: features.get(f"answers/{name}", []) for name in ("text", "answer_start")}
        key, answers = (
            required_field(record, "id", str, location),
            flat.parse_answers(lists, location),
        )
        is_version_2 = "is_impossible" in features
        yield flat.new_question(key, location, record, record, answers, is_version_2, {})
