"""Tells the formats of entities apart, and reads and writes a corpus of any of them."""

import collections
import dataclasses
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence

from spanbert_jax.config.schema import Config
from spanbert_jax.data import records, tables
from spanbert_jax.runtime import storage, text_files
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile
from spanbert_jax.tasks import outputs
from spanbert_jax.tasks.entities.documents import Document, Found, without_edge_spaces
from spanbert_jax.tasks.entities.formats import brat, conll, json_records, table
from spanbert_jax.tasks.finetuning.files import RECORDS, Format, at_most

FORMATS = {
    "brat": Format("brat standoff", r"T\d+\t\S+ \d+ \d+"),
    "conll": Format("tagged CoNLL columns", r"(?:[^\n]*\n){0,40}?\S+[ \t](?:\S+[ \t]){0,9}B-\w+\s"),
    **RECORDS,
    "csv": Format("a table"),
    "tsv": Format("a table"),
}
_COLUMN_SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio", ".bioes", ".bmes")
_PAIRS = re.compile(r'\s*(\[\s*)?\[\s*"(?:[^"\\]|\\.)*+"\s*,\s*\{')  # As spaCy's examples are.


def format_of(file: InputFile) -> str:
    """One of `FORMATS`, or "text"."""
    if file.format:
        if file.format not in (*FORMATS, "text"):
            raise UserError(
                f"For this task, data.format must be one of {', '.join(FORMATS)}, text."
            )
        return file.format
    if (suffix := text_files.plain_suffix(file)) == ".ann":
        return "brat"
    if found := records.columnar_format(file):
        return found
    beginning = text_files.read_beginning(file)
    if pairs := _PAIRS.match(beginning):
        return "json" if pairs[1] else "jsonl"
    if (container := records.container_of(file)) in records.JSON:
        return str(container)
    if suffix in _COLUMN_SUFFIXES or conll.has_tags(beginning):
        return "conll"
    is_table = container and re.search(r"(?i)\btext\b", beginning.lstrip().partition("\n")[0])
    return str(container) if is_table or suffix == ".csv" else "conll" if container else "text"


def of_corpus(files: Sequence[InputFile], needs_labels: bool) -> list[InputFile]:
    """A brat document is named by its .ann file, and brat's settings are no documents."""
    paths, kept = {file.path for file in files}, {}
    has_brat = any(text_files.plain_suffix(file) == ".ann" for file in files)
    for file in files:
        suffix, spans = text_files.plain_suffix(file), brat.partner(file.path, ".ann")
        is_wanted = (needs_labels and not file.format) or file.format == "brat"
        if suffix == ".txt" and (spans in paths or (is_wanted and spans.exists())):
            kept[spans] = dataclasses.replace(file, path=spans)
        elif not (has_brat and suffix == ".conf"):
            kept[file.path] = file
    return list(kept.values())


def read_documents(
    files: Sequence[InputFile], config: Config, needs_labels: bool
) -> list[Document]:
    documents = []
    for file, name in zip(files, _relative_names(map(str, files)), strict=True):
        found, prefix = format_of(file), f"{name}:" * (len(files) > 1)
        documents += [
            dataclasses.replace(x, id=prefix + x.id, path=str(file), format=found)
            for x in at_most(_read(file, found, config, needs_labels), file)
        ]
    return _tidied(documents)


def check_output(output: storage.Path, documents: Sequence[Document]) -> None:
    """Refuses an output that would cost the user a file, before the model runs."""
    if _needs_folder(output, documents):
        outputs.replaceable_files(output)
    elif output.is_dir():
        raise UserError(f"--output={output} is a folder, but there is one input. Name a file.")
    elif documents[0].format == "brat" and not _is_table(output, documents):
        if output.suffix.lower() != ".ann":
            raise UserError(f"--output={output}: name a .ann file for brat, or a .csv file.")
        beside = brat.partner(output, ".txt")
        lines = documents[0].text.splitlines()
        if beside.exists() and text_files.read_text(beside).splitlines() != lines:
            raise UserError(f"{beside} holds another text. Move it, or change --output.")


def write_documents(
    output: storage.Path, documents: Sequence[Document], answers: list[Found]
) -> None:
    """Several files become a folder of files with the same names."""
    if _is_table(output, documents):
        table.write(output, documents, answers)
        return
    pairs = itertools.groupby(zip(documents, answers, strict=True), lambda pair: pair[0].path)
    by_file = {path: list(zip(*own, strict=True)) for path, own in pairs}
    is_folder, contents = _needs_folder(output, documents), {}
    for name, (own, found) in zip(_relative_names(by_file), by_file.values(), strict=True):
        first, name = own[0], re.sub(r"(?i)\.(gz|bz2|xz|zstd?)$", "", name)
        is_converted = first.format in (*records.COLUMNAR, *records.TABLES, "text")
        name = name + ".jsonl" * is_converted if is_folder else output.name
        if first.format == "conll":
            contents[name] = conll.written(own, found)
        elif first.format == "brat":
            contents[os.path.splitext(name)[0] + ".txt"] = first.text
            contents[name] = brat.written(first.text, found[0])
        else:
            contents[name] = json_records.written(own, found, as_array=first.format == "json")
    if is_folder:
        outputs.write_folder(output, {name: text.encode() for name, text in contents.items()})
        return
    for name, text in contents.items():
        if name == output.name or not (output.parent / name).exists():
            storage.write_bytes(output.parent / name, text.encode())


def _is_table(output: storage.Path, documents: Sequence[Document]) -> bool:
    """One file of tagged columns keeps its layout, if that is what the name says already."""
    first = documents[0]
    if first.format == "conll" and first.path == documents[-1].path:
        separators = ",;|" if output.suffix.lower() == ".csv" else "\t"
        return tables.is_table(output) and first.source.layout.separator[0] not in separators
    return tables.is_table(output)


def _needs_folder(output: storage.Path, documents: Sequence[Document]) -> bool:
    return documents[0].path != documents[-1].path and not tables.is_table(output)


def matching_spans(
    predicted: Sequence[Document], gold: Sequence[Document], name: str
) -> list[Found]:
    """Pairs the documents by their texts, so that neither order nor ids matter."""
    waiting: dict[str, collections.deque[Document]] = collections.defaultdict(collections.deque)
    for document in predicted:
        waiting[document.text].append(document)
    answers: list[Found] = []
    for document in gold:
        own = waiting[document.text]
        if not own and document.spans is not None:
            raise UserError(
                f"{name} has no prediction for the text at {document.location}. Predict on the "
                "gold file itself."
            )
        answers.append(dict.fromkeys((own.popleft().spans or ()) if own else ()))
    for extra in itertools.chain(*waiting.values()):
        raise UserError(f"{extra.location}: the gold lacks this text. Predict on the gold itself.")
    return answers


def _read(file: InputFile, found: str, config: Config, needs_labels: bool) -> Iterator[Document]:
    if found == "conll":
        return conll.read(file, config.entities, needs_labels)
    if found == "brat":
        return brat.read(file)
    if found != "text":
        return json_records.read(file, found, config, needs_labels)
    text = text_files.read_text(file)
    if needs_labels and not text.strip():
        return iter(())
    if needs_labels:  # The reader of columns knows best which line to blame.
        return conll.read(file, config.entities, needs_labels)
    source = json_records.Source({"source": str(file), "text": text}, json_records.Style())
    return iter([Document(id="0", location=str(file), text=text, source=source)])


def _relative_names(paths: Iterable[str]) -> list[str]:
    names = list(paths)
    shared = os.path.commonprefix(names).rfind("/") + 1  # noqa: RUF071, as they may be URLs.
    return [name[shared:].lstrip("/").replace("../", "") for name in names]


def _tidied(documents: list[Document]) -> list[Document]:
    notes: dict[str, list[str]] = collections.defaultdict(list)
    tidy = []
    for document in documents:
        if document.spans:
            at, given = document.location, document.spans
            spans = (
                given if document.words else [without_edge_spaces(document.text, x) for x in given]
            )
            document = dataclasses.replace(document, spans=tuple(sorted(set(spans))))
            notes["a space at an entity's edge is left out"] += [at] * len(set(given) - set(spans))
            notes["a repeated entity is counted once"] += [at] * (len(spans) - len(set(spans)))
            gapped = [at for span in spans if span.gaps]
            notes["a discontinuous entity cannot be found, and counts against recall"] += gapped
        tidy.append(document)
    for note, locations in notes.items():
        if locations:
            log.warning(f"{locations[0]}: {note} ({len(locations):,} in all).")
    return tidy
