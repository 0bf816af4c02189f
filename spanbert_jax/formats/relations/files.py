"""Reads the files of relation classification, and writes and reads its predictions."""

import re
from collections.abc import Iterable
from typing import Any

from spanbert_jax.data import tables
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats import native, writing
from spanbert_jax.formats.answers import has_answer_records, read_answers
from spanbert_jax.formats.base import Kind, Source
from spanbert_jax.formats.detection import detect_format
from spanbert_jax.formats.entities.files import EntityFiles
from spanbert_jax.formats.files import DataFile
from spanbert_jax.formats.labels.lines import LabelledFiles, predicted_labels
from spanbert_jax.formats.labels.spelling import known_label, marks_of_no_label
from spanbert_jax.formats.outputs import write_records
from spanbert_jax.formats.relations.label_sets import LABELS
from spanbert_jax.formats.relations.marked import parse_marked
from spanbert_jax.formats.relations.pairs import candidate_pairs
from spanbert_jax.runtime import outputs, storage, text_files
from spanbert_jax.runtime.console import format_count
from spanbert_jax.runtime.errors import UserError


class RelationFiles(LabelledFiles):
    """The files of the relation task, which classifies one pair of entities at a time."""

    kind = Kind.RELATIONS

    def from_text(self, texts: tuple[str, ...], location: str) -> Document:
        """Return an unlabelled example from one sentence with <e1>...</e1> and <e2>...</e2>."""
        if len(texts) > 1:
            raise UserError(
                "A relation model takes single texts. Call it without the argument `pairs`."
            )
        return parse_marked(texts[0], location, location)

    def find(self, names: Iterable[str], key: str) -> list[DataFile]:
        """Expand paths and globs into data files, of which brat files make up a single corpus.

        `key` is the config key or flag that gave `names`.
        """
        found = super().find(names, key)
        is_brat = any(text_files.uncompressed_suffix(file.path) == ".ann" for file in found)
        return EntityFiles(self.config).find(names, key) if is_brat else found

    def parse(self, file: DataFile) -> list[Document]:
        """Read a file as relation classification examples, with one pair of entities in each.

        If the file annotates whole texts, each ordered pair of entities in a sentence is an
        example.
        """
        if file.is_tfds:
            raise UserError(
                f"{file.name}: relations cannot be read from TFDS. Name a file instead."
            )
        if len(file.paths) > 1:
            return self._pairs_of_entities(file)
        source = Source(file.path, self.config, file.needs_labels)
        found = detect_format(source, Kind.RELATIONS)
        is_native = found is native.FORMAT
        if found.kind is Kind.ENTITIES or (is_native and "arguments" not in source.sample_fields):
            return self._pairs_of_entities(file)
        documents = self.read_source(source, found)
        source.report.log()
        if is_native:
            documents = self.with_only_labels(documents)
            if unmarked := next((doc for doc in documents if len(doc.arguments) != 2), None):
                raise UserError(
                    f"{unmarked.location}: 'arguments' must hold two spans, the subject and the "
                    "object. Correct it in the file."
                )
        marks = marks_of_no_label({document.label for document in documents if document.label})
        marks -= {*self.state.labels, self.config.relation.negative_label}
        return [doc.replace(label=None) if doc.label in marks else doc for doc in documents]

    def check_output(self, path: storage.Path, documents: Documents) -> None:
        """Raise an error if predictions cannot be written to `path` as a table, JSON or text."""
        writing.check_not_standoff(path)
        outputs.check_file(path, None if _has_records(path) else "text")

    def write(self, path: storage.Path, predicted: Documents) -> None:
        """Write predicted relation labels as the benchmark's scorer reads them.

        If `path` ends in .csv, .tsv, .json or .jsonl, write a record for each example instead.

        SemEval's scorer reads an id and a label on each line, and TACRED's reads only a label.
        """
        if _has_records(path):
            write_records(path, map(_as_record, predicted))
            return
        lines = (
            doc.label if doc.corpus.benchmark == "tacred" else f"{doc.id}\t{doc.label}"
            for doc in predicted
        )
        outputs.write_file(path, (f"{line}\n".encode() for line in lines), "text")

    def read_predictions(self, path: storage.Path, gold: Documents) -> list[Document]:
        """Return each gold document with its predicted label."""
        has_header = re.match(r"index[,\t]prediction\W", text_files.read_beginning(path))
        if has_header or has_answer_records(path):
            return predicted_labels(path, (row[1:] for row in read_answers(path)), gold)
        benchmark = gold[0].corpus.benchmark
        official, gold_labels = LABELS.get(benchmark, []), {document.label for document in gold}
        is_official = all(known_label(label, official) for label in gold_labels if label)
        ids, labels = [], []
        for number, line in text_files.read_lines(path):
            if not (line := line.strip()):
                continue
            has_id = "\t" in line or benchmark != "tacred"
            *key, label = line.split("\t" if "\t" in line else None, 1) if has_id else [line]
            if is_official and not known_label(label, official):
                raise UserError(
                    f"{path}, line {number}: {label!r} is not a label of this benchmark. "
                    "Correct it in the file."
                )
            ids.append("".join(key))
            labels.append(label)
        if not any(ids):
            if len(labels) != len(gold):
                raise UserError(
                    f"{path} has {format_count(len(labels), 'label')} for "
                    f"{format_count(len(gold), 'example')}. Run `spanbert predict` on the file "
                    "that --gold names, and score that output."
                )
            ids = [document.id for document in gold]
        return predicted_labels(path, zip(ids, labels, strict=True), gold)

    def _pairs_of_entities(self, file: DataFile) -> list[Document]:
        """Read a corpus with relations as an example for each pair of entities in a sentence."""
        entity_files = EntityFiles(self.config)
        documents = entity_files.parse(file)
        self.format_titles |= entity_files.format_titles
        if any(document.relations for document in documents):
            return list(candidate_pairs(documents))
        if file.needs_labels:
            raise UserError(
                f"{file.name} has no relation. Name a file with entities and relations, or one in "
                "which each example marks a pair, as in <e1>Ann</e1> runs <e2>Acme</e2>."
            )
        return [pair.replace(label=None) for pair in candidate_pairs(documents)]


def _has_records(output: storage.Path) -> bool:
    """Return whether an output's suffix is that of a table or of JSON, such as .csv or .jsonl."""
    return tables.is_table(output) or writing.asks_for_json(output)


def _as_record(document: Document) -> dict[str, Any]:
    """Return a predicted relation as a record: id, label, score, both entities and the text."""
    record = {
        "index": document.id,
        "prediction": document.label,
        "score": document.scores.get(document.label),
    }
    for role, (start, end, *_) in zip(("subject", "object"), document.arguments, strict=True):
        record |= {role: document.text[start:end], f"{role}_start": start, f"{role}_end": end}
    return record | {"text": document.text}
