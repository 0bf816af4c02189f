"""Paths that may be local or `gs://`, and writes that a kill cannot leave half done.

The writers here are for files that belong to us, in a work directory or the cache. A file that the
user names goes through `outputs.py`.
"""

import contextlib
import errno
import functools
import hashlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import fsspec
from etils import epath

from spanbert_jax.runtime import hub, temporary
from spanbert_jax.runtime.errors import (
    RunError,
    UserError,
    errno_of,
    first_line,
    is_io_error,
    is_transient,
)

Path: TypeAlias = epath.Path
PathLike = str | os.PathLike[str]

_CHUNK_BYTES = 2**22

# With TensorFlow installed, as in Colab, epath would open buckets with tf.io.gfile, whose files and
# errors differ from those of gcsfs. Orbax uses epath too, so this must hold for the whole process.
os.environ["EPATH_USE_TF"] = "false"

# A folder can hold a million files, so a process looks for abandoned ones at its first write only.
_remove_abandoned_once = functools.cache(temporary.remove_abandoned)


def as_path(name: PathLike) -> Path:
    """Return a local name as an absolute path, or a `gs://` URL as a path. Refuse other URLs."""
    text = os.fspath(name)
    if "://" not in text:
        return Path(os.path.abspath(os.path.expanduser(text)))
    if not text.startswith("gs://"):
        raise UserError(
            f"Cannot use {text}, because that kind of URL is not supported here. Give a local path "
            "or a gs:// path. Data can also be read from hf://datasets/OWNER/NAME/PATH."
        )
    # Other hosts write to the same bucket, so a cached listing would soon be wrong.
    fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)
    return Path(text)


def source_path(name: PathLike) -> Path:
    """Return the path of an input, downloading it first if it is named as `hf://datasets/...`."""
    match = hub.DATASET.fullmatch(os.fspath(name))
    return Path(hub.download_dataset(*match.groups(""))) if match else as_path(name)


def is_remote(path: PathLike) -> bool:
    """Return whether a path is in a Google Cloud Storage bucket."""
    return os.fspath(path).startswith("gs://")


def real_path(path: PathLike) -> str:
    """Return a path with all symbolic links resolved, so that two names of one file are equal."""
    return os.fspath(path) if is_remote(path) else os.path.realpath(path)


def local_cache() -> Path:
    """Return the default cache folder on this machine."""
    return as_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "spanbert-jax"


def file_digest(path: Path) -> str:
    """Return the SHA-256 digest of a file's content, in hexadecimal."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()


def read_range(path: PathLike, start: int, size: int) -> bytes:
    """Return `size` bytes of a file from the offset `start`, or fewer if it ends before that."""
    if is_remote(path):  # An open file would download several megabytes ahead.
        return fsspec.filesystem("gcs").cat_file(os.fspath(path), start=start, end=start + size)
    with open(path, "rb", buffering=0) as file:
        file.seek(start)
        return file.read(size)


def write_bytes(path: Path, content: bytes | Iterable[bytes]) -> None:
    """Write a file atomically: afterwards it is either complete or as it was before.

    Args:
        path: The file. Missing parent folders are created.
        content: Its bytes, whole or as a stream of chunks.
    """
    chunks = [content] if isinstance(content, bytes) else content
    with explain_failures("write", path, RunError):
        if not is_remote(path):
            _write_local_file(path, chunks)
        elif isinstance(content, bytes):  # An object appears only once its upload is complete.
            path.write_bytes(content)
        else:  # A stream may fail halfway, so it is collected on the local disk first.
            _remove_abandoned_once(tempfile.gettempdir())
            with temporary.path_in(tempfile.gettempdir()) as local_copy:
                local_copy.touch(mode=0o600)
                with open(local_copy, "wb") as file:
                    file.writelines(chunks)
                Path(local_copy).copy(path, overwrite=True)


def _write_local_file(path: Path, chunks: Iterable[bytes]) -> None:
    """Write to a temporary file beside `path`, flush it to the disk and rename it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_abandoned_once(os.fspath(path.parent))
    with temporary.path_in(path.parent) as partial:
        with open(partial, "wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    """Write a value to a JSON file atomically."""
    write_bytes(path, (json.dumps(value, indent=indent) + "\n").encode())


def read_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in a file, and raise a `UserError` if it holds anything else."""
    with explain_failures("read", path):
        content = path.read_bytes()
    remedy = "Restore the file from a backup, or remove it."
    try:
        value = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON ({error}). {remedy}") from error
    if not isinstance(value, dict):
        raise UserError(f"{path} should hold a JSON object, but holds another value. {remedy}")
    return value


def read_versioned(path: Path, newest_version: int) -> dict[str, Any]:
    """Read a JSON file that this package wrote, and return its fields except `format_version`.

    A `UserError` is raised if that version is missing or greater than `newest_version`.
    """
    value = read_json(path)
    check_version(value, newest_version, path)
    del value["format_version"]
    return value


def check_version(record: dict[str, Any], newest_version: int, path: Path) -> None:
    """Refuse a record from `path` whose `format_version` is missing or too new for this release."""
    version = record.get("format_version")
    if not isinstance(version, int):
        raise UserError(
            f"{path} was not written by spanbert-jax: it has no format_version. Name a folder that "
            "spanbert-jax wrote or, for a new run, an empty one."
        )
    if version > newest_version:
        raise UserError(
            f"{path} has format version {version}, and this release reads up to "
            f"{newest_version}. Upgrade spanbert-jax."
        )


def remove(path: Path) -> None:
    """Delete a file if it exists."""
    with explain_failures("remove", path, RunError):
        path.unlink(missing_ok=True)


def move_folder(source: Path, target: Path) -> None:
    """Move a folder. A bucket cannot rename, so there each file is copied and then deleted."""
    if not is_remote(source):
        target.parent.mkdir(parents=True, exist_ok=True)
        source.rename(target)
        return
    bucket, prefix = fsspec.core.url_to_fs(str(source))
    for name in bucket.find(prefix):
        bucket.cp_file(name, f"{target}{name.removeprefix(prefix)}")
    source.rmtree()


def check_writable(folder: Path) -> None:
    """Create a folder and write a trial file to it, to find now what would fail after hours."""
    with explain_failures("write to", folder):
        if not is_remote(folder):
            folder.mkdir(parents=True, exist_ok=True)
        _write_probe(folder)


def check_can_create(path: Path) -> None:
    """Check that a file could be written, without creating it or its missing parent folders."""
    with explain_failures("write to", path.parent):
        if is_remote(path):
            _write_probe(path.parent)
        else:
            _write_probe(next(folder for folder in path.parents if os.path.lexists(folder)))


def _write_probe(folder: Path) -> None:
    """Write a small file to a folder and delete it again."""
    if is_remote(folder):
        probe = folder / temporary.new_name()
        probe.write_bytes(b"probe")
        probe.unlink()
        return
    temporary.remove_abandoned(folder)
    with temporary.path_in(folder) as local_probe:
        local_probe.write_bytes(b"probe")  # A full disk accepts the name, but not the content.


@contextlib.contextmanager
def explain_failures(
    verb: str, path: PathLike, error_type: type[Exception] = UserError
) -> Iterator[None]:
    """Turn a storage or network error in the block into a message with its cause and a remedy.

    Args:
        verb: What the block does. The message begins "Cannot `verb` `path`".
        path: The file or folder that the block works on.
        error_type: The exception to raise. A failure that may pass is always a `RunError`.
    """
    try:
        yield
    except Exception as error:
        if not is_io_error(error):
            raise
        error_type = RunError if is_transient(error) else error_type
        raise error_type(
            f"Cannot {verb} {path}: {describe_storage_error(error, is_remote(path))}"
        ) from error


def describe_storage_error(error: BaseException, remote: bool) -> str:
    """Return the cause of a storage error and its remedy, for a bucket if `remote` is true."""
    detail = first_line(error)
    if errno_of(error) in (errno.ENOSPC, errno.EDQUOT):
        return "the disk is full. Free some space and run the same command again."
    if not remote:
        return f"{detail}. Check the path and its permissions."
    if isinstance(error, FileNotFoundError):
        return "there is no such bucket or object. Check the name, or create the bucket."
    # For a 403, gcsfs raises a plain OSError.
    if getattr(error, "code", None) in (401, 403) or detail.startswith("Forbidden"):
        return (
            f"permission denied ({detail}). Run `gcloud auth application-default login`, or give "
            "the machine's service account the Storage Object Admin role on the bucket."
        )
    return (
        f"the bucket is unreachable ({detail}). Check the network and run the same command again."
    )
