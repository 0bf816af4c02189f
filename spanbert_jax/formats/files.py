"""Finds a fine-tuning task's files, and tells which of its formats each has."""

import abc
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, NamedTuple, TypeVar

from spanbert_jax.config.schema import Config, DataConfig
from spanbert_jax.data import records, tfds
from spanbert_jax.data.listing import list_files, split_half, split_names
from spanbert_jax.data.splits import of_one_split
from spanbert_jax.document import Document, Documents
from spanbert_jax.runtime import storage, text_files
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile

Item = TypeVar("Item")

MOST_EXAMPLES = 5_000_000  # In one file.


class Format(NamedTuple):
    title: str
    sign: str = "(?!)"  # A regular expression for a file's beginning.
    is_distinctive: bool = True  # Whether the sign also tells it from other tasks' files.
    is_json: bool = False

    def matches(self, beginning: str) -> bool:
        return bool(re.match(self.sign, beginning, re.DOTALL))


# Any task can read its fields from these.
RECORDS = {
    "jsonl": Format("JSON Lines", r"\s*\{", is_distinctive=False, is_json=True),
    "json": Format("a JSON array", r"\s*\[\s*[{\]]", is_distinctive=False, is_json=True),
    "parquet": Format("Parquet"),
    "arrow": Format("Arrow"),
}


class DataFile(NamedTuple):
    name: str
    paths: list[InputFile]  # One file, the shards of a TFDS split, or a corpus.
    half: str | None = None
    needs_labels: bool = True

    @property
    def is_tfds(self) -> bool:
        return self.name.startswith(tfds.PREFIX)

    @property
    def path(self) -> InputFile:
        return self.paths[0]

    def tfds_records(self) -> Iterator[tuple[str, dict[str, list[Any]]]]:
        for path in self.paths:
            for number, record in tfds.read_examples(path.path):
                decoded = {
                    name: [x.decode() if isinstance(x, bytes) else x for x in values]
                    for name, values in record.items()
                }
                yield f"{path}, record {number}", decoded


def find_files(names: Iterable[str], key: str, config: DataConfig) -> list[DataFile]:
    is_train = key == "data.train"
    files = []
    for name in split_names(names):
        if name.startswith(tfds.PREFIX):
            shards = tfds.shard_paths(name, "train" if is_train else "validation", config.tfds_dir)
            files.append(DataFile(name, [InputFile(storage.as_path(shard)) for shard in shards]))
            continue
        name, half = split_half(name)
        listed = list_files(name, key)
        if config.splits == "one":
            listed = of_one_split(listed, name, key)
        paths = [file.path for file in listed]
        files += [DataFile(str(path), [records.input_file(path, config)], half) for path in paths]
    if not files:
        raise UserError(f"{key} names no file. Set it to your examples.")
    return files


def format_of(file: InputFile, formats: Mapping[str, Format]) -> str:
    """What the user says, or else the first of a task's formats that the file has."""
    if file.format and file.format not in formats:
        raise UserError(f"For this task, data.format must be one of {', '.join(formats)}.")
    if file.format and file.format != "json":  # JSON may still be a benchmark's own.
        return file.format
    if found := records.columnar_format(file):
        return found
    if not (beginning := text_files.read_beginning(file)).strip():
        raise UserError(f"{file} is empty. Name a file with examples.")
    for name, each in formats.items():
        if each.matches(beginning) and (not file.format or each.is_json):
            return name
    if file.format:
        return file.format
    titles = "; ".join(dict.fromkeys(each.title for each in formats.values()))
    raise UserError(
        f"{file} begins {beginning.strip()[:30]!r}, but this task reads {titles}. Check the file, "
        "or say what it is with data.format."
    )


def has_distinctive_format(file: InputFile, formats: Mapping[str, Format]) -> Format | None:
    beginning = "" if records.columnar_format(file) else text_files.read_beginning(file)
    return next((x for x in formats.values() if x.is_distinctive and x.matches(beginning)), None)


def examples_in(file: InputFile, container: str) -> Iterator[records.Record]:
    """A task holds all its examples, so there is a limit to them."""
    return at_most(records.read_records(file, container, held=MOST_EXAMPLES), file)


def at_most(found: Iterator[Item], file: InputFile) -> Iterator[Item]:
    yield from itertools.islice(found, MOST_EXAMPLES)
    if next(found, None):
        raise UserError(f"{file} has more than the limit of {MOST_EXAMPLES:,} examples. Split it.")


class Files(abc.ABC):
    """Reads and writes the formats of one kind of annotation."""

    formats: ClassVar[dict[str, Format]] = {}
    # Whether a document without a label is left out, as opposed to being a mistake.
    skips_unlabelled: ClassVar[bool] = True

    def __init__(self, config: Config, state: Any) -> None:
        """The `state` of a model or a run, such as its labels, settles what a file leaves open."""
        self.config, self.state = config, state

    def find(self, names: Iterable[str], key: str) -> list[DataFile]:
        return find_files(names, key, self.config.data)

    @abc.abstractmethod
    def parse(self, file: DataFile) -> Iterable[Document]: ...

    def title_of(self, file: DataFile) -> str:
        """The format of a file whose documents do not name one."""
        if file.is_tfds or not self.formats:
            return "TFDS" if file.is_tfds else "the task's own format"
        return self.formats[format_of(file.path, self.formats)].title

    def plain_documents(self, source: str) -> Iterator[Document] | None:
        """Streams a source that is plain text, and gives None for any other."""

    def check_output(self, path: storage.Path, documents: Documents) -> None:
        """Refuses an output that could not be written, before the model runs."""

    @abc.abstractmethod
    def write(self, path: storage.Path, predicted: Documents) -> None: ...

    @abc.abstractmethod
    def read_predictions(self, path: storage.Path, gold: Documents) -> list[Document]:
        """Gives each gold document with the file's annotation in place of its own."""


class CorpusFiles(Files):
    """All the files are one corpus, as many of them hold a single document."""

    def find(self, names: Iterable[str], key: str) -> list[DataFile]:
        found = super().find(names, key)
        if odd := next((x for x in found if x.is_tfds or (x.half and found[1:])), None):
            raise UserError(f"{odd.name}: this task is read from whole files. Name some.")
        paths = self.of_corpus([file.path for file in found], key)
        return [DataFile(", ".join(map(str, paths)), paths, found[0].half)]

    @abc.abstractmethod
    def of_corpus(self, paths: list[InputFile], key: str) -> list[InputFile]: ...

    def parse_predictions(self, path: storage.Path) -> list[Document]:
        (file,) = self.find([str(path)], "--predictions")
        # The user's format and encoding are the gold's, while we write predictions as UTF-8.
        return list(self.parse(file._replace(paths=[InputFile(x.path) for x in file.paths])))


def relative_names(paths: Iterable[str]) -> list[str]:
    """Each path without the folders that all of them share."""
    names = list(paths)
    shared = os.path.commonprefix(names).rfind("/") + 1  # noqa: RUF071, as they may be URLs.
    return [name[shared:].lstrip("/").replace("../", "") for name in names]
