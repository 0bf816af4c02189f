"""Turns the files, folders and globs that a user names into a list of files."""

import glob
import os
import re
import stat
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import fsspec

from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError

VALID_WORDS = ("dev", "val", "development", "valid", "validation")

_FILE_MANAGER_FILES = ("thumbs.db", "desktop.ini", "__macosx")


class ListedFile(NamedTuple):
    path: storage.Path
    size: int
    version: str  # Changes whenever the file is written.


def split_names(names: Iterable[str]) -> list[str]:
    """Commas separate sources, except in the name of a file that exists."""
    return [
        part.strip()
        for name in names
        for part in ([name] if os.path.exists(name) else name.split(","))
        if part.strip()
    ]


def list_files(name: str, key: str) -> list[ListedFile]:
    """Sorted by path. Folders are searched to any depth, leaving out hidden files."""
    path = storage.source_path(name)
    with storage.failures("list", path):
        files = list(_list_remote(str(path)) if storage.is_remote(path) else _list_local(str(path)))
        if not files and not path.is_dir():
            found = "matches no file" if glob.has_magic(name) else "does not exist"
            where = "bucket and the path" if storage.is_remote(path) else "path"
            raise UserError(f"{key}: {name if '://' in name else path} {found}. Check the {where}.")
    if not files:
        raise UserError(f"{key}: the folder {path} is empty. Put the files in it.")
    files = _saved_data(files, key) if len(files) > 1 else files
    return sorted(set(files), key=lambda file: str(file.path))


def split_words(key: str) -> tuple[str, ...]:
    """The names of the split that a key or flag stands for."""
    return ("train", "training") if key == "data.train" else VALID_WORDS


def _saved_data(files: list[ListedFile], key: str) -> list[ListedFile]:
    """Of a folder from the hub, Spark or `save_to_disk`: the wanted split's data, and no more."""
    unwanted: set[storage.Path] = set()
    paths = {file.path for file in files}
    if any(path.suffix in (".parquet", ".arrow") for path in paths):
        unwanted = {path for path in paths if path.name in ("README.md", "LICENSE", "_SUCCESS")}
    for path in paths:
        if path.name == "state.json" and path.with_name("dataset_info.json") in paths:
            shards = {x.get("filename") for x in storage.read_json(path).get("_data_files", [])}
            unwanted |= {x for x in paths if x.parent == path.parent and x.name not in shards}
        elif path.name == "dataset_dict.json":
            splits = storage.read_json(path).get("splits", [])
            chosen = [
                x for x in splits if set(re.findall("[a-z]+", x.lower())) & {*split_words(key)}
            ]
            if not chosen:
                raise UserError(
                    f"{key}: {path.parent} has the splits {', '.join(splits)}. Name one's folder."
                )
            log.info(f"{key}: of the splits in {path.parent}, using {', '.join(chosen)}.")
            others = {path.parent / name for name in splits if name not in chosen}
            unwanted |= {path, *(x for x in paths if x.parent in others)}
    if not (kept := [file for file in files if file.path not in unwanted]):
        raise UserError(f"{key}: the data set's .arrow files are missing. Save it again.")
    return kept


def _list_local(pattern: str) -> Iterator[ListedFile]:
    for match in [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True):
        for name in _walk(match):
            status = os.stat(name)
            if not stat.S_ISREG(status.st_mode):
                raise UserError(f"{name} is a pipe or a device. Save its text to a file first.")
            yield ListedFile(storage.Path(name), status.st_size, str(status.st_mtime_ns))


def _walk(name: str) -> Iterator[str]:
    if not os.path.isdir(name):
        yield name
        return
    for child in os.listdir(name):
        if not _is_hidden(child):
            yield from _walk(os.path.join(name, child))


def _list_remote(pattern: str) -> Iterator[ListedFile]:
    bucket, bare = fsspec.core.url_to_fs(pattern)
    for match in bucket.glob(bare) if glob.has_magic(bare) else [bare]:
        try:
            info = bucket.info(match)
        except FileNotFoundError:
            continue
        found = {match: info} if info["type"] == "file" else bucket.find(match, detail=True)
        for name, info in found.items():
            inner_parts = name.removeprefix(match).split("/")
            if not name.endswith("/") and not any(map(_is_hidden, inner_parts)):
                version = str(info.get("crc32c") or info["generation"])
                yield ListedFile(storage.Path(f"gs://{name}"), info["size"], version)


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _FILE_MANAGER_FILES


def split_half(name: str) -> tuple[str, str | None]:
    """`dev.jsonl@test` names one half of a file."""
    path, _, half = name.rpartition("@")
    return (path, half) if name.endswith(("@dev", "@test")) else (name, None)
