"""Finds a fine-tuning task's files, and tells which of its formats each has."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from spanbert_jax.data import tfds
from spanbert_jax.data.listing import list_files, split_half, split_names
from spanbert_jax.runtime import storage, text_files
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError

_TRAIN_WORDS = ("train", "training")
_VALID_WORDS = ("dev", "val", "development", "valid", "validation")
_SPLITS = {*_TRAIN_WORDS, *_VALID_WORDS, "test"}


class Format(NamedTuple):
    title: str
    sign: str  # A regular expression for a file's beginning.
    is_distinctive: bool = True  # Whether the sign also tells it from other tasks' files.

    def matches(self, beginning: str) -> bool:
        return bool(re.match(self.sign, beginning, re.DOTALL))


class DataFile(NamedTuple):
    name: str
    paths: list[storage.Path]  # One file, the shards of a TFDS split, or a corpus.
    half: str | None = None

    @property
    def is_tfds(self) -> bool:
        return self.name.startswith(tfds.PREFIX)

    @property
    def path(self) -> storage.Path:
        return self.paths[0]

    def tfds_records(self) -> Iterator[tuple[str, dict[str, list[Any]]]]:
        for path in self.paths:
            for number, record in tfds.read_examples(path):
                decoded = {
                    name: [x.decode() if isinstance(x, bytes) else x for x in values]
                    for name, values in record.items()
                }
                yield f"{path}, record {number}", decoded


def find_files(names: Iterable[str], key: str, tfds_dir: str | None) -> list[DataFile]:
    is_train = key == "data.train"
    files = []
    for name in split_names(names):
        if name.startswith(tfds.PREFIX):
            shards = tfds.shard_paths(name, "train" if is_train else "validation", tfds_dir)
            files.append(DataFile(name, [storage.as_path(shard) for shard in shards]))
            continue
        name, half = split_half(name)
        paths = [file.path for file in list_files(name, key)]
        if storage.as_path(name).is_dir():
            paths = _of_one_split(paths, storage.as_path(name), key)
        files += [DataFile(str(path), [path], half) for path in paths]
    if not files:
        raise UserError(f"{key} names no file. Set it to your examples.")
    return files


def _of_one_split(paths: list[storage.Path], folder: storage.Path, key: str) -> list[storage.Path]:
    """A benchmark's folder holds all its splits, which must never be mixed."""
    wanted = _TRAIN_WORDS if key == "data.train" else _VALID_WORDS
    words = [set(re.findall("[a-z]+", str(x).removeprefix(str(folder)).lower())) for x in paths]
    if folder.name.lower() in _SPLITS or not any(own & _SPLITS for own in words):
        return paths
    chosen = [path for path, own in zip(paths, words, strict=True) if own & set(wanted)]
    # Downloads also hold the sources of their splits, such as CoLA's original/raw/*_train.tsv.
    exact = re.compile(rf"({'|'.join(wanted)})(_(mis)?matched)?(\.\w+)*", re.IGNORECASE)
    if named := [x for x in chosen if x.parent == folder and exact.fullmatch(x.name)]:
        others = ", ".join(str(x.relative_to(folder)) for x in chosen if x not in named)
        used = ", ".join(path.name for path in named) + f", and not {others}" * bool(others)
        log.info(f"{key}: of the files in {folder}, using {used}.")
        return named
    remedy = f"Name the files, or all of them as '{folder}/*'."
    if not chosen:
        raise UserError(f"{key}: {folder} has other splits, but no {wanted[0]} file. {remedy}")
    alike = [own for x, own in zip(paths, words, strict=True) if x.suffix == chosen[0].suffix]
    if 2 * sum(bool(own & _SPLITS) for own in alike) <= len(alike):
        raise UserError(
            f"{key}: {chosen[0].name} is named like a split, but its neighbours are not. {remedy}"
        )
    log.info(f"{key}: of the files in {folder}, using {', '.join(path.name for path in chosen)}.")
    return chosen


def format_of(path: storage.Path, formats: Mapping[str, Format]) -> str:
    """The name of the first of a task's formats that the file has."""
    if not (beginning := text_files.read_beginning(path)).strip():
        raise UserError(f"{path} is empty. Name a file with examples.")
    for name, each in formats.items():
        if each.matches(beginning):
            return name
    titles = "; or ".join(each.title for each in formats.values())
    raise UserError(
        f"{path} begins {beginning.strip()[:30]!r}, but this task reads {titles}. Check the file."
    )


def has_distinctive_format(path: storage.Path, formats: Mapping[str, Format]) -> Format | None:
    beginning = text_files.read_beginning(path)
    return next((x for x in formats.values() if x.is_distinctive and x.matches(beginning)), None)
