"""Files of entities, together with their relations and clusters."""

import bisect
import itertools
from typing import Any

from spanbert_jax.data import tables
from spanbert_jax.data.json_files import is_number_pair
from spanbert_jax.document import Clusters, Document, Documents
from spanbert_jax.formats.entities import (
    character_records,
    json_records,
    label_studio,
    word_records,
)
from spanbert_jax.formats.entities.files import EntityFiles
from spanbert_jax.formats.entities.spans import outer_first
from spanbert_jax.formats.entities.word_records import is_list_of
from spanbert_jax.formats.files import DataFile
from spanbert_jax.runtime import outputs, storage
from spanbert_jax.runtime.errors import UserError


class ExtractionFiles(EntityFiles):
    """A record's `clusters` count words in DyGIE's format, and characters beside a `text`."""

    def parse(self, file: DataFile) -> list[Document]:
        return list(map(_with_clusters, super().parse(file)))

    def check_output(self, path: storage.Path, documents: Documents) -> None:
        if _are_brat(documents) and not tables.is_table(path):
            super().check_output(path, documents)
        elif path.is_dir():
            raise UserError(f"--output={path} is a folder, but these predictions are one file.")

    def write(self, path: storage.Path, predicted: Documents) -> None:
        """A format that has no place for relations becomes JSON Lines."""
        if _are_brat(predicted):
            self.write_annotated(path, predicted)
            return
        records = map(_record_of, predicted)
        as_array = all(x.container == "json" for x in predicted)
        content = json_records.as_json(records, as_array).encode()
        outputs.write_file(path, content, "json" if as_array else "jsonl")

    def read_predictions(self, path: storage.Path, gold: Documents) -> list[Document]:
        if tables.is_table(path):
            raise UserError(f"{path}: triples have no offsets to score. Predict to a .jsonl file.")
        return super().read_predictions(path, gold)


def _are_brat(documents: Documents) -> bool:
    return all(document.format == "brat" for document in documents)


def _source_of(document: Document) -> dict[str, Any]:
    """The record that it was read from, if there was one."""
    record = document.source[0] if type(document.source) is tuple else document.source
    return record if isinstance(record, dict) else {}


def _with_clusters(document: Document) -> Document:
    is_dygie, clusters = document.format == "dygie", _source_of(document).get("clusters")
    if clusters is None or (document.offsets is not None and not is_dygie):
        return document
    size = len(document.words) - 1 if is_dygie else len(document.text)
    if not is_list_of(clusters, list) or not all(
        is_number_pair(x) and 0 <= x[0] < x[1] + is_dygie and x[1] <= size
        for x in itertools.chain(*clusters)
    ):
        raise UserError(
            f"{document.location}: 'clusters' must be lists of mentions within the text, each as "
            f"{'[first word, last word]' if is_dygie else '[start, end]'}. Repair it."
        )
    words = document.offsets or ()
    placed = [[(words[a][0], words[b][1]) if is_dygie else (a, b) for a, b in x] for x in clusters]
    # A mention alone is an entity at most, and is never predicted as a cluster.
    larger = [sorted(set(cluster)) for cluster in placed if len(set(cluster)) > 1]
    return document.replace(spans=document.spans or (), span_clusters=larger)


def _record_of(document: Document) -> dict[str, Any]:
    """The input's own record, with the predictions in place of any annotations."""
    source = {name: x for name, x in _source_of(document).items() if name != "clusters"}
    clusters = document.span_clusters
    if document.format == "label_studio":
        return label_studio.updated(document)
    if document.format == "spert":
        return source | word_records.for_spert(document)
    if document.format == "dygie":
        record = source | word_records.for_dygie(document)
        clusters = clusters and _in_words(document, clusters)
    else:
        record = _in_characters(document, source)
    return record if clusters is None else record | {"clusters": clusters}


def _in_characters(document: Document, source: dict[str, Any]) -> dict[str, Any]:
    stale = {*character_records.SPAN_FIELDS, "answer"}
    is_text = document.offsets is None
    others = {name: x for name, x in source.items() if name not in stale} if is_text else {}
    if "spans" in source and is_text:
        prodigy = character_records.for_prodigy(document)
        return others | {name: prodigy[name] for name in ("text", "spans", "relations")}
    ids = {span: number for number, span in enumerate(outer_first(document.spans or ()))}
    style = document.source[1].example if document.format == json_records.IN_CHARACTERS else None
    like = style if isinstance(style, dict) else None
    entities = [
        {"id": n, **character_records.item_like(like, document, x, n)} for x, n in ids.items()
    ]
    relations = [
        {
            "from_id": ids[x.subject],
            "to_id": ids[x.object],
            "type": x.label,
            "score": document.scores.get(x),
        }
        for x in document.relations
    ]
    return others | {"text": document.text, "entities": entities, "relations": relations}


def _in_words(document: Document, clusters: Clusters) -> Clusters:
    starts, ends = zip(*document.offsets or (), strict=True)
    return [
        [(bisect.bisect_left(starts, a), bisect.bisect_left(ends, b)) for a, b in x]
        for x in clusters
    ]
