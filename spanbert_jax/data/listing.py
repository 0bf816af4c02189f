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

# The names that data sets give to their validation split.
VALID_WORDS = ("dev", "val", "development", "valid", "validation")

_FILE_MANAGER_FILES = ("thumbs.db", "desktop.ini", "__macosx")


class ListedFile(NamedTuple):
    """A file that a listing found, with its size in bytes and its version."""

    path: storage.Path
    size: int
    version: str  # Changes whenever the file is written.


def split_names(names: Iterable[str]) -> list[str]:
    """Split comma-separated lists of data paths into single paths.

    A name that is itself an existing path is kept whole, even if it has a comma.
    """
    return [
        part.strip()
        for name in names
        for part in ([name] if os.path.exists(name) else name.split(","))
        if part.strip()
    ]


def list_files(name: str, key: str) -> list[ListedFile]:
    """Return the files of a path or glob, sorted, and raise a `UserError` if there are none.

    Args:
        name: A file, a glob, or a folder, which is searched to any depth without hidden files.
        key: The config key or flag that gave the name. It appears in messages, and selects the
            split of a data set that Hugging Face's `save_to_disk` wrote.
    """
    path = storage.source_path(name)
    with storage.explain_failures("list", path):
        files = list(_list_remote(str(path)) if storage.is_remote(path) else _list_local(str(path)))
        if not files and not path.is_dir():
            problem = "matches no file" if glob.has_magic(name) else "does not exist"
            where = "bucket and the path" if storage.is_remote(path) else "path"
            raise UserError(
                f"{key}: {name if '://' in name else path} {problem}. Check the {where}."
            )
    if not files:
        raise UserError(f"{key}: the folder {path} is empty. Put the data files in it.")
    if len(files) > 1:
        files = _without_metadata_files(files, key)
    return sorted(set(files), key=lambda file: str(file.path))


def split_words(key: str) -> tuple[str, ...]:
    """Return the words by which file names identify the data split that a config key asks for.

    They are "train" and "training" for `data.train`, and "dev", "valid" and so on for any other
    key.
    """
    return ("train", "training") if key == "data.train" else VALID_WORDS


def _without_metadata_files(files: list[ListedFile], key: str) -> list[ListedFile]:
    """Drop files such as README.md and state.json from the listing of a Parquet or Arrow folder.

    If Hugging Face's `save_to_disk` wrote several splits, keep only the training split if `key` is
    `data.train`, and otherwise only the validation split.
    """
    unwanted: set[storage.Path] = set()
    paths = {file.path for file in files}
    if any(path.suffix in (".parquet", ".arrow") for path in paths):
        unwanted = {path for path in paths if path.name in ("README.md", "LICENSE", "_SUCCESS")}
    for path in paths:
        if path.name == "state.json" and path.with_name("dataset_info.json") in paths:
            entries = storage.read_json(path).get("_data_files", [])
            shards = {entry.get("filename") for entry in entries}
            siblings = (other for other in paths if other.parent == path.parent)
            unwanted |= {sibling for sibling in siblings if sibling.name not in shards}
        elif path.name == "dataset_dict.json":
            splits = storage.read_json(path).get("splits", [])
            words = set(split_words(key))
            chosen = [name for name in splits if words & set(re.findall("[a-z]+", name.lower()))]
            if not chosen:
                raise UserError(
                    f"{key}: {path.parent} has the splits {', '.join(splits)}, and none is named "
                    f"{split_words(key)[0]}. Name the folder of the split that you want."
                )
            log.info(f"{key}: of the splits in {path.parent}, using {', '.join(chosen)}.")
            other_splits = {path.parent / name for name in splits if name not in chosen}
            unwanted |= {path, *(other for other in paths if other.parent in other_splits)}
    if not (kept := [file for file in files if file.path not in unwanted]):
        raise UserError(
            f"{key}: the data set's .arrow files are missing. Save it again with `save_to_disk`."
        )
    return kept


def _list_local(pattern: str) -> Iterator[ListedFile]:
    """Yield the local files that a path or glob matches, including those in matching folders."""
    for match in [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True):
        for name in _walk(match):
            status = os.stat(name)
            if not stat.S_ISREG(status.st_mode):
                raise UserError(f"{name} is a pipe or a device. Save its text to a file first.")
            yield ListedFile(storage.Path(name), status.st_size, str(status.st_mtime_ns))


def _walk(name: str) -> Iterator[str]:
    """Yield a file's path, or the paths of all files under a folder that are not hidden."""
    if not os.path.isdir(name):
        yield name
        return
    for child in os.listdir(name):
        if not _is_hidden(child):
            yield from _walk(os.path.join(name, child))


def _list_remote(pattern: str) -> Iterator[ListedFile]:
    """Yield the objects that a `gs://` path or glob matches, including those in folders."""
    bucket, bucket_path = fsspec.core.url_to_fs(pattern)
    for match in bucket.glob(bucket_path) if glob.has_magic(bucket_path) else [bucket_path]:
        try:
            info = bucket.info(match)
        except FileNotFoundError:
            continue
        entries = {match: info} if info["type"] == "file" else bucket.find(match, detail=True)
        for name, info in entries.items():
            inner_parts = name.removeprefix(match).split("/")
            if not name.endswith("/") and not any(map(_is_hidden, inner_parts)):
                version = str(info.get("crc32c") or info["generation"])
                yield ListedFile(storage.Path(f"gs://{name}"), info["size"], version)


def _is_hidden(name: str) -> bool:
    """Return whether a name is that of a hidden file, or of one that a file manager leaves."""
    return name.startswith(".") or name.lower() in _FILE_MANAGER_FILES


def split_half(name: str) -> tuple[str, str | None]:
    """Split a name such as `dev.jsonl@test` into the path and the half of it to read.

    The half is "dev" or "test", or None for a name without either ending.
    """
    path, _, half = name.rpartition("@")
    return (path, half) if name.endswith(("@dev", "@test")) else (name, None)
