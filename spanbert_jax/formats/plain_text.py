"""Streams plain texts into `predict`, and writes the records that it makes of them."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from spanbert_jax.config.schema import DataConfig
from spanbert_jax.data import records, tfds
from spanbert_jax.data.json_files import required_field
from spanbert_jax.data.listing import list_files, split_half, split_names
from spanbert_jax.formats.outputs import write_records
from spanbert_jax.runtime import storage, text_files
from spanbert_jax.runtime.console import format_count, log, progress_bar
from spanbert_jax.runtime.text_files import InputFile

Item = TypeVar("Item")

_ITEMS_AT_A_TIME = 8192


def files_of(
    source: str, config: DataConfig = DataConfig(), key: str = "--input"
) -> list[InputFile]:
    """Return the files that `source`, a comma-separated list of files, folders and globs, names.

    `key` is the flag that gave `source`, for messages.
    """
    names = (name for name in split_names([source]) if not name.startswith(tfds.PREFIX))
    listed = (file for name in names for file in list_files(split_half(name)[0], key))
    return [records.input_file(file.path, config) for file in listed]


def read_plain_records(
    source: str, config: DataConfig, only_text: bool = False
) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Yield the location, the text and the other fields of each plain text or record.

    A record's text is its `data.text_field`. With `only_text`, a Parquet or Arrow file's other
    columns are not read.
    """
    for file in files_of(source, config):
        container, name = records.container_of(file), config.text_field
        if container and (container not in records.TABLES or file.format):
            for location, record in records.read_records(
                file, container, name if only_text else None
            ):
                others = {key: value for key, value in record.items() if key != name}
                yield location, required_field(record, name, str, location), others
        else:
            yield from ((location, text, {}) for location, text in texts_in(file, config))


def read_plain_texts(source: str, config: DataConfig) -> Iterator[tuple[str, str]]:
    """Yield (location for messages, text) for each text or record in the files at `source`."""
    return ((location, text) for location, text, _ in read_plain_records(source, config, True))


def texts_in(file: InputFile, config: DataConfig) -> Iterator[tuple[str, str]]:
    """Yield the location and the text of a whole file or, with `--lines`, of each of its lines."""
    name = str(file)
    if config.document_break != "line":
        yield name, text_files.read_text(file)
        return
    lines = text_files.read_lines(file)
    yield from ((f"{name}, line {line}", text) for line, text in lines if text.strip())


def short_texts(source: str, config: DataConfig) -> Iterator[tuple[str, str]]:
    """Yield (location, text) for each text in the files at `source`, without a final newline."""
    texts = read_plain_texts(source, config)
    return ((location, text.removesuffix("\n")) for location, text in texts)


def note_whole_files(source: str, config: DataConfig) -> None:
    """Warn if the first file at `source` has several lines but will be read as a single text."""
    files = files_of(source, config)
    if not files or config.document_break == "line" or records.container_of(files[0]):
        return
    if "\n" in text_files.read_beginning(files[0]).strip():
        log.warning(f"Taking all of {files[0]} as one text. For a text on each line, add --lines.")


def in_parts(
    predict: Callable[[list[Item]], Iterable[Any]], items: Iterable[Item], total: int
) -> Iterator[Any]:
    """Yield the results of `predict`, which is called on a few thousand items at a time.

    This bounds memory. `total` is the number of items, for the progress bar.
    """
    with progress_bar(total=total, desc="Predicting", leave=False, delay=2) as bar:
        for part in in_groups(items, _ITEMS_AT_A_TIME):
            yield from predict(part)
            bar.update(len(part))


def in_groups(items: Iterable[Item], size: int = _ITEMS_AT_A_TIME) -> Iterator[list[Item]]:
    """Yield consecutive lists of `size` items. The last may be shorter."""
    items = iter(items)
    while group := list(itertools.islice(items, size)):
        yield group


def write_predictions(output: storage.Path, lines: Iterable[dict[str, Any]], count: int) -> None:
    """Write records as JSON Lines or as a table, and log that there were `count` predictions."""
    write_records(output, lines)
    log.info(f"Wrote {format_count(count, 'prediction')} to {output}")
