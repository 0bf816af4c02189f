"""Reads TACRED's JSON, SemEval-2010 Task 8, and sentences with marked entities."""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from spanbert_jax.runtime import storage, text_files
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import field
from spanbert_jax.tasks.finetuning.classifier import Labelled
from spanbert_jax.tasks.finetuning.files import DataFile, Format, format_of

FORMATS = {
    "tacred": Format("TACRED JSON", r'\s*[\[{].*"subj_start"\s*:'),
    "semeval": Format("SemEval-2010 Task 8", r"\s*\d+\s[^\n]*<[eE][12]>"),
}
_BRACKETS = {"-LRB-": "(", "-RRB-": ")", "-LSB-": "[", "-RSB-": "]", "-LCB-": "{", "-RCB-": "}"}
_TAG = re.compile(r"""<(/?)e([12])(?:\s+type=["']?([^\s"'>]+)["']?)?>""", re.IGNORECASE)
_SEMEVAL_SENTENCE = re.compile(r"(\d+)\s+(.*)")


class Entity(NamedTuple):
    start: int
    end: int
    type: str | None


@dataclasses.dataclass(frozen=True, kw_only=True)
class Statement(Labelled):
    text: str
    subject: Entity
    object: Entity
    benchmark: str  # "tacred" or "semeval": decides the metric and the predictions file.

    def __post_init__(self) -> None:
        if max(self.subject.start, self.object.start) < min(self.subject.end, self.object.end):
            raise UserError(f"{self.location}: the two entities overlap. Mark separate words.")

    @property
    def content(self) -> tuple[str, Entity, Entity]:
        return self.text, self.subject, self.object

    @property
    def group(self) -> str:
        return self.text


def read_statements(file: DataFile) -> Iterator[Statement]:
    if file.is_tfds:
        raise UserError(f"{file.name}: relations are read from TACRED or SemEval files. Name one.")
    if format_of(file.path, FORMATS) == "semeval":
        yield from _read_semeval(file.path)
    elif text_files.read_beginning(file.path).lstrip().startswith("["):
        for number, record in enumerate(text_files.read_json(file.path), 1):
            yield _from_tacred(record, f"{file.name}, record {number}")
    else:
        for line, record in text_files.read_json_lines(file.path):
            yield _from_tacred(record, f"{file.name}, line {line}")


def from_marked(marked: str, key: str, location: str, label: str | None = None) -> Statement:
    """Parses "<e1>Ann</e1> runs <e2 type=ORGANIZATION>Acme</e2>"."""
    tags, removed = {}, 0
    found = list(_TAG.finditer(marked))
    for tag in found:
        tags[tag[1] + tag[2]] = tag.start() - removed, tag[3]
        removed += len(tag[0])
    if len(found) != 4 or len(tags) != 4 or any(tags[n][0] >= tags[f"/{n}"][0] for n in "12"):
        raise UserError(f"{location}: mark exactly two entities, as <e1>...</e1> and <e2>...</e2>.")
    first, second = (Entity(tags[n][0], tags[f"/{n}"][0], tags[n][1]) for n in "12")
    text = _TAG.sub("", marked)
    return Statement(
        id=key,
        location=location,
        label=label,
        text=text,
        subject=first,
        object=second,
        benchmark="semeval",
    )


def _read_semeval(path: storage.Path) -> Iterator[Statement]:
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
            current = dataclasses.replace(current, label=line)
    if current:
        yield current


def _from_tacred(record: Any, location: str) -> Statement:
    key = str(field(record, "id", str | int, location))
    location = f"{location} (id {key})"
    tokens = [
        _BRACKETS.get(str(token).upper(), str(token))
        for token in field(record, "token", list, location)
    ]
    starts = list(itertools.accumulate((len(token) + 1 for token in tokens), initial=0))

    def entity(role: str) -> Entity:
        first, last = (field(record, f"{role}_{edge}", int, location) for edge in ("start", "end"))
        if not 0 <= first <= last < len(tokens):
            raise UserError(
                f"{location}: {role}_start {first} and {role}_end {last} are out of range for "
                f"{len(tokens)} tokens. Count from 0, with the end included."
            )
        kind = record.get(f"{role}_type")
        return Entity(starts[first], starts[last + 1] - 1, str(kind) if kind else None)

    return Statement(
        id=key,
        location=location,
        label=str(record.get("relation") or "").strip() or None,
        text=text_files.check_unicode(" ".join(tokens), location),
        subject=entity("subj"),
        object=entity("obj"),
        benchmark="tacred",
    )
