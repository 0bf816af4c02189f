"""Reads a corpus in any of the formats of entities, and writes predictions for it."""

import collections
import dataclasses
import itertools
import os
import re
from collections.abc import Callable
from typing import Any

from spanbert_jax.data import tables
from spanbert_jax.document import Document, Documents, Relation, Span
from spanbert_jax.formats import writing
from spanbert_jax.formats.base import Content, Format, Kind, Source
from spanbert_jax.formats.detection import detect_format, find_format
from spanbert_jax.formats.entities import (
    brat,
    character_spans,
    conll,
    coverage,
    doccano,
    prediction_table,
    text,
)
from spanbert_jax.formats.entities.coverage import annotated_types_by_batch, with_types
from spanbert_jax.formats.entities.spans import without_edge_spaces
from spanbert_jax.formats.files import CorpusFiles, DataFile, Origin, relative_names
from spanbert_jax.formats.report import Report
from spanbert_jax.runtime import outputs, storage, suffixes, text_files
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.suffixes import ContentType
from spanbert_jax.runtime.text_files import InputFile

_ANNOTATION_FIELDS = ("relations", "clusters", "tokens", *coverage.FIELDS)
_NOTES = re.compile(r"(?i)(readme|licen[cs]e|copying|notice|changelog|changes)([-_.].*)?")


class EntityFiles(CorpusFiles):
    """The files of the entities task."""

    kind = Kind.ENTITIES

    def select_files(self, paths: list[InputFile], key: str) -> list[InputFile]:
        """Return a corpus's files, with each brat .txt file replaced by its .ann file.

        brat's .conf files are left out. `key` is the config key or flag that named the files.
        """
        listed = {file.path for file in paths}
        has_brat = any(text_files.uncompressed_suffix(file) == ".ann" for file in paths)
        if has_brat and key not in ("--input", "--exclude", "--predictions"):
            brat.check_reviewed({file.path.parent for file in paths})
        selected = {}
        for file in paths:
            suffix, annotations = (
                text_files.uncompressed_suffix(file),
                brat.partner(file.path, ".ann"),
            )
            # A .txt file that is named alone is plain text for `predict`.
            wants_brat = (key != "--input" and not file.format) or file.format == "brat"
            if suffix == ".txt" and (
                annotations in listed or (wants_brat and annotations.exists())
            ):
                selected[annotations] = dataclasses.replace(file, path=annotations)
            elif not (has_brat and suffix == ".conf"):
                selected[file.path] = file
        return list(selected.values())

    def parse(self, file: DataFile) -> list[Document]:
        """Read a corpus, and return its documents with the annotations that this task learns."""
        return [self._for_task(document) for document in self.parse_everything(file)]

    def parse_everything(self, file: DataFile, report: Report | None = None) -> list[Document]:
        """Return the documents with every annotation that their format holds.

        Args:
          file: The corpus.
          report: Collects the warnings. Without one, they are logged.
        """
        collected = report or Report()
        paths = self._without_stray_files(file, collected)
        sources = self.open_sources(file._replace(paths=paths), collected)
        documents = []
        for source, name in zip(sources, relative_names(map(str, paths)), strict=True):
            found = detect_format(source, Kind.ENTITIES)
            for document in self.read_source(source, found):
                document = _tidy(document, collected)
                documents.append(
                    _with_file_name(document, name, found) if len(paths) > 1 else document
                )
        if report is None:
            collected.log()
        if file.needs_labels and file.key != "--predictions":
            return self._with_annotated_types(documents, is_training=file.key == "data.train")
        return documents

    def holds_plain_texts(self, source: Source) -> bool:
        """Return whether a file is plain text, or records that have a text and no annotations."""
        found = find_format(source, Kind.ENTITIES)
        if found is not doccano.FORMAT:
            return found is text.FORMAT
        fields = source.sample_fields
        has_spans = any(isinstance(fields.get(name), list) for name in character_spans.SPAN_FIELDS)
        return not has_spans and fields.keys().isdisjoint(_ANNOTATION_FIELDS)

    def check_output(self, path: storage.Path, documents: Documents) -> None:
        """Refuse an output that could not hold the predictions for these documents."""
        origin = self.origin_of(documents[0])
        if self._is_prediction_table(path, documents):
            outputs.check_file(path)
        elif self._needs_folder(path, documents):
            outputs.check_folder(path)
        elif origin.format is brat.FORMAT and not writing.asks_for_json(path):
            if path.suffix.lower() != ".ann":
                raise UserError(
                    f"--output={path} cannot hold a brat document. Name an .ann, .jsonl or .csv "
                    "file."
                )
            outputs.check_file(path, "text")
            beside, lines = brat.partner(path, ".txt"), documents[0].text.splitlines()
            if beside.exists() and text_files.read_text(beside).splitlines() != lines:
                raise UserError(
                    f"{beside} holds another text than the one that the predictions are for. Move "
                    "it, or change --output."
                )
        else:
            writing.check_not_standoff(path)
            outputs.check_file(path, self._content_type(path, documents))

    def write(self, path: storage.Path, predicted: Documents) -> None:
        """Write predictions in the input's format if possible, and otherwise as JSON Lines.

        A table has a row for each entity. Several input files become a folder of files.
        """
        predicted = [self._without_gold(document) for document in predicted]
        if self._is_prediction_table(path, predicted):
            prediction_table.write(path, predicted)
        elif self._needs_folder(path, predicted):
            outputs.write_folder(path, self._folder_contents(predicted))
        else:
            content_type = self._content_type(path, predicted)
            is_brat = self.origin_of(predicted[0]).format is brat.FORMAT and content_type == "text"
            if is_brat and not (beside := brat.partner(path, ".txt")).exists():
                outputs.write_file(beside, predicted[0].text.encode(), "text")
            content = self._content(predicted, as_records=content_type in ("json", "jsonl"))
            outputs.write_file(path, writing.encode(content, content_type), content_type)

    def read_predictions(self, path: storage.Path, gold: Documents) -> list[Document]:
        """Read predicted entities from `path`, and return a document for each one in `gold`."""
        if prediction_table.is_prediction_table(path):
            return prediction_table.read(path, gold)
        if (path / outputs.UNFINISHED).exists():
            raise UserError(f"{path} is unfinished. Run `spanbert predict` again.")
        return _match_by_text(self.parse_predictions(path), gold, str(path))

    def _for_task(self, document: Document) -> Document:
        """Return a document without clusters, class label or answers, which NER does not use."""
        if document.clusters is None and document.label is None and document.answers is None:
            return document
        return document.replace(clusters=None, label=None, answers=None)

    def _without_gold(self, predicted: Document) -> Document:
        """Remove the input's gold relations and its note of partial labels from a prediction."""
        return predicted.replace(relations=(), coverage=None)

    def _rewriter(self, origin: Origin) -> Callable[[Documents], Content] | None:
        """Return the function that writes predicted entities in an input file's layout, or None."""
        return origin.parsed.rewrite

    def _predicted_fields(self, document: Document) -> dict[str, Any]:
        """Return a document's text and predicted entities as the fields of a JSON record."""
        return character_spans.entity_fields(document)

    def _without_stray_files(self, file: DataFile, report: Report) -> list[InputFile]:
        """Return a corpus's files, without the notes and other files that lie among them."""
        folders = {
            path.path.parent
            for path in file.paths
            if text_files.uncompressed_suffix(path) == ".ann"
        }
        folders |= {parent for folder in folders for parent in folder.parents}
        paths = []
        for source in self.open_sources(file, report):
            if len(file.paths) > 1 and _is_stray(source, source.file.path.parent in folders):
                report.add(source.name, "this file is not part of the corpus, and is skipped")
            else:
                paths.append(source.file)
        return paths

    def _with_annotated_types(self, documents: list[Document], is_training: bool) -> list[Document]:
        """Record in each document which entity types its file was annotated for.

        The types come from the setting `entities.annotated_types`, unless a document lists them
        itself. `is_training` says whether the documents are those of `data.train`.
        """
        groups = [
            (os.path.dirname(origin.path) if origin.format is brat.FORMAT else origin.path, group)
            for origin, group in self._by_origin(documents)
        ]
        batches: dict[str, list[Document]] = {}
        for path, group in groups:
            batches.setdefault(path, []).extend(group)
        types = annotated_types_by_batch(batches, self.config.entities.annotated_types, is_training)
        return [with_types(doc, types.get(path)) for path, group in groups for doc in group]

    def _by_origin(self, documents: Documents) -> list[tuple[Origin, list[Document]]]:
        """Group consecutive documents by the file that they were read from."""
        groups = itertools.groupby(documents, lambda document: self.origin_of(document).path)
        lists = [list(group) for _, group in groups]
        return [(self.origin_of(group[0]), group) for group in lists]

    def _is_one_file(self, documents: Documents) -> bool:
        """Return whether all the documents were read from the same file."""
        return self.origin_of(documents[0]).path == self.origin_of(documents[-1]).path

    def _is_prediction_table(self, output: storage.Path, documents: Documents) -> bool:
        """Return whether to write `output` as a table with a row for each predicted entity.

        That is so for a .csv or .tsv file, unless the input is one CoNLL file with the same
        separator.
        """
        rewriter = self._rewriter(self.origin_of(documents[0]))
        if tables.is_table(output) and isinstance(rewriter, conll.Rewriter):
            separators = ",;|" if tables.separator_for(output) == "," else "\t"
            return not (self._is_one_file(documents) and rewriter.layout.separator[0] in separators)
        return tables.is_table(output)

    def _needs_folder(self, output: storage.Path, documents: Documents) -> bool:
        """Return whether `output` must be a folder: there are several inputs, and it is no JSON."""
        return not self._is_one_file(documents) and not writing.asks_for_json(output)

    def _keeps_text_layout(self, origin: Origin) -> bool:
        """Return whether an input is in a text format, such as CoNLL, that can take predictions."""
        return self._rewriter(origin) is not None and not origin.format.containers

    def _content_type(self, output: storage.Path, documents: Documents) -> ContentType:
        """Return the type of file to write predictions as: text, csv, tsv, json or jsonl."""
        origins = [origin for origin, _ in self._by_origin(documents)]
        if len(origins) == 1 and self._keeps_text_layout(origins[0]):
            if tables.is_table(output):
                return "csv" if tables.separator_for(output) == "," else "tsv"
            if not writing.asks_for_json(output):
                return "text"
        return writing.json_type(output, all(origin.container == "json" for origin in origins))

    def _content(self, predicted: Documents, as_records: bool) -> Content:
        """Return predictions as JSON records if `as_records`, or else in the input's layout."""
        records: list[Any] = []
        for origin, documents in self._by_origin(predicted):
            rewriter = self._rewriter(origin)
            if rewriter and not as_records:
                return rewriter(documents)
            if rewriter and origin.format.containers:
                records += rewriter(documents)
                continue
            for document in documents:
                # Plain text has no ids. Its metadata names its source.
                named = {} if origin.format is text.FORMAT else {"id": document.id}
                records.append({**named, **document.metadata, **self._predicted_fields(document)})
        return records

    def _folder_contents(self, predicted: Documents) -> dict[str, bytes]:
        """Return a file of predictions for each input file, as bytes by relative file name."""
        groups, contents = self._by_origin(predicted), {}
        names = relative_names(origin.path for origin, _ in groups)
        for name, (origin, documents) in zip(names, groups, strict=True):
            name = suffixes.without_compression_suffix(name)
            content_type: ContentType = "json" if origin.container == "json" else "jsonl"
            if self._keeps_text_layout(origin):
                content_type = "text"
            elif origin.container not in ("json", "jsonl"):
                name += ".jsonl"
            if origin.format is brat.FORMAT:
                contents[os.path.splitext(name)[0] + ".txt"] = documents[0].text.encode()
            content = self._content(documents, as_records=content_type != "text")
            contents[name] = writing.encode(content, content_type)
        return contents


class ExtractionFiles(EntityFiles):
    """The files of the extraction task, which also learns relations and clusters."""

    def read_predictions(self, path: storage.Path, gold: Documents) -> list[Document]:
        """Read predicted entities, relations and clusters, as a document for each in `gold`."""
        if tables.is_table(path):
            raise UserError(
                f"{path} is a table of triples, which has no offsets to score. Predict to a .jsonl "
                "file instead."
            )
        return super().read_predictions(path, gold)

    def _for_task(self, document: Document) -> Document:
        """Return a document without class label, answers or clusters of a single mention."""
        if document.clusters is None:
            return super()._for_task(document)
        # A mention alone is at most an entity, and is never predicted as a cluster.
        clusters = [sorted(set(cluster)) for cluster in document.clusters if len(set(cluster)) > 1]
        return super()._for_task(document).replace(spans=document.spans or (), clusters=clusters)

    def _without_gold(self, predicted: Document) -> Document:
        """Remove from a prediction the input's note of which types and ranges were annotated."""
        return predicted.replace(coverage=None)

    def _rewriter(self, origin: Origin) -> Callable[[Documents], Content] | None:
        """Return the function that writes entities, relations and clusters in a file's layout.

        The result is None if the format of that input file cannot hold them.
        """
        return origin.parsed.rewrite_extraction

    def _predicted_fields(self, document: Document) -> dict[str, Any]:
        """Return the text and the predicted entities, relations and clusters as JSON fields."""
        return character_spans.extraction_fields(document)

    def _needs_folder(self, output: storage.Path, documents: Documents) -> bool:
        """Return whether `output` must be a folder: it is not JSON, and is for many brat files."""
        are_brat = all(origin.format is brat.FORMAT for origin, _ in self._by_origin(documents))
        return are_brat and super()._needs_folder(output, documents)


def _is_stray(source: Source, is_beside_brat: bool) -> bool:
    """Return whether a file in a corpus's folder is not data, and should be skipped.

    That is so for a README or a licence. If `is_beside_brat` says that the folder has brat files,
    it is also so for a file in no known format.
    """
    is_note = _NOTES.fullmatch(source.file.name) and source.suffix in ("", ".txt", ".md", ".rst")
    if is_note or not is_beside_brat or source.suffix == ".ann":
        return bool(is_note)
    unnamed = dataclasses.replace(source, file=dataclasses.replace(source.file, format=None))
    try:
        found = find_format(unnamed, Kind.ENTITIES)
    except UserError:
        return source.suffix not in (".json", ".jsonl", ".csv", ".tsv")  # These are broken data.
    is_text_to_tag = source.suffix == ".txt" and not source.needs_labels and not source.file.format
    return found is None or (found is text.FORMAT and not is_text_to_tag)


def _with_file_name(document: Document, name: str, found: Format) -> Document:
    """Put a file's relative name into a document's id, so that ids are unique in the corpus.

    `found` is the file's format.
    """
    if found is brat.FORMAT:  # Its id is its file's name already.
        return document.replace(id=os.path.join(os.path.dirname(name), document.id))
    return document.replace(id=f"{name}:{document.id}")


def _match_by_text(predicted: Documents, gold: Documents, name: str) -> list[Document]:
    """Return the predicted document with the same text as each gold document, in gold order.

    An unlabelled gold document without a prediction is returned itself. Any other text without a
    partner is an error. `name` is the file of predictions, for messages.
    """
    remedy = "Run `spanbert predict` on the file that --gold names, and score that output."
    waiting: dict[str, collections.deque[Document]] = collections.defaultdict(collections.deque)
    for document in predicted:
        waiting[document.text].append(document)
    matched = []
    for document in gold:
        candidates = waiting[document.text]
        if not candidates and document.spans is not None:
            raise UserError(
                f"{name} has no prediction for the text at {document.location}. {remedy}"
            )
        matched.append(candidates.popleft() if candidates else document)
    if extra := next(itertools.chain(*waiting.values()), None):
        raise UserError(f"{extra.location}: the gold file lacks this text. {remedy}")
    return matched


def _tidy(document: Document, report: Report) -> Document:
    """Return a document whose entities are sorted, distinct and free of spaces at their edges."""
    content, location, original = document.text, document.location, document.spans
    if not original or (
        all(first < second for first, second in itertools.pairwise(original))
        and not any(
            s.gaps or content[s.start].isspace() or content[s.end - 1].isspace() for s in original
        )
    ):
        return document
    word_edges = set(itertools.chain.from_iterable(document.word_offsets))
    trimmed: dict[Span, Span] = {
        span: span if word_edges.issuperset(span[:2]) else without_edge_spaces(content, span)
        for span in original
    }
    spans = sorted(set(trimmed.values()))
    relations = (Relation(trimmed[a], trimmed[b], label) for a, b, label in document.relations)
    report.add(location, "a space at an entity's edge is left out", len(trimmed.keys() - spans))
    report.add(location, "a repeated entity is counted once", len(original) - len(spans))
    report.add(
        location,
        "a discontinuous entity cannot be found by a model, and counts against recall",
        sum(bool(span.gaps) for span in spans),
    )
    return document.replace(spans=tuple(spans), relations=tuple(dict.fromkeys(relations)))
