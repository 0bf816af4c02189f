"""Reads a labelled file as a pre-training corpus, using its texts and ignoring its labels."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from spanbert_jax.config.schema import Config
from spanbert_jax.data import records
from spanbert_jax.data.documents import Passage
from spanbert_jax.data.listing import split_half
from spanbert_jax.data.sources import Source, TextFile, find_sources, passages_of
from spanbert_jax.formats import base
from spanbert_jax.formats.detection import labelled_format
from spanbert_jax.formats.entities import brat
from spanbert_jax.formats.files import DataFile
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile
from spanbert_jax.tasks.coref.words import readable_text
from spanbert_jax.tasks.creation import create_task, files_of

# The tasks whose readers are tried on a file. Those that demand most of a record come first.
_TASKS_TO_TRY = ("qa", "coref", "relation", "entities", "classification")
_ENTITY_FIELDS = {"entities", "spans"}


@dataclasses.dataclass(frozen=True)
class LabelledFile:
    """A corpus source that holds the texts of a file which was labelled for a task."""

    file: TextFile
    task: str
    texts: Sequence[str]

    @property
    def size(self) -> int:
        """The size of the file in bytes."""
        return self.file.size

    @property
    def identity(self) -> tuple[Any, ...]:
        """Values that change whenever the file, or the way in which it is read, changes."""
        return *self.file.identity, self.task

    def describe_documents(self) -> str:
        """Say, for the log, how this source is divided into documents."""
        return f"each text of a file for finetune/{self.task} is a document, without its labels"

    def passages(self, phrase_field: str | None = None) -> Iterator[Passage]:
        """Yield the file's texts as passages of a pre-training corpus, without their labels.

        `phrase_field` would name a field that marks phrases to mask. These texts have none, so it
        is ignored.
        """
        return (passage for text in self.texts for passage in passages_of(text))


def without_labels(sources: Sequence[Source], config: Config) -> list[Source]:
    """Replace each labelled file among the sources of a corpus by a source of its texts alone.

    In a brat folder, a document's text is read along with its .ann file, so its .txt file is left
    out. So are brat's .conf files, which hold settings.
    """
    paths = [source.file.path for source in sources if isinstance(source, TextFile)]
    brat_files = {brat.partner(path, ".txt") for path in paths if path.suffix == ".ann"}
    if brat_files:
        brat_files |= {path for path in paths if path.suffix == ".conf"}
    return [
        _strip_labels(source, config) if isinstance(source, TextFile) else source
        for source in sources
        if not (isinstance(source, TextFile) and source.file.path in brat_files)
    ]


def task_of_source(source: Source) -> str | None:
    """Return the name of the task that a corpus source has labels for, or None if it has none.

    Records with a plain text field are read like any other corpus, but may have labels too.
    """
    if isinstance(source, LabelledFile):
        return source.task
    fields = source.fields() if isinstance(source, TextFile) else set()
    if "label" in fields:
        return "classification"
    return "entities" if fields & _ENTITY_FIELDS else None


def has_questions(name: str, config: Config) -> bool:
    """Return whether the path, folder or glob `name` holds questions, and not plain text."""
    if (config.data.format or "").lower() in ("squad", "mrqa") or split_half(name)[1]:
        return True
    first = next(iter(find_sources([name], config.data, "--data")), None)
    return isinstance(first, TextFile) and (
        _task_of_format(first.input, config) == "qa" or {"question", "context"} <= first.fields()
    )


def _task_of_format(file: InputFile, config: Config) -> str | None:
    """Return the task, such as "qa", that a file's format is for, or None if that is unclear."""
    found = labelled_format(base.Source(file, config))
    return found.kind.value if found and found.kind else None


def _strip_labels(source: TextFile, config: Config) -> Source:
    """Turn a labelled file into a corpus source of its texts alone. Return any other unchanged."""
    if config.data.format == "text":
        return source
    if task := _task_of_format(source.input, config):
        return _read_texts(source, task, config, needs_labels=False)
    fields = source.fields()
    if fields and config.data.text_field.lower() not in fields:
        for task in _TASKS_TO_TRY:
            with contextlib.suppress(UserError):
                return _read_texts(source, task, config, needs_labels=True)
    return source


def _read_texts(source: TextFile, task: str, config: Config, needs_labels: bool) -> LabelledFile:
    """Read a file in a fine-tuning task's format, and return its distinct texts as a corpus source.

    With `needs_labels`, a file that lacks the task's labels raises a `UserError`.
    """
    file = records.input_file(source.file.path, config.data)
    reader = files_of(create_task(dataclasses.replace(config, task=task)))
    documents = reader.parse(DataFile(str(file), [file], None, needs_labels))
    if task == "coref":
        texts = [readable_text(document)[0] for document in documents]
    else:
        texts = [text for document in documents for text in document.texts]
    return LabelledFile(source, task, list(dict.fromkeys(texts)))  # Questions share passages.
