"""Records whose spans count characters, as doccano, Prodigy and spaCy write them.

Label Studio's JSON-MIN and CSV have the same shape.
"""

import dataclasses
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from spanbert_jax.config.schema import Config
from spanbert_jax.data.json_files import check_unicode, field
from spanbert_jax.data.records import Record
from spanbert_jax.document import Document, Span
from spanbert_jax.formats.entities.offsets import Mark, Marked
from spanbert_jax.formats.entities.spans import outer_first
from spanbert_jax.runtime.errors import UserError

SPAN_FIELDS = ("entities", "ents", "spans", "label", "labels")


@dataclasses.dataclass
class Style:
    """How a file writes its entities."""

    key: str = "entities"
    example: Any = None  # One of them.


def read(entries: Sequence[Record], config: Config) -> list[Marked]:
    style, name = Style(), config.data.text_field
    found = []
    for number, (location, original) in enumerate(entries):
        record = _flattened(original, name, location)
        text, key = field(record, name, str, location), str(record.get("id", number))
        document = Document(id=key, location=location, text=text, source=(original, style))
        marks = _marks(record, style, location)
        found.append(Marked(document, marks, list(_links(record, location)) if marks else ()))
    return found


def updated(document: Document) -> Any:
    """Its record, with the predicted entities in the style of the file's own."""
    record, style = document.source
    spans = enumerate(outer_first(document.spans or ()))
    items = [item_like(style.example, document, span, number) for number, span in spans]
    if isinstance(record, list):
        return [record[0], record[1] | {style.key: items}]
    # Relations would point to entities that are gone.
    others = {name: x for name, x in record.items() if name not in ("relations", "answer")}
    if isinstance(groups := record.get(style.key), dict):
        return others | {style.key: {next(iter(groups), "sc"): items}}
    return others | {style.key: items}


def for_doccano(document: Document) -> dict[str, Any]:
    ids = {span: number for number, span in enumerate(outer_first(document.spans or ()))}
    return {
        "text": document.text,
        "entities": [item_like({"start_offset": 0}, document, *pair) for pair in ids.items()],
        "relations": [
            {"id": number, "from_id": ids[x.subject], "to_id": ids[x.object], "type": x.label}
            for number, x in enumerate(document.relations)
        ],
    }


def for_prodigy(document: Document) -> dict[str, Any]:
    items = {x: item_like(None, document, x, 0) for x in outer_first(document.spans or ())}
    relations = [
        {"head_span": items[x.subject], "child_span": items[x.object], "label": x.label}
        for x in document.relations
    ]
    return {
        "text": document.text,
        "spans": [*items.values()],
        "relations": relations,
        "answer": "accept",
    }


def for_spacy(document: Document) -> list[Any]:
    return [document.text, {"entities": [x[:3] for x in outer_first(document.spans or ())]}]


def item_like(example: Any, document: Document, span: Span, number: int) -> Any:
    start, end, label, _ = span
    if isinstance(example, list):
        return [start, end, label]
    if example and "start_offset" in example:
        return {"id": number, "label": label, "start_offset": start, "end_offset": end}
    typed = {"labels": [label]} if example and "labels" in example else {"label": label}
    scored = {"score": document.scores[span]} if span in document.scores else {}
    return {"text": document.text[start:end], "start": start, "end": end, **typed, **scored}


def marks_in(item: Any, location: str) -> Iterator[Mark]:
    if isinstance(item, list) and list(map(type, item)) == [int, int, str]:  # This is for speed.
        yield Mark(item[0], item[1], check_unicode(item[2], location))
        return
    if isinstance(item, list) and len(item) in (3, 4):
        item = dict(zip(("start", "end", "label"), item, strict=False))
    if not isinstance(item, dict):
        raise UserError(f"{location}: {str(item)[:40]!r} is no span. Write [start, end, type].")
    start, end = (
        field(item, f"{x}_offset" if f"{x}_offset" in item else x, int, location)
        for x in ("start", "end")
    )
    named = item["text"] if isinstance(item.get("text"), str) else None
    name = next((x for x in ("label", "labels", "type", "entity_group") if x in item), "label")
    labels, key = field(item, name, str | int | list, location), str(item.get("id", (start, end)))
    for label in labels if isinstance(labels, list) else [labels]:
        yield Mark(start, end, check_unicode(str(label), location), named, key)


def _flattened(record: Any, text_field: str, location: str) -> dict[str, Any]:
    """Puts the text and the list of spans side by side."""
    if isinstance(record, list) and len(record) == 2 and isinstance(record[1], dict):
        return record[1] | {text_field: record[0]}
    if not isinstance(record, dict):
        raise UserError(f"{location}: not a JSON object. Repair the record.")
    if record.get("answer") in ("reject", "ignore"):  # Prodigy's user did not confirm it.
        return {name: value for name, value in record.items() if name not in SPAN_FIELDS}
    if isinstance(groups := record.get("spans"), dict) and groups:  # spaCy's, such as "sc".
        return record | {"spans": [x for n in groups for x in field(groups, n, list, location)]}
    return {text_field: record["data"]} | record if "data" in record else record


def _marks(record: dict[str, Any], style: Style, location: str) -> list[Mark] | None:
    keys = [key for key in SPAN_FIELDS if isinstance(record.get(key), list)]
    if "annotation_id" in record:  # Label Studio names the field after its control, such as "ner".
        keys += [key for key, value in record.items() if _is_label_studios(value)]
    if not keys:
        # These two leave the field out where a person has found no entity.
        is_done = record.get("annotation_id") not in (None, "") or record.get("answer") == "accept"
        return [] if is_done else None
    key = next(
        (key for key in keys if record[key] and not isinstance(record[key][0], str)), keys[0]
    )
    if style.example is None:
        style.key, style.example = key, next(iter(record[key]), None)
    return [mark for item in record[key] for mark in marks_in(item, location)]


def _is_label_studios(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and {"start", "end", "labels"} <= first.keys()


def _links(record: dict[str, Any], location: str) -> Iterator[tuple[Hashable, Hashable, str]]:
    for item in record["relations"] if isinstance(record.get("relations"), list) else ():
        if isinstance(item, dict) and "head_span" in item:
            spans = (field(item, f"{x}_span", dict, location) for x in ("head", "child"))
            first, second = (str((x.get("start"), x.get("end"))) for x in spans)
            yield first, second, field(item, "label", str, location)
        elif isinstance(item, dict) and "from_id" in item:
            yield str(item["from_id"]), str(item.get("to_id")), field(item, "type", str, location)
