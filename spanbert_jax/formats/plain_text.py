"""The input and output of `predict` on plain text, streamed. It has no official format."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from spanbert_jax.config.schema import DataConfig
from spanbert_jax.data import records, tfds
from spanbert_jax.data.json_files import field
from spanbert_jax.data.listing import list_files, split_half, split_names
from spanbert_jax.formats.outputs import write_records
from spanbert_jax.runtime import storage, text_files
from spanbert_jax.runtime.console import counted, log, progress_bar
from spanbert_jax.runtime.text_files import InputFile

Item = TypeVar("Item")

_ITEMS_AT_A_TIME = 8192


def files_of(
    source: str, config: DataConfig = DataConfig(), key: str = "--input"
) -> list[InputFile]:
    names = [split_half(x)[0] for x in split_names([source]) if not x.startswith(tfds.PREFIX)]
    return [records.input_file(x.path, config) for name in names for x in list_files(name, key)]


def read_plain_texts(source: str, config: DataConfig) -> Iterator[tuple[str, str]]:
    """Yields each text with its location. A record's text is its `data.text_field`."""
    for file in files_of(source, config):
        container = records.container_of(file)
        if container and (container not in records.TABLES or file.format):
            for location, record in records.read_records(file, container, config.text_field):
                yield location, field(record, config.text_field, str, location)
        else:
            yield from texts_in(file, config)


def texts_in(file: InputFile, config: DataConfig) -> Iterator[tuple[str, str]]:
    """For every task, a file is one text, unless `--lines` says that each line is one."""
    name = str(file)
    if config.document_break != "line":
        yield name, text_files.read_text(file)
        return
    lines = text_files.read_lines(file)
    yield from ((f"{name}, line {line}", text) for line, text in lines if text.strip())


def short_texts(source: str, config: DataConfig) -> Iterator[tuple[str, str]]:
    """For tasks with one answer for each text. A file's last line end is no part of its text."""
    return ((at, text.removesuffix("\n")) for at, text in read_plain_texts(source, config))


def note_whole_files(source: str, config: DataConfig) -> None:
    for file in files_of(source, config)[:1] if config.document_break != "line" else ():
        if not records.container_of(file) and "\n" in text_files.read_beginning(file).strip():
            log.warning(f"Taking all of {file} as one text. For a text on each line, add --lines.")


def in_parts(
    predict: Callable[[list[Item]], Iterable[Any]], items: Iterable[Item], total: int
) -> Iterator[Any]:
    """Predicts for some thousand items at a time, which bounds the memory."""
    with progress_bar(total=total, desc="Predicting", leave=False, delay=2) as bar:
        for part in in_groups(items):
            yield from predict(part)
            bar.update(len(part))


def in_groups(items: Iterable[Item], size: int = _ITEMS_AT_A_TIME) -> Iterator[list[Item]]:
    items = iter(items)
    while group := list(itertools.islice(items, size)):
        yield group


def write_predictions(output: storage.Path, lines: Iterable[dict[str, Any]], count: int) -> None:
    write_records(output, lines)
    log.info(f"Wrote {counted(count, 'prediction')} to {output}")
