"""Label Studio's exports: full JSON with a task for each text, and flat JSON-MIN or CSV."""

from collections.abc import Iterable, Iterator
from typing import Any

from spanbert_jax.data.json_files import required_field
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.annotators import choose_annotation, choose_row
from spanbert_jax.formats.base import (
    ALL_CONTAINERS,
    Format,
    Kind,
    Parsed,
    Record,
    Source,
    rewrite_records,
)
from spanbert_jax.formats.entities import coverage
from spanbert_jax.formats.entities.character_spans import (
    CharacterRecords,
    cluster_fields,
    new_record,
    span_like,
)
from spanbert_jax.formats.entities.offsets import RawDocument, RawSpan
from spanbert_jax.formats.entities.spans import Link, outer_first
from spanbert_jax.formats.report import FieldAudit, Report, holds_spans
from spanbert_jax.formats.suggestions import is_named_as_suggestion
from spanbert_jax.runtime.errors import UserError

ROW_BOOKKEEPING = frozenset(
    {"annotation_id", "annotator", "created_at", "updated_at", "lead_time", "agreement"}
    | {"ground_truth", "was_cancelled"}
)

_ANNOTATION_LISTS = ("annotations", "completions")  # The second is the name before version 1.0.
_TASK_FIELDS = {"id", "data", *_ANNOTATION_LISTS, "predictions", "drafts", "created_at"}
_TASK_FIELDS |= {"updated_at", "updated_by", "inner_id", "project", "is_labeled", "overlap"}
_TASK_FIELDS |= {"total_annotations", "cancelled_annotations", "total_predictions", "agreement"}
_TASK_FIELDS |= {"comment_count", "unresolved_comment_count", "last_comment_updated_at"}
_TASK_FIELDS |= {"comment_authors", "comments", "allow_skip", "state"}
_SPAN_RESULTS = ("labels", "taxonomy")


def is_task(record: Any) -> bool:
    """Return whether a record is from Label Studio's full JSON export, with a `data` object."""
    return isinstance(record, dict) and isinstance(record.get("data"), dict)


def matches(source: Source) -> bool:
    """Return whether a file is a Label Studio export: full JSON, JSON-MIN or CSV."""
    return is_task(source.sample_fields) or "annotation_id" in source.sample_fields


def read(source: Source) -> Parsed:
    """Read the entities and relations of a Label Studio export, with a document for each text."""
    return _read_tasks(source) if is_task(source.sample_fields) else _read_rows(source)


def write(documents: Documents) -> list[Any]:
    """Return documents in Label Studio's full JSON format, with their metadata under `data`."""
    tasks = []
    for document in documents:
        data = new_record(document, {"text": document.text} | cluster_fields(document))
        task = {"id": data.pop("id"), "data": data}
        if document.spans is not None:
            task["annotations"] = [{"result": results_for(document, {})}]
        tasks.append(task)
    return tasks


def results_of(
    task: dict[str, Any], location: str, report: Report, use_predictions: bool = False
) -> list[dict[str, Any]] | None:
    """Return the `result` list of one annotation of a Label Studio task, or None if it has none.

    The annotation that is marked as the ground truth is chosen, or else the last. With
    `use_predictions`, for scoring, a model's `predictions` are read in place of people's
    annotations.
    """
    names = ["predictions"] if use_predictions else _ANNOTATION_LISTS
    annotations = [
        item
        for name in names
        if task.get(name)
        for item in required_field(task, name, list, location)
    ]
    for annotation in annotations:
        for result in required_field(annotation, "result", list, location):
            required_field(result, "type", str, location)
    if task.get("predictions") and not use_predictions:
        report.add(
            location, "the field 'predictions' holds a model's suggestions, which are no labels"
        )
    chosen = choose_annotation(annotations, location, report)
    return chosen["result"] if chosen else None


def choose_rows(rows: Iterable[Record], report: Report) -> Iterator[Record]:
    """Yield one row for each text of Label Studio's JSON-MIN or CSV, which has one per annotator.

    The row that is marked as the ground truth is chosen, or else the last.
    """
    by_task: dict[Any, list[Record]] = {}
    for location, record in rows:
        key = (str(record["id"]),) if "id" in record else location
        by_task.setdefault(key, []).append((location, record))
    for task_rows in by_task.values():
        location, record = task_rows[0]
        unannotated = {name: v for name, v in record.items() if not holds_spans(v)}
        yield choose_row(task_rows, report) or (location, unannotated | {"annotation_id": None})


def _read_rows(source: Source) -> Parsed:
    """Read Label Studio's JSON-MIN or CSV, which has a field for each set of labelled spans."""
    reader, raw_documents = CharacterRecords(source, ROW_BOOKKEEPING), []
    for number, (location, row) in enumerate(choose_rows(source.objects(), source.report)):
        controls = [name for name, value in row.items() if _is_list_of_regions(name, value)]
        # The field is left out where a person has found no entity.
        is_reviewed = row.get("annotation_id") not in (None, "")
        raw_documents.append(
            reader.raw_document(row, number, location, controls or None, is_reviewed)
        )
    return reader.finish(raw_documents)


def _is_list_of_regions(name: str, value: Any) -> bool:
    """Return whether a field of a flat Label Studio row lists spans that a person has labelled."""
    first = value[0] if isinstance(value, list) and value else None
    if not isinstance(first, dict) or is_named_as_suggestion(name):
        return False
    return {"start", "end"} <= first.keys() and not first.keys().isdisjoint(_SPAN_RESULTS)


def _read_tasks(source: Source) -> Parsed:
    """Read Label Studio's full JSON export, with a document for each task (one text)."""
    reader, raw_documents = CharacterRecords(source), []
    audit = FieldAudit(source.report, source.needs_labels, _TASK_FIELDS, {"file_upload"})
    use_predictions = source.is_predictions and any(
        t.get("predictions") for _, t in source.objects()
    )
    report = source.report if source.needs_labels else Report()
    for number, (location, task) in enumerate(source.objects()):
        data = required_field(task, "data", dict, location)
        document = reader.raw_document(data, number, location, span_fields=()).document
        metadata = {**document.metadata, **audit.metadata(task, location)}
        if "id" in data:
            metadata["data_id"] = data["id"]
        document = document.replace(id=str(task.get("id", number)), metadata=metadata)
        results = results_of(task, location, report, use_predictions)
        if results is None:
            raw_documents.append(RawDocument(document, None))
        else:
            raw_documents.append(RawDocument(document, *_parse(results, location, reader, source)))
    rewrite = rewrite_records(source, _with_predictions)
    return reader.finish(raw_documents)._replace(rewrite=rewrite, rewrite_extraction=rewrite)


def _parse(
    results: list[dict[str, Any]], location: str, reader: CharacterRecords, source: Source
) -> tuple[list[RawSpan], list[Link]]:
    """Return the spans and the relations among a Label Studio annotation's `results`.

    Results of other types are reported as unread.
    """
    spans: list[RawSpan] = []
    links: list[Link] = []
    labelled_regions = {str(result.get("id")) for result in results if result["type"] == "labels"}
    for result in results:
        kind, region, value = result["type"], str(result.get("id")), result.get("value")
        is_region = isinstance(value, dict) and "start" in value
        # A further control may describe a region that already has its label.
        is_attribute = kind != "labels" and "id" in result and region in labelled_regions
        if kind == "relation":
            links += _links(result, location)
        elif kind == "labels" or (kind == "taxonomy" and is_region and not is_attribute):
            found = reader.parse_spans([required_field(result, "value", dict, location)], location)
            spans += [span._replace(key=region) for span in found]
        elif source.needs_labels and is_region and not is_attribute:
            raise UserError(
                f"{location}: a span is marked with a Label Studio control of the type {kind!r}, "
                "which is not read. In the project's labelling setup, mark entities on a <Text> "
                "tag with <Labels> or <Taxonomy>, and export again."
            )
        elif source.needs_labels:
            source.report.add(location, f"a result of the type {kind[:40]!r} is not read")
    return spans, links


def _links(result: dict[str, Any], location: str) -> list[Link]:
    """Parse a Label Studio relation into (subject's id, object's id, label) triples.

    There is one for each of its labels and each direction in which it points.
    """
    first, second = str(result.get("from_id")), str(result.get("to_id"))
    directions = {"left": [(second, first)], "bi": [(first, second), (second, first)]}
    pairs = directions.get(str(result.get("direction")), [(first, second)])
    # A project need not give its relations any labels.
    labels = (
        required_field(result, "labels", list, location) if result.get("labels") else ["related"]
    )
    return [(subject, target, str(label)) for subject, target in pairs for label in labels]


def _with_predictions(task: dict[str, Any], document: Document) -> dict[str, Any]:
    """Return a Label Studio task with the document's entities and relations as `predictions`.

    The task's gold annotations are removed.
    """
    annotations = (item for name in _ANNOTATION_LISTS for item in task.get(name) or ())
    results = (result for annotation in annotations for result in annotation["result"])
    example: dict[str, str] = next((result for result in results if result["type"] == "labels"), {})
    kept = {name: value for name, value in task.items() if name not in _ANNOTATION_LISTS}
    stale = {"clusters", *coverage.FIELDS}
    kept["data"] = {name: v for name, v in task["data"].items() if name not in stale}
    kept["data"] |= cluster_fields(document)
    return kept | {"predictions": [{"result": results_for(document, example)}]}


def results_for(document: Document, example: dict[str, str]) -> list[dict[str, Any]]:
    """Return a document's entities and relations as the `result` list of Label Studio.

    `from_name` and `to_name` are copied from `example`, a result of the input, which may be empty.
    """
    control = {
        "from_name": example.get("from_name", "label"),
        "to_name": example.get("to_name", "text"),
    }
    ids = {span: f"e{number}" for number, span in enumerate(outer_first(document.spans or ()))}
    regions = [
        {
            "id": key,
            **control,
            "type": "labels",
            "value": span_like({"labels": []}, document, span, 0),
        }
        for span, key in ids.items()
    ]
    relations = [
        {
            "type": "relation",
            "from_id": ids[subject],
            "to_id": ids[target],
            "direction": "right",
            "labels": [label],
        }
        for subject, target, label in document.relations
    ]
    return [*regions, *relations]


FORMAT = Format(
    "label_studio",
    "Label Studio's export",
    Kind.ENTITIES,
    matches,
    read,
    write,
    containers=ALL_CONTAINERS,
    is_array=True,
)
