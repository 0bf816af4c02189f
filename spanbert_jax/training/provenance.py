"""What a run was made from: the code, the starting weights and the data files, as digests."""

import collections
import functools
import hashlib
import json
import pathlib
import subprocess
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax

from spanbert_jax import __version__
from spanbert_jax.config.schema import DataConfig
from spanbert_jax.config.user_code import UserCode
from spanbert_jax.data import tfds
from spanbert_jax.data.listing import ListedFile, list_files, split_half, split_names
from spanbert_jax.data.sources import BUILTIN_CORPUS
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError

Provenance = dict[str, Any]

# The prefix of a digest of files' contents. Other digests cover only their sizes and versions.
CONTENT_DIGEST = "contents:"
_MAX_BYTES_TO_DIGEST = 64 * 2**20
_CHECKOUT = pathlib.Path(__file__).resolve().parents[2]
# In the brat format, naming one of these two files also makes the reader open the other.
_COMPANION_SUFFIXES = {".txt": ".ann", ".ann": ".txt"}


class InputDigests(NamedTuple):
    """Digests of a run's inputs. A digest is None if it is not known.

    Attributes:
      starting_model: Covers the weights and vocabulary of `init_from` or `data.tokenizer`.
      data_files: Covers the files of `data.train` and `data.valid`.
      frozen_weights: Covers the weights of the losses' `Frozen` modules, such as a teacher.
    """

    starting_model: str | None = None
    data_files: str | None = None
    frozen_weights: str | None = None


def describe_provenance(code: UserCode) -> Provenance:
    """Return a record of the code that trains a run, for `provenance` in its `config.json`.

    It has the versions of this package and JAX, the git commit, and the digests of the config's
    source files, which are given in `code`.
    """
    name_counts = collections.Counter(path.name for path in code.digests)
    files = {
        path.name if name_counts[path.name] == 1 else str(path): digest
        for path, digest in sorted(code.digests.items())
    }
    return {
        "spanbert_jax": __version__,
        "jax": jax.__version__,
        "git_commit": _git_commit(),
        "config_code": _digest_json(sorted(files.values())) if files else None,
        "config_files": files,
        "config_code_affects_training": code.affects_training,
    }


def changed_config_files(earlier: Provenance, current: Provenance) -> list[str]:
    """Return the names of the config's source files that have changed since `earlier`.

    Files are matched by content, so moving or renaming them is not a change. Neither is a file that
    only one side knows of, as when a run from the command line is resumed with a `ConfigDict`.
    """
    old, new = earlier.get("config_files", {}), current["config_files"]
    if set(old.values()) <= set(new.values()):
        return []
    return [name for name, digest in new.items() if digest not in old.values()]


def digest_data_files(data: DataConfig) -> str | None:
    """Return a digest of the training and validation files, or None if any is missing.

    Up to 64 MiB of local files are digested by their contents. Reading a larger or remote corpus
    would take too long, so that is digested by its files' sizes and modification times or
    checksums. Such a digest can change although the text has not.
    """
    try:
        listed = [(key, name, list(_list_source(name, key))) for key, name in _named_sources(data)]
    except UserError:
        return None  # The task reports this when it reads the data.
    all_files = [file for _, _, files in listed for file in files]
    is_small = sum(file.size for file in all_files) <= _MAX_BYTES_TO_DIGEST
    reads_contents = is_small and not any(storage.is_remote(file.path) for file in all_files)

    def identify(file: ListedFile) -> str:
        """Return a file's content digest, or its size and version for a large or remote corpus."""
        if not reads_contents:
            return f"{file.size} {file.version}"
        with storage.explain_failures("read", file.path):
            return storage.file_digest(file.path)

    description = [
        [key, split_half(name)[1], [identify(file) for file in files] or name]
        for key, name, files in listed
    ]
    return (CONTENT_DIGEST if reads_contents else "versions:") + _digest_json(description)


def listing_errors(data: DataConfig) -> dict[str, str | None]:
    """Try to list the files of each entry of `data.train` and `data.valid`.

    Returns:
      For each entry, the message that says why it cannot be listed, or None if it can.
    """
    errors: dict[str, str | None] = {}
    for key, name in _named_sources(data):
        try:
            list(_list_source(name, key))
            errors[name] = None
        except UserError as error:
            errors[name] = str(error)
    return errors


def _named_sources(data: DataConfig) -> list[tuple[str, str]]:
    """Return each entry of `data.train` and `data.valid` as a pair of config key and path."""
    names_by_key = {"data.train": data.train, "data.valid": data.valid}
    return [(key, name) for key, names in names_by_key.items() for name in split_names(names)]


def _list_source(name: str, key: str) -> Iterator[ListedFile]:
    """Yield the files that one entry of `data.train` or `data.valid` refers to.

    `name` is that entry, and `key` is its config key. A brat .txt or .ann file brings its partner
    along. A TFDS or built-in data set yields nothing.
    """
    if name == BUILTIN_CORPUS or name.startswith(tfds.PREFIX):
        return
    files = list_files(split_half(name)[0], key)
    yield from files
    paths = {file.path for file in files}
    for path in sorted(paths):
        if path.suffix in _COMPANION_SUFFIXES and not storage.is_remote(path):
            companion = path.with_suffix(_COMPANION_SUFFIXES[path.suffix])
            if companion not in paths and companion.exists():
                yield from list_files(str(companion), key)


def _digest_json(value: Any) -> str:
    """Return the SHA-256 digest of a value's JSON form."""
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


@functools.cache
def _git_commit() -> str | None:
    """Return the commit of the git checkout that this package runs from, or None if it has none."""
    if not (_CHECKOUT / ".git").exists():
        return None
    command = ["git", "-C", str(_CHECKOUT), "rev-parse", "HEAD"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None
