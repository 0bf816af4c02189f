"""Reads SQuAD 1.1 and 2.0, MRQA, `tfds:squad`, and the flat records of Hugging Face datasets."""

import json
from collections.abc import Iterator
from typing import Any

from spanbert_jax.data import tables
from spanbert_jax.data.json_files import field, is_number_pair, read_json, read_json_lines
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.answers import match_answers, read_answer_table, write_answer_table
from spanbert_jax.formats.files import RECORDS, DataFile, Files, Format, examples_in, format_of
from spanbert_jax.runtime import outputs, storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile

FORMATS = {
    "squad": Format(
        "SQuAD JSON", r'\s*\{.*"paragraphs"\s*:|\s*\{\s*"(version|data)"\s*:', is_json=True
    ),
    "mrqa": Format("MRQA", r'\s*\{\s*"header"\s*:|\s*\{.*"qas"\s*:', is_json=True),
    **RECORDS,
}


class QuestionFiles(Files):
    formats, skips_unlabelled = FORMATS, False

    def parse(self, file: DataFile) -> Iterator[Document]:
        if file.is_tfds:
            return _read_tfds(file)
        if (found := format_of(file.path, FORMATS)) in RECORDS:
            return _read_flat(file.path, found)
        return (_read_squad if found == "squad" else _read_mrqa)(file.path)

    def write(self, path: storage.Path, predicted: Documents) -> None:
        by_id = {document.id: "".join(document.answers or ()) for document in predicted}
        if tables.is_table(path):
            write_answer_table(path, by_id.items())
        else:
            outputs.write_file(path, (json.dumps(by_id, indent=1) + "\n").encode(), "json")

    def read_predictions(self, path: storage.Path, gold: Documents) -> list[Document]:
        if tables.is_table(path):
            pairs = [row[1:] for row in read_answer_table(path)]
        elif isinstance(by_id := read_json(path), dict) and {*map(type, by_id.values())} <= {str}:
            pairs = list(by_id.items())
        else:
            raise UserError(
                f"{path} must be one JSON object that maps each id to its answer's text."
            )
        answers = match_answers(path, pairs, gold)
        return [x.replace(answers=(y,)) for x, y in zip(gold, answers, strict=True)]


def _read_squad(path: InputFile) -> Iterator[Document]:
    content = read_json(path)
    entries = [
        (f"{path}, article {number}", paragraph, entry)
        for number, article in enumerate(field(content, "data", list, str(path)), 1)
        for paragraph in field(article, "paragraphs", list, f"{path}, article {number}")
        for entry in field(paragraph, "qas", list, f"{path}, article {number}")
    ]
    is_version_2 = str(content.get("version", "")).lstrip("v").startswith("2") or any(
        isinstance(entry, dict) and "is_impossible" in entry for *_, entry in entries
    )
    for location, paragraph, entry in entries:
        key = str(field(entry, "id", str | int, location))
        location = f"{location}, id {key}"
        answers = [] if entry.get("is_impossible") is True else entry.get("answers")
        located = _located(answers, location)
        if not (located or is_version_2):
            located = None  # Version 1 always has an answer, so this question is unlabelled.
        yield _question(key, location, entry, paragraph, located, is_version_2)


def _read_flat(path: InputFile, container: str) -> Iterator[Document]:
    for number, (location, record) in enumerate(examples_in(path, container)):
        located = _located(record.get("answers"), location)
        yield _question(str(record.get("id", number)), location, record, record, located, True)


def _read_tfds(file: DataFile) -> Iterator[Document]:
    for location, features in file.tfds_records():
        record = {name: values[0] for name, values in features.items() if values}
        answers = {name: features.get(f"answers/{name}", []) for name in ("text", "answer_start")}
        key, located = field(record, "id", str, location), _located(answers, location)
        yield _question(key, location, record, record, located, "is_impossible" in features)


def _read_mrqa(path: InputFile) -> Iterator[Document]:
    for line, record in read_json_lines(path):
        if "header" in record:
            continue
        context = field(record, "context", str, f"{path}, line {line}")
        for entry in field(record, "qas", list, f"{path}, line {line}"):
            key = str(field(entry, "qid", str | int, f"{path}, line {line}"))
            location = f"{path}, line {line}, id {key}"
            detected = field({"detected_answers": [], **entry}, "detected_answers", list, location)
            spans = [
                span for answer in detected for span in field(answer, "char_spans", list, location)
            ]
            if bad := [span for span in spans if not is_number_pair(span)]:
                raise UserError(
                    f"{location}: char_spans holds {str(bad[0])[:40]}. Give [start, end] pairs of "
                    "integers."
                )
            answers = entry.get("answers")
            yield Document(
                id=key,
                location=location,
                question=field(entry, "question", str, location),
                text=context,
                answers=tuple(map(str, field(entry, "answers", list, location)))
                if answers
                else None,
                # The earliest occurrence is the one to train on. Ends are inclusive.
                located=tuple((start, context[start : end + 1]) for start, end in sorted(spans)),
                may_be_unanswerable=False,
            )


def _located(answers: Any, location: str) -> list[tuple[int, str]] | None:
    """Takes a list of answers, or one object of lists."""
    if answers is None:
        return None
    if not isinstance(answers, list):
        texts, starts = (field(answers, name, list, location) for name in ("text", "answer_start"))
        if len(texts) != len(starts):
            raise UserError(
                f"{location}: text and answer_start differ in length. Give one of each."
            )
        answers = [{"text": t, "answer_start": s} for t, s in zip(texts, starts, strict=True)]
    return [
        (field(x, "answer_start", int, location), field(x, "text", str, location)) for x in answers
    ]


def _question(
    key: str,
    location: str,
    entry: Any,
    paragraph: Any,
    located: list[tuple[int, str]] | None,
    may_be_unanswerable: bool,
) -> Document:
    return Document(
        id=key,
        location=location,
        question=field(entry, "question", str, location),
        text=field(paragraph, "context", str, location),
        answers=None if located is None else tuple(text for _, text in located),
        located=tuple(located or ()),
        may_be_unanswerable=may_be_unanswerable,
    )
