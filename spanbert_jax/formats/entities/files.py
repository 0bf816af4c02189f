"""Tells the formats of entities apart, and reads and writes a corpus of any of them."""

import collections
import dataclasses
import itertools
import os
import re
from collections.abc import Iterator, Sequence

from spanbert_jax.config.schema import Config
from spanbert_jax.data import records, tables
from spanbert_jax.document import Document, Documents, Relation, Span
from spanbert_jax.formats.entities import (
    brat,
    character_records,
    conll,
    json_records,
    offsets,
    pubtator,
    table,
    webanno,
)
from spanbert_jax.formats.entities.spans import without_edge_spaces
from spanbert_jax.formats.files import (
    RECORDS,
    CorpusFiles,
    DataFile,
    Format,
    at_most,
    relative_names,
)
from spanbert_jax.formats.plain_text import texts_in
from spanbert_jax.runtime import outputs, storage, text_files
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.suffixes import ContentType
from spanbert_jax.runtime.text_files import InputFile

FORMATS = {
    "brat": Format("brat standoff", r"T\d+\t\S+ \d+ \d+"),
    "conll": Format("tagged CoNLL columns", r"(?:[^\n]*\n){0,40}?\S+[ \t](?:\S+[ \t]){0,9}B-\w+\s"),
    "pubtator": Format("PubTator", pubtator.SIGN),
    "webanno": Format("WebAnno TSV", webanno.SIGN),
    **RECORDS,
    "csv": Format("a table"),
    "tsv": Format("a table"),
}
_COLUMN_SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio", ".bioes", ".bmes")
_TABLE_HEADER = r"(?i)\b(text|tokens)\b"
_PAIRS = re.compile(r'\s*(\[\s*)?\[\s*"(?:[^"\\]|\\.)*+"\s*,\s*\{')  # As spaCy's examples are.


def format_of(file: InputFile) -> str:
    """One of `FORMATS`, or "text". For records, that is only their container."""
    if file.format and file.format not in json_records.WRITERS:
        if file.format not in (*FORMATS, "text"):
            names = ", ".join([*FORMATS, *json_records.WRITERS])
            raise UserError(f"For this task, data.format must be one of {names}, text.")
        return file.format
    is_named, file = bool(file.format), dataclasses.replace(file, format=None)
    if (suffix := text_files.plain_suffix(file)) == ".ann":
        return "brat"
    if found := records.columnar_format(file):
        return found
    beginning = text_files.read_beginning(file)
    if pairs := _PAIRS.match(beginning):
        return "json" if pairs[1] else "jsonl"
    if (container := records.container_of(file)) in records.JSON:
        return str(container)
    if is_named:
        return container or "jsonl"
    if found := next((x for x in ("pubtator", "webanno") if FORMATS[x].matches(beginning)), None):
        return found
    if suffix in _COLUMN_SUFFIXES or conll.has_tags(beginning):
        return "conll"
    is_table = container and re.search(_TABLE_HEADER, beginning.lstrip().partition("\n")[0])
    if is_table or (suffix == ".csv" and not conll.has_bare_tags(beginning)):
        return str(container)
    return "conll" if container else "text"


class EntityFiles(CorpusFiles):
    formats = FORMATS

    def of_corpus(self, paths: list[InputFile], key: str) -> list[InputFile]:
        """A brat document is named by its .ann file, and brat's settings are no documents."""
        listed, kept = {file.path for file in paths}, {}
        has_brat = any(text_files.plain_suffix(file) == ".ann" for file in paths)
        for file in paths:
            suffix, spans = text_files.plain_suffix(file), brat.partner(file.path, ".ann")
            is_wanted = (key != "--input" and not file.format) or file.format == "brat"
            if suffix == ".txt" and (spans in listed or (is_wanted and spans.exists())):
                kept[spans] = dataclasses.replace(file, path=spans)
            elif not (has_brat and suffix == ".conf"):
                kept[file.path] = file
        return list(kept.values())

    def parse(self, file: DataFile) -> list[Document]:
        documents = []
        for path, name in zip(file.paths, relative_names(map(str, file.paths)), strict=True):
            found, prefix = format_of(path), f"{name}:" if len(file.paths) > 1 else ""
            shown = str(path)  # Making the string is slow.
            documents += [
                x.replace(id=prefix + x.id, path=shown, format=x.format or found)
                for x in at_most(_read(path, found, self.config, file.needs_labels), path)
            ]
        return _tidied(documents)

    def check_output(self, path: storage.Path, documents: Documents) -> None:
        if _needs_folder(path, documents):
            outputs.check_folder(path)
        elif path.is_dir():
            raise UserError(f"--output={path} is a folder, but there is one input. Name a file.")
        elif documents[0].format == "brat" and not _is_table(path, documents):
            if path.suffix.lower() != ".ann":
                raise UserError(f"--output={path}: name a .ann file for brat, or a .csv file.")
            beside, lines = brat.partner(path, ".txt"), documents[0].text.splitlines()
            if beside.exists() and text_files.read_text(beside).splitlines() != lines:
                raise UserError(f"{beside} holds another text. Move it, or change --output.")

    def write(self, path: storage.Path, predicted: Documents) -> None:
        self.write_annotated(path, [x.replace(relations=()) for x in predicted])  # Those are gold.

    def write_annotated(self, path: storage.Path, predicted: Documents) -> None:
        """Several files become a folder of files with the same names."""
        if _is_table(path, predicted):
            table.write(path, predicted)
            return
        by_file = {key: list(x) for key, x in itertools.groupby(predicted, lambda x: x.path)}
        is_folder, contents = _needs_folder(path, predicted), {}
        for name, documents in zip(relative_names(by_file), by_file.values(), strict=True):
            first, name = documents[0], re.sub(r"(?i)\.(gz|bz2|xz|zstd?)$", "", name)
            if first.format not in ("conll", "brat") and first.container not in records.JSON:
                name += ".jsonl"
            name = name if is_folder else path.name
            if first.format == "conll":
                contents[name] = conll.written(documents)
            elif first.format == "brat":
                contents[os.path.splitext(name)[0] + ".txt"] = first.text
                contents[name] = brat.written(first)
            else:
                contents[name] = json_records.written(documents)
        if is_folder:
            outputs.write_folder(path, {name: text.encode() for name, text in contents.items()})
            return
        for name, text in contents.items():
            if name == path.name or not (path.parent / name).exists():
                outputs.write_file(path.parent / name, text.encode(), _content_type(path, first))

    def read_predictions(self, path: storage.Path, gold: Documents) -> list[Document]:
        if table.is_one(path):
            return table.read(path, gold)
        if (path / outputs.UNFINISHED).exists():
            raise UserError(f"{path} is unfinished. Run `spanbert predict` again.")
        return _matched(self.parse_predictions(path), gold, str(path))


def _is_table(output: storage.Path, documents: Documents) -> bool:
    """One file of tagged columns keeps its layout, if that is what the name says already."""
    first = documents[0]
    if first.format == "conll" and first.path == documents[-1].path:
        separators = ",;|" if output.suffix.lower() == ".csv" else "\t"
        return tables.is_table(output) and first.source.layout.separator[0] not in separators
    return tables.is_table(output)


def _content_type(output: storage.Path, document: Document) -> ContentType:
    if document.format == "conll" and tables.is_table(output):
        return "csv" if tables.separator_for(output) == "," else "tsv"
    if document.format in ("conll", "brat"):
        return "text"
    return "json" if document.container == "json" else "jsonl"


def _needs_folder(output: storage.Path, documents: Documents) -> bool:
    return documents[0].path != documents[-1].path and not tables.is_table(output)


def _matched(predicted: Documents, gold: Documents, name: str) -> list[Document]:
    """Pairs the documents by their texts, so that neither order nor ids matter."""
    waiting: dict[str, collections.deque[Document]] = collections.defaultdict(collections.deque)
    for document in predicted:
        waiting[document.text].append(document)
    matched = []
    for document in gold:
        own = waiting[document.text]
        if not own and document.spans is not None:
            raise UserError(
                f"{name} has no prediction for the text at {document.location}. Predict on the "
                "gold file itself."
            )
        matched.append(own.popleft() if own else document)
    for extra in itertools.chain(*waiting.values()):
        raise UserError(f"{extra.location}: the gold lacks this text. Predict on the gold itself.")
    return matched


def _read(file: InputFile, found: str, config: Config, needs_labels: bool) -> Iterator[Document]:
    if found == "conll":
        return conll.read(file, config.entities, needs_labels)
    if found == "brat":
        return brat.read(file)
    if found in ("pubtator", "webanno"):
        marked = pubtator.read(file) if found == "pubtator" else webanno.read(file, config.entities)
        return (_as_record(x, {"id": x.id}) for x in offsets.placed(marked, config.entities))
    if found != "text":
        return json_records.read(file, found, config, needs_labels)
    if needs_labels and not text_files.read_text(file).strip():
        return iter(())
    if needs_labels:  # The reader of columns knows best which line to blame.
        return conll.read(file, config.entities, needs_labels)
    texts = enumerate(texts_in(file, config.data))
    return (
        _as_record(Document(id=str(n), location=at, text=x), {"source": at}) for n, (at, x) in texts
    )


def _as_record(document: Document, fields: dict[str, str]) -> Document:
    """Predictions for a format that we do not write become JSON Lines."""
    return document.replace(source=(fields | {"text": document.text}, character_records.Style()))


def _is_tidy(text: str, spans: Sequence[Span]) -> bool:
    in_order = all(first < second for first, second in itertools.pairwise(spans))
    return in_order and not any(
        x.gaps or text[x.start].isspace() or text[x.end - 1].isspace() for x in spans
    )


def _tidied(documents: list[Document]) -> list[Document]:
    notes: dict[str, list[str]] = collections.defaultdict(list)
    tidy = []
    for document in documents:
        if document.spans and not _is_tidy(document.text, document.spans):
            at, given = document.location, document.spans
            trimmed = {
                x: x if document.offsets else without_edge_spaces(document.text, x) for x in given
            }
            spans = [trimmed[span] for span in given]
            relations = (
                Relation(trimmed[a], trimmed[b], label) for a, b, label in document.relations
            )
            document = document.replace(
                spans=tuple(sorted(set(spans))), relations=tuple(dict.fromkeys(relations))
            )
            notes["a space at an entity's edge is left out"] += [at] * len(set(given) - set(spans))
            notes["a repeated entity is counted once"] += [at] * (len(spans) - len(set(spans)))
            gapped = [at for span in spans if span.gaps]
            notes["a discontinuous entity cannot be found, and counts against recall"] += gapped
        tidy.append(document)
    for note, locations in notes.items():
        if locations:
            log.warning(f"{locations[0]}: {note} ({len(locations):,} in all).")
    return tidy
