"""Records with character spans (doccano, Label Studio, spaCy, Prodigy), or `tokens` with tags."""

import dataclasses
import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from spanbert_jax.config.schema import Config
from spanbert_jax.data import records
from spanbert_jax.data.json_files import check_unicode, field, parse_json, read_json_array
from spanbert_jax.documents.document import Document, Documents, Span
from spanbert_jax.documents.entities.spans import checked_span, in_layers, outer_first, running_text
from spanbert_jax.documents.entities.tags import TagReader, tags_for
from spanbert_jax.documents.files import at_most
from spanbert_jax.runtime import text_files
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile

_WORDS, _TAGS = ("tokens", "words"), ("ner_tags", "tags", "ner", "labels")
_SPANS = ("entities", "ents", "spans", "label", "labels")


@dataclasses.dataclass
class Style:
    """How a file writes its entities."""

    key: str = "entities"
    example: Any = None  # One of them.
    scheme: str = "BIIB"


class Source(NamedTuple):
    record: Any
    style: Style


def read(file: InputFile, container: str, config: Config, needs_labels: bool) -> Iterator[Document]:
    style, reader, with_several = Style(), TagReader(), []
    spans: Iterable[Span] | None
    for number, (location, original) in enumerate(at_most(_records(file, container), file)):
        record, words = _flattened(original, config.data.text_field, location), None
        if key := next((x for x in _WORDS if _is_list_of(record.get(x), str)), None):
            text, words = running_text([check_unicode(word, location) for word in record[key]])
            tags = _tags(record, len(words), config.entities.tag_names, needs_labels, location)
            spans = None if tags is None else reader.spans(tags, words, [location] * len(words))
        if not key or (spans is None and config.data.text_field in record):
            text, words = field(record, config.data.text_field, str, location), None
            spans = _spans(record, text, style, location)
        with_several += [location] * (record.get("has_several") is True)
        yield Document(
            id=str(record.get("id", number)),
            location=location,
            text=text,
            spans=None if spans is None else tuple(spans),
            offsets=words,
            source=Source(original, style),
        )
    style.scheme = reader.scheme()
    reader.report()
    if with_several:
        log.warning(
            f"{with_several[0]}: several annotations of one text ({len(with_several):,} in all). "
            "Using the one that is marked as the ground truth, or else the last."
        )


def written(documents: Documents) -> str:
    if any(x.offsets and in_layers(x.spans or ())[1:] for x in documents):
        log.warning("A list of tags cannot nest, so inner entities are left out. CoNLL has room.")
    lines = [json.dumps(_with_spans(x), ensure_ascii=False, default=str) for x in documents]
    as_array = documents[0].format == "json"
    return "[\n" + ",\n".join(lines) + "\n]\n" if as_array else "".join(f"{x}\n" for x in lines)


def _records(file: InputFile, container: str) -> Iterator[tuple[str, Any]]:
    """spaCy's examples are not objects, but pairs of a text and one."""
    if container == "json" and text_files.read_beginning(file).lstrip().startswith("["):
        return ((f"{file}, record {number}", item) for number, item in read_json_array(file))
    if container not in records.JSON:
        return records.read_records(file, container)
    remedy = "JSON Lines has one whole record on each line. Repair it."
    lines = ((number, line) for number, line in text_files.read_lines(file) if line.strip())
    return ((f"{file}, line {n}", parse_json(line, file, n, remedy)) for n, line in lines)


def _is_list_of(value: Any, kind: type) -> bool:
    return isinstance(value, list) and all(isinstance(item, kind) for item in value)


def _are_spans(items: list[Any], words: int) -> bool:
    """`labels` may hold either spans or tags."""
    return (bool(items) or bool(words)) and all(isinstance(x, list | dict) for x in items)


def _is_from_label_studio(record: Any) -> bool:
    return isinstance(record, dict) and isinstance(record.get("data"), dict)


def _flattened(record: Any, text_field: str, location: str) -> dict[str, Any]:
    """With the text and the list of spans side by side."""
    if isinstance(record, list) and len(record) == 2 and isinstance(record[1], dict):
        return record[1] | {text_field: record[0]}
    if not isinstance(record, dict):
        raise UserError(f"{location}: not a JSON object. Repair the record.")
    if not _is_from_label_studio(record):
        if record.get("answer") in ("reject", "ignore"):  # Prodigy's user did not confirm it.
            return {name: value for name, value in record.items() if name not in _SPANS}
        return {text_field: record["data"]} | record if "data" in record else record
    key = "annotations" if "annotations" in record else "predictions"
    given = field(record, key, list, location) if key in record else []
    for result in itertools.chain(*(field(x, "result", list, location) for x in given)):
        field(result, "type", str, location)
    kept = [x for x in given if not x.get("was_cancelled")]
    flat = {**record["data"], "has_several": len(kept) > 1}
    flat = {name: value for name, value in flat.items() if name not in (*_SPANS, *_WORDS, "id")}
    if chosen := max(reversed(kept), key=lambda x: bool(x.get("ground_truth")), default=None):
        own = [x for x in chosen["result"] if x["type"] == "labels"]
        flat["entities"] = [field(x, "value", dict, location) for x in own]
    return flat | {name: record[name] for name in ("id",) if name in record}


def _tags(
    record: dict[str, Any], count: int, names: str | None, needs_labels: bool, location: str
) -> list[str] | None:
    lists = (record[x] for x in _TAGS if isinstance(record.get(x), list))
    if (tags := next((x for x in lists if not _are_spans(x, count)), None)) is None:
        return None
    if len(tags) != count:
        raise UserError(f"{location}: {len(tags)} tags for {count} tokens. Give each token one.")
    if tags and all(tag is None for tag in tags):
        return None
    if not tags or not _is_list_of(tags, int):
        return [check_unicode(str(tag), location) for tag in tags]
    known = [name.strip() for name in names.split(",")] if names else []
    if all(0 <= tag < len(known) for tag in tags):
        return [known[tag] for tag in tags]
    if needs_labels:
        raise UserError(
            f"{location}: its tags are numbers, up to {max(tags)}. Name them all in order, as in "
            "--config.entities.tag_names=O,B-PER,I-PER."
        )
    return None


def _spans(record: dict[str, Any], text: str, style: Style, location: str) -> list[Span] | None:
    # A table holds them as JSON in a cell.
    for key in _SPANS:
        if isinstance(cell := record.get(key), str) and cell.startswith("["):
            record = record | {key: parse_json(cell, location, 1, "Repair the cell.")}
    if isinstance(groups := record.get("spans"), dict) and groups:  # spaCy's, such as "sc".
        record = record | {"spans": [x for n in groups for x in field(groups, n, list, location)]}
    keys = [key for key in _SPANS if isinstance(record.get(key), list)]
    if not keys:
        return None
    key = next((key for key in keys if record[key] and not _is_list_of(record[key], str)), keys[0])
    if style.example is None:
        style.key, style.example = key, next(iter(record[key]), None)
    return [span for item in record[key] for span in _spans_in(item, text, location)]


def _spans_in(item: Any, text: str, location: str) -> Iterator[Span]:
    if isinstance(item, list) and len(item) in (3, 4):
        item = dict(zip(("start", "end", "label"), item, strict=False))
    if not isinstance(item, dict):
        raise UserError(f"{location}: {str(item)[:40]!r} is no span. Write [start, end, type].")
    start, end = (
        field(item, f"{x}_offset" if f"{x}_offset" in item else x, int, location)
        for x in ("start", "end")
    )
    if isinstance(named := item.get("text"), str) and named.split() != text[start:end].split():
        raise UserError(
            f"{location}: the offsets {start}-{end} give {text[start:end][:60]!r}, not "
            f"{named[:60]!r}. Count characters as Python does, where an emoji is one."
        )
    key = next((x for x in ("label", "labels", "type", "entity_group") if x in item), "label")
    labels = field(item, key, str | int | list, location)
    for label in labels if isinstance(labels, list) else [labels]:
        yield checked_span(text, start, end, check_unicode(str(label), location), location)


def _with_spans(document: Document) -> Any:
    (record, style), spans = document.source, outer_first(document.spans or ())
    if document.offsets is not None:
        key = next((x for x in _TAGS if isinstance(record.get(x), list)), _TAGS[0])
        outermost = itertools.chain(*in_layers(spans)[:1])
        return record | {key: tags_for(outermost, document.offsets, style.scheme)}
    items = [_item(document, x, n, style) for n, x in enumerate(spans)]
    if isinstance(record, list):
        return [record[0], record[1] | {style.key: items}]
    if not _is_from_label_studio(record):
        # Relations would point to entities that are gone.
        others = {name: x for name, x in record.items() if name not in ("relations", "answer")}
        if isinstance(groups := record.get(style.key), dict):
            return others | {style.key: {next(iter(groups), "sc"): items}}
        return others | {style.key: items}
    earlier = (x for own in record.get("annotations", []) for x in own["result"])
    like: dict[str, str] = next((x for x in earlier if x["type"] == "labels"), {})
    names = {"from_name": like.get("from_name", "label"), "to_name": like.get("to_name", "text")}
    values = (_item(document, x, 0, Style(example={"labels": []})) for x in spans)
    results = [{**names, "type": "labels", "value": value} for value in values]
    others = {name: value for name, value in record.items() if name != "annotations"}
    return others | {"predictions": [{"result": results}]}


def _item(document: Document, span: Span, number: int, style: Style) -> Any:
    (start, end, label, _), like = span, style.example
    if isinstance(like, list):
        return [start, end, label]
    if like and "start_offset" in like:
        return {"id": number, "label": label, "start_offset": start, "end_offset": end}
    typed = {"labels": [label]} if like and "labels" in like else {"label": label}
    scored = {"score": document.scores[span]} if span in document.scores else {}
    return {"text": document.text[start:end], "start": start, "end": end, **typed, **scored}
