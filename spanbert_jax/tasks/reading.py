"""Reads a task's files into documents, and explains a file that does not fit."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping

from spanbert_jax.config.registry import TASKS, task_names
from spanbert_jax.data import records
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats.datasets import check_unique_ids, split_off
from spanbert_jax.formats.files import Files, has_distinctive_format
from spanbert_jax.runtime import text_files
from spanbert_jax.runtime.console import counted, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile


def read_files(
    files: Files, names: Iterable[str], key: str, labelled: bool = True, keep_all: bool = False
) -> dict[str, list[Document]]:
    """Gives the documents of each file. With `keep_all`, the unlabelled ones are among them."""
    found = {}
    for file in files.find(names, key):
        with _naming_the_likely_task(files, file.path):
            for path in [] if file.is_tfds else file.paths:
                if files.formats and not records.columnar_format(path):
                    text_files.check_size(path)
            documents = list(files.parse(file._replace(needs_labels=labelled)))
            if labelled and _has_unlabelled(files, documents) and not keep_all:
                documents = [x for x in documents if x.annotation is not None]
        check_unique_ids(documents)
        if file.half:
            dev, test = split_off(documents, 0.5, lambda document: document.id)
            documents = dev if file.half == "dev" else test
        if not documents:
            raise UserError(f"{file.name} is empty. Name a file with examples.")
        found[file.name + (f"@{file.half}" if file.half else "")] = documents
    return found


def read_one(files: Files, name: str, key: str, labelled: bool) -> list[Document]:
    found = read_files(files, [name], key, labelled, keep_all=True)
    if len(found) > 1:
        raise UserError(f"{key} names {len(found)} files, but predictions are for one. Name it.")
    return next(iter(found.values()))


def all_documents(documents_by_file: Mapping[str, list[Document]]) -> list[Document]:
    """Return the documents of all the files as one list."""
    return [document for documents in documents_by_file.values() for document in documents]


def _has_unlabelled(files: Files, documents: Documents) -> bool:
    bare = [document for document in documents if document.annotation is None]
    if bare and (not files.skips_unlabelled or len(bare) == len(documents)):
        raise UserError(
            f"{bare[0].location}: no label or answer. Add it; a file that has none is for "
            "`spanbert predict`."
        )
    if bare:
        log.warning(
            f"Left out {len(bare):,} of {counted(len(documents), 'row')}, which are unlabelled or "
            f"without consensus. The first is {bare[0].location}."
        )
    return bool(bare)


@contextlib.contextmanager
def _naming_the_likely_task(files: Files, path: InputFile) -> Iterator[None]:
    """Other tasks' formats are consulted only after reading has failed, to improve the message."""
    try:
        yield
    except UserError as error:
        with contextlib.suppress(UserError):
            for name in [] if has_distinctive_format(path, files.formats) else task_names():
                formats = TASKS[name].file_formats
                if formats and (found := has_distinctive_format(path, formats.formats)):
                    error.args = (f"{error} It looks like {found.title}, of the task {name}.",)
                    break
        raise
