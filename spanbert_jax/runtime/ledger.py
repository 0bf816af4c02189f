"""Remembers which files our commands wrote, so that they can be told from the user's files.

Official formats have no room for a mark, and the user's folders should stay tidy. So the cache
keeps one small entry for each output, with the digest of its content. A file that has been edited
or moved, or whose entry is lost, counts as the user's.
"""

import contextlib
import hashlib
import json
import os
from typing import NamedTuple

from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import warn_once


class Author(NamedTuple):
    """The command that wrote a file, and what it made the file from, where that matters."""

    command: str
    source: str = ""


def author_of(path: storage.Path) -> Author | None:
    """Return the `spanbert` command, and its input, that the cache says wrote an existing file.

    The result is None if no command of ours wrote the file, or if it has been edited since.
    """
    versions = {} if os.path.islink(path) else _read_versions(path)
    author = versions.get(storage.file_digest(path)) if versions else None
    return Author(*author) if author else None


def record(path: storage.Path, digest: str, author: Author) -> None:
    """Note in the cache that a command is about to write a file with this SHA-256 digest.

    `author` names the command and its input. The note lets that command replace the file later.

    The version that is there now stays on record, since the command may be killed before it
    replaces the file.
    """
    versions = _read_versions(path)
    if versions:
        current = storage.file_digest(path) if path.exists() else None
        versions = {current: versions[current]} if current in versions else {}
    entry = {"path": storage.real_path(path), "versions": versions | {digest: author}}
    try:
        os.makedirs(_folder(), mode=0o700, exist_ok=True)
        # This write need not be atomic, because a torn entry only makes the guard more careful.
        _entry_path(path).write_text(json.dumps(entry))
    except OSError as error:  # A server may have no writable cache, and must still predict.
        warn_once(
            f"Cannot keep a record of outputs in {_folder()} ({error.strerror}), so replacing them "
            "later will need --overwrite. Set XDG_CACHE_HOME to a writable folder to avoid that."
        )


def forget_deleted_files() -> None:
    """Delete the cache's notes of which command wrote a file, for local files that are gone."""
    for entry_path in _folder().glob("*.json"):
        with contextlib.suppress(OSError, ValueError, KeyError):
            path = json.loads(entry_path.read_text())["path"]
            if not storage.is_remote(path) and not os.path.exists(path):
                entry_path.unlink()


def _read_versions(path: storage.Path) -> dict[str, list[str]]:
    """Return the cache's notes on who wrote an output file, or an empty dict if it has none.

    They map the digest of each version of the file to the command that wrote it and that command's
    input.
    """
    try:
        return json.loads(_entry_path(path).read_text())["versions"]
    except (OSError, ValueError, KeyError):
        return {}


def _entry_path(path: storage.Path) -> storage.Path:
    """Return the JSON file in the cache that notes which command wrote the output at `path`."""
    return _folder() / f"{hashlib.sha256(os.fsencode(storage.real_path(path))).hexdigest()}.json"


def _folder() -> storage.Path:
    """Return the cache folder that holds the notes on which command wrote each output file."""
    return storage.local_cache() / "outputs"
