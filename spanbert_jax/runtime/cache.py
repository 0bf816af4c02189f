"""The cache's folders. Most hold the user's text in some form, so they are kept private."""

import contextlib
import hashlib
import os
import re
from typing import NamedTuple

import fsspec

from spanbert_jax.runtime import storage, temporary
from spanbert_jax.runtime.errors import RunError

_DIGEST_BYTES = 32
_KEY = "[0-9a-f]{24}"
_SHARD = r"shard-\d{6,}-\d{6,}"
_LONG_KEY = "[0-9a-f]{64}"


class _Kind(NamedTuple):
    """One of the cache's folders: what it holds, and the paths of the files that we write there."""

    description: str
    file_pattern: str


# A `cache_dir` that the user chose may have folders with these names that hold the user's files.
_KINDS = {
    "corpora": _Kind("Prepared corpora", rf"{_KEY}/(manifest\.json|{_SHARD}\.(rows|json))"),
    "copies": _Kind(
        "Local copies of corpora that were prepared in a bucket", rf"{_KEY}/{_SHARD}\.rows"
    ),
    "tokenizers": _Kind("Trained tokenizers", _KEY),
    "statistics": _Kind("Corpus statistics of masking schemes", _LONG_KEY),
    "word_vectors": _Kind("Vectors of a frozen encoder", rf"{_LONG_KEY}\.(npy|sqlite(-journal)?)"),
    "compiled": _Kind(
        "Compiled programs",
        rf"[^/]+-{_LONG_KEY}-(cache|atime)|xla_gpu_per_fusion_autotune_cache_dir/.+",
    ),
    "configs": _Kind("Local copies of config files", rf"{_KEY}/([^/]+\.py|__pycache__/[^/]+\.pyc)"),
}


class Usage(NamedTuple):
    """The space that our files take in one of the cache's folders."""

    path: str
    bytes: int
    description: str


def folder_for(kind: str, cache: storage.Path) -> storage.Path:
    """Create and return the cache's private folder for one kind of file, such as "corpora"."""
    assert kind in _KINDS, "Add the kind to _KINDS, so that `spanbert cache` can list and clear it."
    folder = cache / kind
    if storage.is_remote(folder):
        return folder
    with storage.explain_failures("write to", folder):
        os.makedirs(folder, mode=0o700, exist_ok=True)
        status = os.stat(folder)
        is_open_to_others = status.st_mode & 0o077 and status.st_uid == os.getuid()
        # If the folder also holds the user's files, its permissions are the user's choice.
        if is_open_to_others and all(_is_ours(kind, name) for name in _file_sizes(folder)):
            os.chmod(folder, 0o700)
    return folder


def write_checked(path: storage.Path, content: bytes) -> None:
    """Write a cache entry with a checksum at its end, for `read_checked` to verify."""
    storage.write_bytes(path, content + hashlib.sha256(content).digest())


def read_checked(path: storage.Path) -> bytes | None:
    """Return a cache file's content without its final checksum, or None if missing or damaged."""
    with storage.explain_failures("read", path, RunError):
        stored = path.read_bytes() if path.exists() else b""
    content, digest = stored[:-_DIGEST_BYTES], stored[-_DIGEST_BYTES:]
    return content if hashlib.sha256(content).digest() == digest else None


def usage(cache: storage.Path) -> list[Usage]:
    """Return the path, size in bytes and description of each cache folder that holds our files."""
    return [
        Usage(str(cache / kind), sum(sizes.values()), _KINDS[kind].description)
        for kind in _KINDS
        if (sizes := _our_file_sizes(cache, kind))
    ]


def clear(cache: storage.Path) -> list[Usage]:
    """Delete the files that we wrote to a cache, and no others. Return the space that they took."""
    freed = usage(cache)
    for kind in _KINDS:
        folder = cache / kind
        # In this order a corpus loses its manifest, and a shard its summary, before the data that
        # they vouch for. So a cache whose clearing was interrupted is still sound.
        names = sorted(_our_file_sizes(cache, kind))
        for name in names:
            storage.remove(folder / name)
        if not storage.is_remote(folder):
            _remove_emptied_folders(folder, names)
    return freed


def _remove_emptied_folders(folder: storage.Path, removed_names: list[str]) -> None:
    """Remove the subfolders of `folder` that deleting the files `removed_names` has left empty."""
    parents = {parent for name in removed_names for parent in storage.Path(name).parents}
    for parent in sorted(parents, key=lambda path: len(path.parts), reverse=True):
        with contextlib.suppress(OSError):  # It still holds some of the user's files.
            os.rmdir(folder / parent)


def _our_file_sizes(cache: storage.Path, kind: str) -> dict[str, int]:
    """Return the size of each file that this package wrote in `cache/kind`, by relative path."""
    with storage.explain_failures("list", cache):
        sizes = _file_sizes(cache / kind)
    return {name: size for name, size in sizes.items() if _is_ours(kind, name)}


def _file_sizes(folder: storage.Path) -> dict[str, int]:
    """Return the size of every file under a folder, by relative path."""
    file_system, root = fsspec.core.url_to_fs(str(folder))
    if not file_system.isdir(root):
        return {}
    files = file_system.find(root, detail=True)
    return {name.removeprefix(f"{root}/"): info["size"] for name, info in files.items()}


def _is_ours(kind: str, name: str) -> bool:
    """Return whether a cached file is named as this package names its files, and not a user's.

    `kind` is a folder of the cache, such as "corpora", and `name` is the file's path within it.
    """
    is_temporary = temporary.NAME_PATTERN.fullmatch(name.rpartition("/")[2])
    return bool(is_temporary or re.fullmatch(_KINDS[kind].file_pattern, name))
