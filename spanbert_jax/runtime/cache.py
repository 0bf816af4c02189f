"""The cache's folders. Most hold a user's text in some form, so only their owner may open them."""

import hashlib
import os
from typing import NamedTuple

import fsspec

from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import RunError

KINDS = {
    "corpora": "Prepared corpora",
    "copies": "Local copies of corpora that were prepared in a bucket",
    "tokenizers": "Trained tokenizers",
    "word_vectors": "Vectors of a frozen encoder",
    "compiled": "Compiled programs",
    "configs": "Local copies of config files",
}


class Usage(NamedTuple):
    path: str
    bytes: int
    holds: str


def folder_for(kind: str, cache: storage.Path) -> storage.Path:
    """Creates it. A user's own `cache_dir` may hold other things, so that is left as it is."""
    assert kind in KINDS, "`spanbert cache` must know of it."
    folder = cache / kind
    if not storage.is_remote(folder):
        with storage.failures("write to", folder):
            os.makedirs(folder, mode=0o700, exist_ok=True)
            status = os.stat(folder)
            if status.st_mode & 0o077 and status.st_uid == os.getuid():
                os.chmod(folder, 0o700)
    return folder


def write_checked(path: storage.Path, content: bytes) -> None:
    storage.write_bytes(path, content + hashlib.sha256(content).digest())


def read_checked(path: storage.Path) -> bytes | None:
    """What `write_checked` wrote, or None if it is absent or damaged and must be made anew."""
    with storage.failures("read", path, RunError):
        stored = path.read_bytes() if path.exists() else b""
    content, digest = stored[:-32], stored[-32:]
    return content if hashlib.sha256(content).digest() == digest else None


def usage(cache: storage.Path) -> list[Usage]:
    with storage.failures("list", cache):
        files, root = fsspec.core.url_to_fs(str(cache))
        present = [kind for kind in KINDS if files.isdir(f"{root}/{kind}")]
        return [Usage(f"{cache}/{x}", files.du(f"{root}/{x}"), KINDS[x]) for x in present]


def clear(cache: storage.Path) -> list[Usage]:
    """Returns what it has removed."""
    for each in (found := usage(cache)):
        with storage.failures("remove", each.path):
            storage.Path(each.path).rmtree()
    return found
