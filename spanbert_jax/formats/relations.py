"""Reads SemEval-2010 Task 8, records as TACRED and OpenNRE have them, and marked sentences."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from spanbert_jax.data import records, tables
from spanbert_jax.data.json_files import check_unicode, field, is_number_pair
from spanbert_jax.document import Document, Documents, Span
from spanbert_jax.formats.answers import read_answer_table
from spanbert_jax.formats.entities import json_records, webanno
from spanbert_jax.formats.entities.files import EntityFiles
from spanbert_jax.formats.entities.pairs import candidate_pairs
from spanbert_jax.formats.entities.spans import BRACKETS
from spanbert_jax.formats.files import RECORDS, DataFile, Format, examples_in, format_of
from spanbert_jax.formats.labels.lines import LabelledFiles, predicted_labels
from spanbert_jax.formats.labels.relation_sets import LABELS
from spanbert_jax.formats.labels.spelling import (
    as_text,
    known_label,
    labels_in,
    marks_of_no_label,
)
from spanbert_jax.formats.outputs import write_records
from spanbert_jax.runtime import outputs, storage, text_files
from spanbert_jax.runtime.console import counted
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile

FORMATS = {
    "tacred": Format("TACRED JSON", r'\s*[\[{].*"subj_start"\s*:', is_json=True),
    "semeval": Format("SemEval-2010 Task 8", r"\s*\d+\s[^\n]*<[eE][12]>"),
    **RECORDS,
    "csv": Format("a table", r"[^\n]*[,;\t][^\n]*\n[^\n]*<[eE][12]", is_distinctive=False),
    "tsv": Format("a table"),
}
_TAG = re.compile(r"""<(/?)e([12])(?:\s+type=["']?([^\s"'>]+)["']?)?>""", re.IGNORECASE)
# Among so many records, inclusive ends would show in an entity of one word.
_ENOUGH_TO_TELL = 50
_WITH_ENTITIES = re.compile(
    rf'{webanno.SIGN}|\s*[\[{{].*"(sentences|entities|spans|annotations)"\s*:', re.DOTALL
)
_SEMEVAL_SENTENCE = re.compile(r"(\d+)\s+(.*)")


class RelationFiles(LabelledFiles):
    """A document's `benchmark` is "tacred" or "semeval" if it has the shape of their examples."""

    formats = FORMATS

    def from_text(self, texts: tuple[str, ...], location: str) -> Document:
        if len(texts) > 1:
            raise UserError("A relation model takes single texts. Leave out `pairs`.")
        return from_marked(texts[0], location, location)

    def find(self, names: Iterable[str], key: str) -> list[DataFile]:
        found = super().find(names, key)
        is_brat = any(text_files.plain_suffix(file.path) == ".ann" for file in found)
        return EntityFiles(self.config, None).find(names, key) if is_brat else found

    def parse(self, file: DataFile) -> list[Document]:
        if not file.is_tfds and _has_entities(file.path):
            marked = EntityFiles(self.config, None).parse(file)
            if not (has_relations := any(x.relations for x in marked)) and file.needs_labels:
                raise UserError(
                    f"{file.name} has entities, but no relation. Name a file with both."
                )
            return [x if has_relations else x.replace(label=None) for x in candidate_pairs(marked)]
        documents = list(_read(file, self.config.relation.exclusive_ends))
        marks = marks_of_no_label({x.label for x in documents if x.label})
        marks -= {*self.state.labels, self.config.relation.negative_label}
        return [x.replace(label=None) if x.label in marks else x for x in documents]

    def write(self, path: storage.Path, predicted: Documents) -> None:
        """SemEval's scorer reads an id and a label on each line, and TACRED's just a label."""
        if tables.is_table(path):
            write_records(path, map(_as_row, predicted))
        else:
            lines = (
                f"{x.id}\t{x.label}" if x.benchmark != "tacred" else x.label for x in predicted
            )
            outputs.write_file(path, (f"{line}\n".encode() for line in lines), "text")

    def read_predictions(self, path: storage.Path, gold: Documents) -> list[Document]:
        if re.match(r"index[,\t]prediction\W", text_files.read_beginning(path)):
            return predicted_labels(path, (row[1:] for row in read_answer_table(path)), gold)
        benchmark, official = gold[0].benchmark, LABELS.get(gold[0].benchmark, [])
        is_official = all(known_label(x, official) for x in {x.label for x in gold} if x)
        ids, labels = [], []
        for number, line in text_files.read_lines(path):
            if line := line.strip():
                has_id = "\t" in line or benchmark != "tacred"
                *key, label = line.split("\t" if "\t" in line else None, 1) if has_id else [line]
                if is_official and not known_label(label, official):
                    raise UserError(f"{path}, line {number}: {label!r} is not a label. Correct it.")
                ids.append("".join(key))
                labels.append(label)
        if not any(ids) and len(labels) != len(gold):
            raise UserError(
                f"{path} has {counted(len(labels), 'label')} for {counted(len(gold), 'example')}. "
                "Predict on the gold file itself."
            )
        ids = ids if any(ids) else [document.id for document in gold]
        return predicted_labels(path, zip(ids, labels, strict=True), gold)


def _as_row(document: Document) -> dict[str, Any]:
    row = {
        "index": document.id,
        "prediction": document.label,
        "score": document.scores.get(document.label),
    }
    for role, (start, end, *_) in zip(("subject", "object"), document.arguments, strict=True):
        row |= {role: document.text[start:end], f"{role}_start": start, f"{role}_end": end}
    return row | {"text": document.text}


def _has_entities(file: InputFile) -> bool:
    """Whether it marks all of a text's entities, as opposed to one pair in each record."""
    if file.format and file.format not in RECORDS:
        return file.format in ("brat", "webanno", *json_records.WRITERS)
    if records.columnar_format(file):
        return False
    beginning = text_files.read_beginning(file)
    is_one_pair = '"subj_start"' in beginning or _TAG.search(beginning) or '"pos"' in beginning
    return text_files.plain_suffix(file) == ".ann" or bool(
        not is_one_pair and _WITH_ENTITIES.match(beginning)
    )


def _read(file: DataFile, exclusive_ends: bool | None) -> Iterator[Document]:
    if file.is_tfds:
        raise UserError(f"{file.name}: relations are read from TACRED or SemEval files. Name one.")
    if (found := format_of(file.path, FORMATS)) == "semeval":
        yield from _read_semeval(file.path)
        return
    entries = list(examples_in(file.path, "json" if found == "tacred" else found))
    if exclusive_ends is None:
        _check_ends(file, [record for _, record in entries if "subj_start" in record])
    for number, (location, record) in enumerate(entries):
        key = str(field({"id": number} | record, "id", str | int, location))
        location += f" (id {key})" * ("id" in record)
        label = _label_of(record, location)
        if marked := next(
            (x for x in ("sentence", "text") if _TAG.search(str(record.get(x)))), None
        ):
            yield from_marked(field(record, marked, str, location), key, location, label)
        else:
            yield _from_words(record, key, location, label, bool(exclusive_ends))


def from_marked(marked: str, key: str, location: str, label: str | None = None) -> Document:
    """Parses "<e1>Ann</e1> runs <e2 type=ORGANIZATION>Acme</e2>"."""
    tags, removed = {}, 0
    found = list(_TAG.finditer(marked))
    for tag in found:
        tags[tag[1] + tag[2]] = tag.start() - removed, tag[3]
        removed += len(tag[0])
    if len(found) != 4 or len(tags) != 4 or any(tags[n][0] >= tags[f"/{n}"][0] for n in "12"):
        raise UserError(f"{location}: mark exactly two entities, as <e1>...</e1> and <e2>...</e2>.")
    first, second = (Span(tags[n][0], tags[f"/{n}"][0], tags[n][1] or "") for n in "12")
    text = _TAG.sub("", marked)
    return _statement(key, location, label, text, first, second, "semeval")


def _statement(
    key: str, location: str, label: str | None, text: str, first: Span, second: Span, benchmark: str
) -> Document:
    if max(first.start, second.start) < min(first.end, second.end):
        raise UserError(f"{location}: the two entities overlap. Mark separate words.")
    return Document(
        id=key,
        location=location,
        label=label,
        text=text,
        arguments=(first, second),
        benchmark=benchmark,
    )


def _read_semeval(path: InputFile) -> Iterator[Document]:
    """A numbered sentence, then its label and a comment. The test file has just the sentences."""
    current = None
    for number, line in text_files.read_lines(path):
        location, line = f"{path}, line {number}", line.strip()
        if sentence := _SEMEVAL_SENTENCE.fullmatch(line):
            if current:
                yield current
            text = sentence[2][1:-1] if sentence[2][0] == sentence[2][-1] == '"' else sentence[2]
            current = from_marked(text, sentence[1], location)
        elif line and not line.lower().startswith("comment"):
            if current is None or current.label is not None:
                raise UserError(
                    f"{location}: expected a number, a tab and a sentence. Repair the record."
                )
            current = current.replace(label=line)
    if current:
        yield current


def _label_of(record: dict[str, Any], location: str) -> str | None:
    value = next((record[x] for x in ("relation", "label") if record.get(x) is not None), "")
    labels = labels_in(check_unicode(as_text(value), location).strip())
    if len(labels) > 1:
        raise UserError(f"{location}: several relations, and this task picks one. Keep one.")
    return labels[0] if labels else None


def _check_ends(file: DataFile, entries: list[dict[str, Any]]) -> None:
    """TACRED's own ends are inclusive, and those of its copies on the hub are not."""
    has_one_word = any(
        x.get(f"{r}_start") == x.get(f"{r}_end") for x in entries for r in ("subj", "obj")
    )
    if len(entries) >= _ENOUGH_TO_TELL and not has_one_word:
        raise UserError(
            f"{file.name}: either every entity has several words, or subj_end and obj_end lie "
            "after the entity. Set relation.exclusive_ends=false for the first, or =true for the "
            "second."
        )


def _from_words(
    record: dict[str, Any], key: str, location: str, label: str | None, exclusive: bool
) -> Document:
    words = field(
        record,
        "tokens" if "tokens" in record and "token" not in record else "token",
        list,
        location,
    )
    tokens = [BRACKETS.get(str(word).upper(), str(word)) for word in words]
    starts = list(itertools.accumulate((len(token) + 1 for token in tokens), initial=0))

    def entity(role: str, open_nre_name: str) -> Span:
        if "subj_start" not in record and open_nre_name in record:
            pair = field(record[open_nre_name], "pos", list, location)
            first, stop = pair if is_number_pair(pair) else (-1, -1)
            names, kind = (
                f"{open_nre_name}.pos {str(pair)[:40]} is",
                record[open_nre_name].get("type"),
            )
        else:
            first, last = (field(record, f"{role}_{x}", int, location) for x in ("start", "end"))
            stop, kind = last + (not exclusive), record.get(f"{role}_type")
            names = f"{role}_start {first} and {role}_end {last} are"
        if not 0 <= first < stop <= len(tokens):
            raise UserError(
                f"{location}: {names} out of range for {len(tokens)} tokens. Count from 0, and set "
                "relation.exclusive_ends=true if subj_end and obj_end lie after the entity."
            )
        return Span(starts[first], starts[stop] - 1, str(kind or ""))

    text = check_unicode(" ".join(tokens), location)
    return _statement(key, location, label, text, entity("subj", "h"), entity("obj", "t"), "tacred")
