"""Records with one pair of entities each: TACRED's, OpenNRE's, and those with a marked sentence."""

import dataclasses
import itertools
from typing import Any

from spanbert_jax.data import records
from spanbert_jax.data.json_files import check_unicode, is_number_pair, required_field
from spanbert_jax.document import Document, Span
from spanbert_jax.formats.base import ALL_CONTAINERS, Format, Kind, Parsed, Source
from spanbert_jax.formats.entities.spans import BRACKETS
from spanbert_jax.formats.labels.spelling import as_text, labels_in
from spanbert_jax.formats.relations.marked import MARK, new_pair, parse_marked
from spanbert_jax.formats.report import FieldAudit
from spanbert_jax.runtime.errors import UserError

_FIELDS = {"id", "token", "tokens", "sentence", "text", "relation", "label", "h", "t"}
_FIELDS |= {f"{role}_{part}" for role in ("subj", "obj") for part in ("start", "end", "type")}
_FIELDS |= {f"stanford_{layer}" for layer in ("pos", "ner", "head", "deprel")}
# Among this many records, inclusive ends would show in an entity of one word.
_MIN_RECORDS_TO_TELL_ENDS = 50


def has_pairs(source: Source) -> bool:
    """Return whether a file is a table or records that mark a pair of entities in each example."""
    if source.match(r"[^\n]*[,;\t][^\n]*\n[^\n]*<[eE][12]"):
        return True
    fields = source.sample_fields
    return "subj_start" in fields or {"h", "t"} <= fields.keys() or bool(_marked_field(fields))


def read(source: Source) -> Parsed:
    """Read records with one entity pair each: TACRED's, OpenNRE's, or sentences with <e1> marks."""
    is_unnamed_table = not source.container and not source.match(r"\s*[\[{]")
    entries = list(
        records.read_records(source.file, "csv") if is_unnamed_table else source.objects()
    )
    exclusive_ends = source.config.relation.exclusive_ends
    if exclusive_ends is None:
        _check_ends(source.name, [record for _, record in entries if "subj_start" in record])
    audit, documents = FieldAudit(source.report, source.needs_labels, _FIELDS, {"docid"}), []
    for number, (location, record) in enumerate(entries):
        key = str(number)
        if "id" in record:
            key = str(required_field(record, "id", str | int, location))
            location += f" (id {key})"
        label = _label_of(record, location)
        if name := _marked_field(record):
            document = parse_marked(
                required_field(record, name, str, location), key, location, label
            )
        else:
            document = parse_words(record, key, location, label, bool(exclusive_ends))
        metadata = audit.metadata(record, location)
        documents.append(document.replace(metadata=metadata) if metadata else document)
    return Parsed(documents)


def parse_words(
    record: dict[str, Any], key: str, location: str, label: str | None, exclusive_ends: bool
) -> Document:
    """Parse a TACRED or OpenNRE record, whose offsets count words, into an example with id `key`.

    `exclusive_ends` says whether `subj_end` and `obj_end` point just past the entity.
    """
    words_field = "tokens" if "tokens" in record and "token" not in record else "token"
    words = [str(word) for word in required_field(record, words_field, list, location)]
    words = [BRACKETS.get(word.upper(), word) for word in words]
    starts = list(itertools.accumulate((len(word) + 1 for word in words), initial=0))

    def entity(role: str, open_nre_name: str) -> Span:
        """Return the character span of the record's subject or object.

        `role` is TACRED's field prefix, "subj" or "obj", and `open_nre_name` is "h" or "t".
        """
        if "subj_start" not in record and open_nre_name in record:
            pair = required_field(record[open_nre_name], "pos", list, location)
            first, stop = pair if is_number_pair(pair) else (-1, -1)
            entity_type = record[open_nre_name].get("type")
            subject_of_message = f"{open_nre_name}.pos {str(pair)[:40]} is"
        else:
            first, last = (
                required_field(record, f"{role}_{end}", int, location) for end in ("start", "end")
            )
            stop, entity_type = last if exclusive_ends else last + 1, record.get(f"{role}_type")
            subject_of_message = f"{role}_start {first} and {role}_end {last} are"
        if not 0 <= first < stop <= len(words):
            raise UserError(
                f"{location}: {subject_of_message} out of range for {len(words)} tokens. Count "
                "from 0, and set relation.exclusive_ends=true if subj_end and obj_end lie after "
                "the entity."
            )
        return Span(starts[first], starts[stop] - 1, str(entity_type or ""))

    text = check_unicode(" ".join(words), location)
    return new_pair(key, location, label, text, entity("subj", "h"), entity("obj", "t"), "tacred")


def _marked_field(record: dict[str, Any]) -> str | None:
    """Return the name of a record's field whose text has <e1> or <e2> marks, or else None."""
    return next((name for name in ("sentence", "text") if MARK.search(str(record.get(name)))), None)


def _label_of(record: dict[str, Any], location: str) -> str | None:
    """Return a record's one relation label, from `relation` or `label`, or None if it has none."""
    value = next(
        (record[name] for name in ("relation", "label") if record.get(name) is not None), ""
    )
    labels = labels_in(check_unicode(as_text(value), location).strip())
    if len(labels) > 1:
        raise UserError(
            f"{location}: several relations, but this task predicts one. Keep one label in this "
            "record, or use the extraction task."
        )
    return labels[0] if labels else None


def _check_ends(name: str, entries: list[dict[str, Any]]) -> None:
    """Raise an error if the `subj_end` and `obj_end` in the file `name` may be exclusive.

    TACRED's ends are inclusive, but some copies differ. The sign is that there are many records,
    and no entity's start equals its end.
    """
    has_one_word = any(
        record.get(f"{role}_start") == record.get(f"{role}_end")
        for record in entries
        for role in ("subj", "obj")
    )
    if len(entries) >= _MIN_RECORDS_TO_TELL_ENDS and not has_one_word:
        raise UserError(
            f"{name}: either every entity has several words, or subj_end and obj_end lie after "
            "the entity. Set relation.exclusive_ends=false for the first, or =true for the second."
        )


FORMAT = Format(
    "tacred",
    "TACRED JSON",
    Kind.RELATIONS,
    matches=lambda source: source.match(r'\s*[\[{].*"subj_start"\s*:'),
    read=read,
    is_distinctive=True,
    containers=("json",),
)
IN_ANY_RECORDS = dataclasses.replace(
    FORMAT,
    name="pairs",
    title="records with a marked pair of entities",
    matches=has_pairs,
    is_distinctive=False,
    containers=ALL_CONTAINERS,
)
