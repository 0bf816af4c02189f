"""Finds a fine-tuning task's files, and defines how each kind of annotation is read and written."""

import abc
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple

from spanbert_jax.config.schema import Config, DataConfig
from spanbert_jax.data import records, tfds
from spanbert_jax.data.listing import list_files, split_half, split_names
from spanbert_jax.data.splits import select_split
from spanbert_jax.document import Document, Documents
from spanbert_jax.formats import base, native
from spanbert_jax.formats.base import Format, Kind, Parsed, Source
from spanbert_jax.formats.detection import detect_format
from spanbert_jax.formats.report import Report
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.text_files import InputFile


class DataFile(NamedTuple):
    """A source of examples: one file, the shards of a TFDS split, or the files of a corpus.

    Attributes:
      name: How messages and metrics call it.
      paths: Its files.
      half: "dev" or "test" if only that half of its examples is wanted.
      needs_labels: Whether the command uses its labels.
      key: The config key or the flag that named it.
    """

    name: str
    paths: list[InputFile]
    half: str | None = None
    needs_labels: bool = True
    key: str = ""

    @property
    def is_tfds(self) -> bool:
        """Whether these examples come from a split of TensorFlow Datasets."""
        return self.name.startswith(tfds.PREFIX)

    @property
    def path(self) -> InputFile:
        """The first of the files that hold these examples."""
        return self.paths[0]

    def tfds_records(self) -> Iterator[tuple[str, dict[str, list[Any]]]]:
        """Yield the location and the features of each example of a TFDS split."""
        for path in self.paths:
            for number, record in tfds.read_examples(path.path):
                decoded = {
                    name: [item.decode() if isinstance(item, bytes) else item for item in values]
                    for name, values in record.items()
                }
                yield f"{path}, record {number}", decoded


class Origin(NamedTuple):
    """The file that a document was read from, as far as writing predictions needs it."""

    path: str
    format: Format
    container: str | None
    parsed: Parsed


def find_files(names: Iterable[str], key: str, config: DataConfig) -> list[DataFile]:
    """Expand files, folders, globs and TFDS splits into the data files that they stand for.

    `key` is the config key or flag that gave `names`, such as "data.train". It appears in messages,
    and decides which split is taken from a folder or a TFDS data set.
    """
    files = []
    for name in split_names(names):
        if name.startswith(tfds.PREFIX):
            split = "train" if key == "data.train" else "validation"
            shards = tfds.shard_paths(name, split, config.tfds_dir)
            files.append(DataFile(name, [InputFile(storage.as_path(s)) for s in shards], key=key))
            continue
        name, half = split_half(name)
        listed = list_files(name, key)
        if config.splits == "one":
            listed = select_split(listed, name, key)
        files += [
            DataFile(str(file.path), [records.input_file(file.path, config)], half, key=key)
            for file in listed
        ]
    if not files:
        raise UserError(f"{key} names no file. Set it to the path of your examples.")
    return files


def examples_in(file: InputFile, container: str) -> Iterator[records.Record]:
    """Stream the records of a file whose type is `container`, such as "csv" or "jsonl".

    A file with too many records to hold in memory is refused.
    """
    return base.limit_examples(records.read_records(file, container, held=base.MAX_EXAMPLES), file)


class Files(abc.ABC):
    """Reads and writes the formats of one kind of annotation.

    An instance remembers the layout of the files that it has read. So predictions must be written,
    or matched to their gold documents, by the instance that read those documents.
    """

    kind: ClassVar[Kind | None] = None  # None for a user's own task.
    # Whether an unlabelled document is left out with a warning. Otherwise it is an error.
    skips_unlabelled: ClassVar[bool] = True
    # Whether a text is usually one line, so that a whole file is unlikely to be meant as one.
    has_short_texts: ClassVar[bool] = False

    def __init__(self, config: Config, state: Any = None) -> None:
        """Prepare to read files.

        Args:
          config: The settings that say how files are read.
          state: What a trained model knows, such as its labels. It settles what a file leaves open.
        """
        self.config, self.state = config, state
        self.format_titles: set[str] = set()  # The formats that have been read so far.
        self._origins: dict[str, Origin] = {}  # By the location of each document.

    def find(self, names: Iterable[str], key: str) -> list[DataFile]:
        """Expand the paths and globs `names`, given by the config key or flag `key`, into files."""
        return find_files(names, key, self.config.data)

    @abc.abstractmethod
    def parse(self, file: DataFile) -> Iterable[Document]:
        """Read a data file, and return its examples as documents."""

    def plain_documents(self, source: str) -> Iterator[Document] | None:
        """Stream unlabelled documents from the plain text files that the path `source` names.

        The result is None if the files are in one of the task's structured formats instead.
        """

    def holds_plain_texts(self, source: Source) -> bool:
        """Return whether a file is only texts, or records that can each be read by themselves.

        Such a file can be streamed. Any other needs the reader of its format, which reads it whole.
        """
        return False

    def text_fields(self, names: Sequence[str]) -> tuple[str, ...]:
        """Return the fields that hold the model's input, in records whose fields have `names`."""
        return (self.config.data.text_field,)

    def from_text(self, texts: tuple[str, ...], location: str) -> Document:
        """Return the unlabelled document for the values of a record's `text_fields`."""
        return Document(id=location, location=location, text=texts[0])

    def check_output(self, path: storage.Path, documents: Documents) -> None:
        """Raise an error if predictions for `documents` could not be written to `path`.

        This is called before the model runs, so that no work is wasted.
        """

    @abc.abstractmethod
    def write(self, path: storage.Path, predicted: Documents) -> None:
        """Write predictions for documents that this instance has read."""

    @abc.abstractmethod
    def read_predictions(self, path: storage.Path, gold: Documents) -> list[Document]:
        """Return the predicted counterpart of each gold document, from a file of predictions."""

    def origin_of(self, document: Document) -> Origin:
        """Return the path, format and layout of the file that a document was read from."""
        return self._origins[document.location]

    def open_sources(self, file: DataFile, report: Report) -> Iterator[Source]:
        """Yield a lazy reader for each path of `file`. Their warnings are collected in `report`."""
        for path in file.paths:
            yield Source(path, self.config, file.needs_labels, file.key == "--predictions", report)

    def read_file(self, file: DataFile) -> list[Document]:
        """Return the documents of a single file, and log warnings about its unused fields."""
        (source,) = self.open_sources(file, Report())
        documents = self.read_source(source)
        source.report.log()
        return documents

    def is_native(self, documents: Documents) -> bool:
        """Return whether documents were read from this package's own JSON Lines format."""
        return bool(documents) and self.origin_of(documents[0]).format is native.FORMAT

    def read_source(self, source: Source, found: Format | None = None) -> list[Document]:
        """Return one file's documents, and remember its layout for writing predictions.

        `found` is the file's format. If it is None, the format is detected.
        """
        assert self.kind
        found = found or detect_format(source, self.kind)
        assert found.read
        parsed = found.read(source)
        documents = list(base.limit_examples(iter(parsed.documents), source.file))
        container = source.container if found.containers else None
        origin = Origin(source.name, found, container, parsed._replace(documents=[]))
        self._origins.update((document.location, origin) for document in documents)
        self.format_titles.add(found.title)
        return documents


class CorpusFiles(Files):
    """Takes all the files for one corpus, because many formats have a file for each document."""

    def find(self, names: Iterable[str], key: str) -> list[DataFile]:
        """Expand paths and globs, and return all their files as a single corpus, in a list.

        `key` is the config key or flag that gave `names`.
        """
        found = super().find(names, key)
        for file in found:
            if file.is_tfds or (file.half and len(found) > 1):
                raise UserError(
                    f"{file.name}: this task cannot read TFDS splits, nor halves of several "
                    "files. Give the paths of whole files, without a TFDS prefix, @dev or @test."
                )
        paths = self.select_files([file.path for file in found], key)
        return [DataFile(", ".join(map(str, paths)), paths, found[0].half, key=key)]

    @abc.abstractmethod
    def select_files(self, paths: list[InputFile], key: str) -> list[InputFile]:
        """Return those of `paths` that belong to the corpus. `key` is the flag that named them."""

    def parse_predictions(self, path: storage.Path) -> list[Document]:
        """Return the documents of a file or folder of predictions."""
        (file,) = self.find([str(path)], "--predictions")
        # data.format and data.encoding describe the gold file. Predictions are always UTF-8.
        paths = [InputFile(input_file.path) for input_file in file.paths]
        return list(self.parse(file._replace(paths=paths)))


def relative_names(paths: Iterable[str]) -> list[str]:
    """Return each path without the folders that all of them share."""
    names = list(paths)
    shared = os.path.commonprefix(names).rfind("/") + 1  # noqa: RUF071, as they may be URLs.
    return [name[shared:].lstrip("/").replace("../", "") for name in names]
