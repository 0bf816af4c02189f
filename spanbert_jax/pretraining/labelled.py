"""A labelled file as a corpus: its text is used, and its labels are not."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from spanbert_jax.config.registry import TASKS
from spanbert_jax.config.schema import Config
from spanbert_jax.data import records
from spanbert_jax.data.documents import Passage
from spanbert_jax.data.json_files import is_json_lines
from spanbert_jax.data.listing import split_half
from spanbert_jax.data.sources import Source, TextFile, find_sources, passages_of
from spanbert_jax.formats.entities import brat, conll
from spanbert_jax.formats.entities.files import FORMATS
from spanbert_jax.formats.entities.spans import running_text
from spanbert_jax.formats.files import DataFile, has_distinctive_format
from spanbert_jax.runtime import text_files
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile
from spanbert_jax.tasks.coref.pieces import spelled
from spanbert_jax.tasks.creation import create_task, files_of

# The more a reader demands of a record, the sooner it is tried.
_TASKS = ("qa", "coref", "relation", "entities", "classification")
_SPANS = {"entities", "spans"}


@dataclasses.dataclass(frozen=True)
class LabelledFile:
    file: TextFile
    task: str
    texts: Sequence[str]

    @property
    def size(self) -> int:
        return self.file.size

    @property
    def identity(self) -> tuple[Any, ...]:
        return *self.file.identity, self.task

    def describe_documents(self) -> str:
        return f"each text of a file for finetune/{self.task} is a document, without its labels"

    def passages(self, phrase_field: str | None = None) -> Iterator[Passage]:
        return (passage for text in self.texts for passage in passages_of(text))


def without_labels(sources: Sequence[Source], config: Config) -> list[Source]:
    """A brat document's text comes with its .ann file, and brat's settings are no text."""
    files = [source.file.path for source in sources if isinstance(source, TextFile)]
    partners = {brat.partner(path, ".txt") for path in files if path.suffix == ".ann"}
    partners |= {path for path in files if partners and path.suffix == ".conf"}
    return [
        _unlabelled(source, config) if isinstance(source, TextFile) else source
        for source in sources
        if not (isinstance(source, TextFile) and source.file.path in partners)
    ]


def task_of_source(source: Source) -> str | None:
    """Records with a plain text field are read as any corpus is, but may have labels too."""
    if isinstance(source, LabelledFile):
        return source.task
    fields = source.fields() if isinstance(source, TextFile) else set()
    return "classification" if "label" in fields else "entities" if fields & _SPANS else None


def has_questions(name: str, config: Config) -> bool:
    if (config.data.format or "").lower() in ("squad", "mrqa") or split_half(name)[1]:
        return True
    first = next(iter(find_sources([name], config.data, "--data")), None)
    return isinstance(first, TextFile) and (
        _task_of_format(first.input) == "qa" or {"question", "context"} <= first.fields()
    )


def _task_of_format(file: InputFile) -> str | None:
    """The task that a file's format belongs to, if its beginning shows that."""
    if text_files.plain_suffix(file) == ".ann":
        return "entities"
    for name in _TASKS:
        # Prose may have a word such as "B-52", so tagged columns need the closer look below.
        formats = {
            key: x for key, x in TASKS[name].file_formats.formats.items() if x != FORMATS["conll"]
        }
        if has_distinctive_format(file, formats):
            return name
    is_text = not (records.columnar_format(file) or is_json_lines(file))
    return "entities" if is_text and conll.has_tags(text_files.read_beginning(file)) else None


def _unlabelled(source: TextFile, config: Config) -> Source:
    if config.data.format == "text":
        return source
    if task := _task_of_format(source.input):
        return _read(source, task, config, needs_labels=False)
    fields = source.fields()
    for task in _TASKS if fields and config.data.text_field.lower() not in fields else ():
        with contextlib.suppress(UserError):
            return _read(source, task, config, needs_labels=True)
    return source


def _read(source: TextFile, task: str, config: Config, needs_labels: bool) -> LabelledFile:
    text_files.check_size(file := records.input_file(source.file.path, config.data))
    documents = files_of(create_task(dataclasses.replace(config, task=task))).parse(
        DataFile(str(file), [file], None, needs_labels)
    )
    texts = (text or running_text(spelled(x))[0] for x in documents for text in x.texts)
    return LabelledFile(source, task, list(dict.fromkeys(texts)))  # Questions share passages.
