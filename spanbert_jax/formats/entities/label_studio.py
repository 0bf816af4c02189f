"""Label Studio's full JSON, in which a task has its `data` and any number of `annotations`."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from spanbert_jax.config.schema import Config
from spanbert_jax.data.json_files import field
from spanbert_jax.data.records import Record
from spanbert_jax.document import Document
from spanbert_jax.formats.entities.character_records import item_like, marks_in
from spanbert_jax.formats.entities.offsets import Marked
from spanbert_jax.formats.entities.spans import outer_first
from spanbert_jax.runtime.console import log


def is_task(record: Any) -> bool:
    return isinstance(record, dict) and isinstance(record.get("data"), dict)


def results_of(task: dict[str, Any], location: str) -> list[dict[str, Any]] | None:
    """Those of the annotation that is marked as the ground truth, or else of the last one."""
    key = "annotations" if "annotations" in task else "predictions"
    given = field(task, key, list, location) if key in task else []
    for result in itertools.chain(*(field(x, "result", list, location) for x in given)):
        field(result, "type", str, location)
    kept = (x for x in reversed(given) if not x.get("was_cancelled"))
    chosen = max(kept, key=lambda x: bool(x.get("ground_truth")), default=None)
    return chosen and chosen["result"]


def read(entries: Sequence[Record], config: Config) -> list[Marked]:
    found, with_several = [], []
    for number, (location, task) in enumerate(entries):
        text = field(field(task, "data", dict, location), config.data.text_field, str, location)
        document = Document(
            id=str(task.get("id", number)), location=location, text=text, source=task
        )
        if (results := results_of(task, location)) is None:
            found.append(Marked(document, None))
            continue
        if sum(not x.get("was_cancelled") for x in task.get("annotations", ())) > 1:
            with_several.append(location)
        marks = [
            mark._replace(key=str(x.get("id")))
            for x in results
            if x["type"] == "labels"
            for mark in marks_in(field(x, "value", dict, location), location)
        ]
        links = [link for x in results if x["type"] == "relation" for link in _links(x, location)]
        found.append(Marked(document, marks, links))
    if with_several:
        log.warning(
            f"{with_several[0]}: several annotations of one text ({len(with_several):,} in all). "
            "Using the one that is marked as the ground truth, or else the last."
        )
    return found


def updated(document: Document) -> dict[str, Any]:
    task = document.source
    earlier = (x for annotation in task.get("annotations", []) for x in annotation["result"])
    like: dict[str, str] = next((x for x in earlier if x["type"] == "labels"), {})
    others = {name: value for name, value in task.items() if name != "annotations"}
    return others | {"predictions": [{"result": _results(document, like)}]}


def record_of(document: Document) -> dict[str, Any]:
    return {"data": {"text": document.text}, "annotations": [{"result": _results(document, {})}]}


def _results(document: Document, like: dict[str, str]) -> list[dict[str, Any]]:
    names = {"from_name": like.get("from_name", "label"), "to_name": like.get("to_name", "text")}
    ids = {span: f"e{number}" for number, span in enumerate(outer_first(document.spans or ()))}
    spans = [
        {
            "id": key,
            **names,
            "type": "labels",
            "value": item_like({"labels": []}, document, span, 0),
        }
        for span, key in ids.items()
    ]
    return spans + [
        {
            "type": "relation",
            "from_id": ids[x.subject],
            "to_id": ids[x.object],
            "direction": "right",
            "labels": [x.label],
        }
        for x in document.relations
    ]


def _links(result: dict[str, Any], location: str) -> Iterator[tuple[str, str, str]]:
    ends = str(result.get("from_id")), str(result.get("to_id"))
    ways = {"left": [ends[::-1]], "bi": [ends, ends[::-1]]}.get(
        str(result.get("direction")), [ends]
    )
    # A project need not give its relations any labels.
    labels = field(result, "labels", list, location) if result.get("labels") else ["related"]
    return ((first, second, str(label)) for first, second in ways for label in labels)
