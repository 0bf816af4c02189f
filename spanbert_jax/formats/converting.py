"""Writes labelled files in another format, and says what that format cannot hold."""

import collections
import json
from collections.abc import Iterator
from typing import Any

from spanbert_jax.config import keys
from spanbert_jax.config.schema import Config
from spanbert_jax.document import Document, Documents, Span
from spanbert_jax.formats import writing
from spanbert_jax.formats.base import Format
from spanbert_jax.formats.clusters.files import ClusterFiles
from spanbert_jax.formats.entities import brat, conll
from spanbert_jax.formats.entities.files import EntityFiles
from spanbert_jax.formats.files import DataFile, Files
from spanbert_jax.formats.labels.cells import LabelScheme
from spanbert_jax.formats.labels.files import GlueFiles, TextFiles
from spanbert_jax.formats.questions.files import QuestionFiles
from spanbert_jax.formats.reading import parse_file
from spanbert_jax.formats.relations.files import RelationFiles
from spanbert_jax.formats.report import Report
from spanbert_jax.formats.table import writable_formats
from spanbert_jax.runtime import outputs, storage
from spanbert_jax.runtime.console import format_count, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.suffixes import ContentType
from spanbert_jax.runtime.text_files import InputFile


class _AllAnnotations(EntityFiles):
    """Reads files of entities without leaving out any of their annotations."""

    def parse(self, file: DataFile) -> list[Document]:
        """Return a corpus's documents with every annotation that their format holds."""
        return self.parse_everything(file)


_FILES_BY_TASK: dict[str, type[Files]] = {
    "entities": _AllAnnotations,
    "extraction": _AllAnnotations,
    "coref": ClusterFiles,
    "relation": RelationFiles,
    "qa": QuestionFiles,
    "classification": TextFiles,
    "glue": GlueFiles,
}


def convert_files(source: str, output: storage.Path, name: str, config: Config) -> None:
    """Read the files that `source` names, and write them to `output` in the format `name`."""
    if (target := writable_formats().get(name)) is None:
        raise UserError(f"--format must be one of {', '.join(writable_formats())}, not {name!r}.")
    if target is brat.FORMAT:
        outputs.check_folder(output)
    else:
        writing.check_not_standoff(output)
        outputs.check_file(output, _content_type(target, output))
    documents = _select_documents(read_for_converting(source, config), target, source)
    for loss in write_as(target, output, documents):
        log.warning(f"{name} cannot hold {loss}.")
    log.info(f"Wrote {format_count(len(documents), 'document')} to {output}")


def read_for_converting(source: str, config: Config) -> list[Document]:
    """Return all the documents that `source` names, read as the files of `config.task`."""
    if config.task not in _FILES_BY_TASK:
        raise UserError(
            f"convert cannot read the files of the task {config.task!r}. Set --config.task to one "
            f"of {', '.join(_FILES_BY_TASK)}."
        )
    files = _FILES_BY_TASK[config.task](config, LabelScheme())
    return [doc for file in files.find([source], "--gold") for doc in parse_file(files, file)]


def write_as(target: Format, output: storage.Path, documents: Documents) -> list[str]:
    """Write documents in the format `target`, and return phrases that say what it could not hold.

    The losses are found by reading the output back, so that none can be overlooked.
    """
    assert target.write
    content = target.write(documents)
    if isinstance(content, dict):
        outputs.write_folder(output, {name: text.encode() for name, text in content.items()})
        paths = [output / name for name in content if name.endswith(".ann")]
    else:
        content_type = _content_type(target, output)
        outputs.write_file(output, writing.encode(content, content_type), content_type)
        paths = [output]
    settings: dict[str, Any] = {"task": "entities", "entities.offsets": "characters"}
    if target is conll.FORMAT:
        columns = range(2, 2 + conll.nesting_depth(documents))
        settings |= {"entities.word_column": 1, "entities.tag_columns": tuple(columns)}
    written = DataFile(str(output), [InputFile(path, target.name) for path in paths])
    copies = EntityFiles(keys.to_config(settings)).parse_everything(written, Report())
    return list(_describe_losses(documents, copies))


def _content_type(target: Format, output: storage.Path) -> ContentType:
    """Return whether `output` will hold "json", "jsonl" or "tsv" in the format `target`."""
    return writing.json_type(output, target.is_array) if target.containers else "tsv"


def _select_documents(documents: list[Document], target: Format, source: str) -> list[Document]:
    """Return the documents to convert to the format `target`, and warn of unlabelled ones.

    Unlabelled documents are left out if the format cannot mark them as such.
    """
    if not documents:
        raise UserError(f"{source} is empty. Name a file with examples.")
    if target.holds_unlabelled:
        unlabelled, fate = [d for d in documents if d.annotation is None], "is written without any"
    else:
        unlabelled, fate = [d for d in documents if d.spans is None], "is left out"
        documents = [document for document in documents if document.spans is not None]
    if not documents:
        raise UserError(
            f"{source} has no labelled text, and {target.name} cannot hold unlabelled texts. "
            "Name a file with entities, or choose --format=spanbert."
        )
    if unlabelled:
        log.warning(
            f"{unlabelled[0].location}: an unlabelled text has no labels to convert, and {fate} "
            f"({len(unlabelled):,} in all)."
        )
    return documents


def _describe_losses(originals: Documents, copies: Documents) -> Iterator[str]:
    """Yield a phrase for each kind of content that was lost when a file was converted.

    `copies` are the `originals` after writing and reading back. A phrase begins like "3 of 10
    entities".
    """
    before, after = _inventory(originals), _inventory(copies)
    if all(document.id == str(number) for number, document in enumerate(originals)):
        del before["ids"]  # The input had none.
    for kind, items in before.items():
        if lost := items - after[kind]:
            example = next(iter(lost))[:80]
            yield f"{lost.total():,} of {items.total():,} {kind} as they are, such as {example!r}"


def _inventory(documents: Documents) -> dict[str, collections.Counter[str]]:
    """Count the documents' contents: for each kind, such as "entities", how often each occurs."""
    inventory: dict[str, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    inventory["ids"].update(document.id for document in documents)
    for document in documents:
        for kind, description in _describe_contents(document):
            inventory[kind][description] += 1
    return inventory


def _describe_contents(document: Document) -> Iterator[tuple[str, str]]:
    """Yield a (kind, description) pair for a document's text and each annotation and field.

    An example is ("entities", "Ann (PER)"). Annotations are described without white space or
    offsets, so that they can be compared between formats.
    """

    def covered(start: int, end: int) -> str:
        """Return the document's text between two offsets, without any white space."""
        return "".join(document.text[start:end].split())

    def entity(span: Span) -> str:
        """Return an entity's text and type, as in "Ann (PER)"."""
        return f"{covered(span.start, span.end)} ({span.label}{', with gaps' if span.gaps else ''})"

    yield "texts", document.text
    for span in document.spans or ():
        yield "entities", entity(span)
    for subject, target, label in document.relations:
        yield "relations", f"{entity(subject)} {label} {entity(target)}"
    for cluster in document.clusters or ():
        yield "clusters", ", ".join(covered(*mention) for mention in sorted(cluster))
    for name, value in document.metadata.items():
        yield "metadata fields", f"{name}: {json.dumps(value, default=str, ensure_ascii=False)}"
    if document.coverage:
        yield "declarations of partial labels", str(document.coverage._asdict())
    speakers = list(document.words.speakers or ()) if document.words else []
    others = {
        "second texts": document.pair,
        "questions": document.question or None,
        "marked pairs": document.arguments or None,
        "labels": document.label,
        "answers": document.answers,
        "scores": sorted(document.scores.values()) or None,
        "lists of speakers": speakers if any(speakers) else None,
    }
    yield from ((kind, str(value)) for kind, value in others.items() if value is not None)
