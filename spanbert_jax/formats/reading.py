"""Reads a task's files into documents, and checks that they are labelled and have unique ids."""

import contextlib
from collections.abc import Iterable, Mapping

from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.base import Source
from spanbert_jax.formats.datasets import check_unique_ids, split_off
from spanbert_jax.formats.detection import hint_at_other_task
from spanbert_jax.formats.files import DataFile, Files
from spanbert_jax.runtime.console import format_count, log
from spanbert_jax.runtime.errors import UserError


def read_files(
    files: Files, names: Iterable[str], key: str, labelled: bool = True, keep_all: bool = False
) -> dict[str, list[Document]]:
    """Read data files, and return the documents of each by the file's name.

    Args:
      files: The reader for the task's kind of annotation.
      names: The files, folders or globs to read.
      key: The config key or flag that named them, for messages and for choosing a folder's split.
      labelled: Whether labels are required. Unlabelled documents are then left out or refused.
      keep_all: Whether to return the unlabelled documents of a labelled file too.
    """
    documents_by_name = {}
    for file in files.find(names, key):
        # This comes first, because `files` remembers the layout from its latest reading.
        labelled_ids = _labelled_ids(files, file) if file.half and not labelled else None
        documents = parse_file(files, file._replace(needs_labels=labelled))
        if labelled and _has_unlabelled(files, file, documents) and not keep_all:
            documents = [document for document in documents if document.annotation is not None]
        check_unique_ids(documents)
        if file.half:
            documents = _select_half(documents, file.half, labelled_ids)
        if not documents:
            raise UserError(f"{file.name} is empty. Name a file with examples.")
        documents_by_name[file.name + (f"@{file.half}" if file.half else "")] = documents
    return documents_by_name


def read_one(files: Files, name: str, key: str, labelled: bool) -> list[Document]:
    """Return all the documents, labelled or not, of the single file or corpus at `name`.

    It is an error if `name` matches several, because a file of predictions belongs to one. `key` is
    the flag that gave `name`. With `labelled`, a file without any labels is refused.
    """
    documents_by_name = read_files(files, [name], key, labelled, keep_all=True)
    if len(documents_by_name) > 1:
        raise UserError(
            f"{key} names {len(documents_by_name)} files, but predictions are for one file. Run "
            "the command once for each file."
        )
    return next(iter(documents_by_name.values()))


def all_documents(documents_by_file: Mapping[str, list[Document]]) -> list[Document]:
    """Return the documents of all the files as one list."""
    return [document for documents in documents_by_file.values() for document in documents]


def parse_file(files: Files, file: DataFile) -> list[Document]:
    """Return all the documents of a data file, as the task's reader `files` parses them.

    If reading fails and the file seems to be meant for another task, the error names that task.
    """
    try:
        return list(files.parse(file))
    except UserError as error:
        error.args = (f"{error}{_hint(files, file)}",)
        raise


def _labelled_ids(files: Files, file: DataFile) -> set[str] | None:
    """Return the ids that training finds labelled in a file, or None if it would refuse the file.

    A reader that needs no labels may not notice that a cell such as "-" means "unlabelled".
    """
    with contextlib.suppress(UserError):
        documents = files.parse(file._replace(needs_labels=True))
        return {document.id for document in documents if document.annotation is not None}
    return None


def _select_half(documents: Documents, half: str, labelled_ids: set[str] | None) -> list[Document]:
    """Return the "dev" or the "test" half of a file's documents, in their original order.

    Labelled and unlabelled documents are halved separately, so that a labelled one is in the same
    half whether or not a command leaves out the others. If `labelled_ids` is None, the labelled
    documents are those that have an annotation.
    """
    if labelled_ids is None:
        labelled_ids = {document.id for document in documents if document.annotation is not None}
    dev_ids: set[str] = set()
    for is_labelled in (True, False):
        part = [document for document in documents if (document.id in labelled_ids) == is_labelled]
        dev, _ = split_off(part, 0.5, lambda document: document.id)
        dev_ids.update(document.id for document in dev)
    return [document for document in documents if (document.id in dev_ids) == (half == "dev")]


def _has_unlabelled(files: Files, file: DataFile, documents: Documents) -> bool:
    """Return whether any document is unlabelled, and warn that those are left out.

    Raise an error instead if all are unlabelled, or if the task cannot leave any out.
    """
    unlabelled = [document for document in documents if document.annotation is None]
    if not unlabelled:
        return False
    if not files.skips_unlabelled or len(unlabelled) == len(documents):
        raise UserError(
            f"{unlabelled[0].location}: no label or answer was found. Add one, or use "
            f"`spanbert predict` for a file without labels.{_hint(files, file)}"
        )
    log.warning(
        f"Left out {len(unlabelled):,} of {format_count(len(documents), 'row')}, which are "
        f"unlabelled or whose annotators did not agree. The first is {unlabelled[0].location}."
    )
    return True


def _hint(files: Files, file: DataFile) -> str:
    """Return a sentence that names another task that the file seems meant for, or else ""."""
    if file.is_tfds or not files.kind:
        return ""
    return hint_at_other_task(Source(file.path, files.config), files.kind)
