"""Paths that may be local or `gs://`, and writes that a kill cannot leave half done."""

import contextlib
import errno
import json
import os
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import fsspec
from etils import epath

from spanbert_jax.runtime import hub
from spanbert_jax.runtime.errors import (
    RunError,
    UserError,
    first_line,
    is_io_error,
    is_transient,
    system_error_in,
)

Path: TypeAlias = epath.Path
PathLike = str | os.PathLike[str]

# With TensorFlow installed, as in Colab, epath would open buckets with tf.io.gfile, whose files and
# errors are others than those of gcsfs. Orbax uses epath too, so the choice must be the process's.
os.environ["EPATH_USE_TF"] = "false"


def as_path(name: PathLike) -> Path:
    text = os.fspath(name)
    if "://" not in text:
        return Path(os.path.abspath(os.path.expanduser(text)))
    if not text.startswith("gs://"):
        raise UserError(
            f"Cannot use {text}. Give a local path, a gs:// one or, only to read from, "
            "hf://datasets/OWNER/NAME/PATH."
        )
    # Other hosts write to the same bucket, so a remembered listing would be a wrong one.
    fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)
    return Path(text)


def source_path(name: PathLike) -> Path:
    """For what is only read, and so may also be a file, folder or glob of a data set on the hub."""
    found = hub.DATASET.fullmatch(os.fspath(name))
    return Path(hub.download_dataset(*found.groups(""))) if found else as_path(name)


def is_remote(path: PathLike) -> bool:
    return os.fspath(path).startswith("gs://")


def local_cache() -> Path:
    return as_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "spanbert-jax"


def write_bytes(path: Path, content: bytes | Iterable[bytes]) -> None:
    """Afterwards the file is whole, or as it was. The content may come in parts."""
    parts = [content] if isinstance(content, bytes) else content
    with failures("write", path, RunError):
        if is_remote(path):  # An object appears only once its upload is complete.
            if isinstance(content, bytes):
                path.write_bytes(content)
                return
            with tempfile.NamedTemporaryFile() as whole:
                whole.writelines(parts)
                whole.flush()
                Path(whole.name).copy(path, overwrite=True)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
        try:
            with open(partial, "wb") as file:
                file.writelines(parts)
                file.flush()
                os.fsync(file.fileno())
            os.replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any, indent: int | None = 2) -> None:
    write_bytes(path, (json.dumps(value, indent=indent) + "\n").encode())


def read_json(path: Path) -> dict[str, Any]:
    with failures("read", path):
        content = path.read_bytes()
    try:
        value = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path} is not valid JSON ({error}). Restore or remove it.") from error
    if not isinstance(value, dict):
        raise UserError(f"{path} should hold a JSON object. Restore or remove it.")
    return value


def read_versioned(path: Path, newest_version: int) -> dict[str, Any]:
    """Reads a JSON file of ours, and refuses one from a later release."""
    value = read_json(path)
    check_version(value, newest_version, path)
    del value["format_version"]
    return value


def check_version(record: dict[str, Any], newest_version: int, path: Path) -> None:
    version = record.get("format_version")
    if not isinstance(version, int):
        raise UserError(f"{path} was not written by spanbert-jax. Use another directory.")
    if version > newest_version:
        raise UserError(
            f"{path} has format version {version}, and this release reads up to "
            f"{newest_version}. Upgrade spanbert-jax."
        )


def remove(path: Path) -> None:
    with failures("remove", path, RunError):
        path.unlink(missing_ok=True)


def move_folder(source: Path, target: Path) -> None:
    if not is_remote(source):
        target.parent.mkdir(parents=True, exist_ok=True)
        source.rename(target)
        return
    bucket, prefix = fsspec.core.url_to_fs(str(source))
    for name in bucket.find(prefix):
        bucket.cp_file(name, f"{target}{name.removeprefix(prefix)}")
    source.rmtree()


def check_writable(folder: Path) -> None:
    """Creates the folder, and proves now what would otherwise fail after hours."""
    with failures("write to", folder):
        if not is_remote(folder):
            folder.mkdir(parents=True, exist_ok=True)
        probe = folder / f".probe-{uuid.uuid4().hex}"
        try:
            probe.write_bytes(b"probe")
        except OSError:
            if not is_remote(probe):
                probe.unlink(missing_ok=True)  # A full disk takes the name, but not the content.
            raise
        probe.unlink()


@contextlib.contextmanager
def failures(verb: str, path: PathLike, kind: type[Exception] = UserError) -> Iterator[None]:
    """Reports a failure of the storage as "Cannot `verb` `path`", with its cause and a remedy."""
    try:
        yield
    except Exception as error:
        if not is_io_error(error):
            raise
        kind = RunError if is_transient(error) else kind
        raise kind(f"Cannot {verb} {path}: {explain(error, is_remote(path))}") from error


def explain(error: BaseException, remote: bool) -> str:
    detail = first_line(error)
    if system_error_in(error) in (errno.ENOSPC, errno.EDQUOT):
        return "the disk is full. Free some space and run the same command again."
    if not remote:
        return f"{detail}. Check the path and its permissions."
    if isinstance(error, FileNotFoundError):
        return "there is no such bucket or object. Check the name, or create the bucket."
    # For a 403, gcsfs raises the bare OSError.
    if getattr(error, "code", None) in (401, 403) or detail.startswith("Forbidden"):
        return (
            f"permission denied ({detail}). Run `gcloud auth application-default login`, or give "
            "the machine's service account the Storage Object Admin role on the bucket."
        )
    return (
        f"the bucket is unreachable ({detail}). Check the network and run the same command again."
    )
