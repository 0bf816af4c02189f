"""Finding and running config files: Python modules whose `get_config()` returns a `ConfigDict`."""

import contextlib
import hashlib
import inspect
import os
import re
import runpy
import sys
import traceback
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

from ml_collections import ConfigDict

from spanbert_jax.config import keys
from spanbert_jax.config.schema import Config
from spanbert_jax.config.user_code import UserCode, digest_source_files
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.cache import folder_for
from spanbert_jax.runtime.errors import UserError

_PACKAGE = Path(__file__).parent.parent
# A wheel has the configs inside the package, and a checkout has them beside it.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"

# While a config file runs, this collects that file and any other config that it loads.
_RUNNING_FILES: ContextVar[list[Path] | None] = ContextVar("running_config_files", default=None)
_CODE_BY_CONFIG_NAME: dict[str, UserCode] = {}
_CODE_ATTRIBUTE = "_spanbert_user_code"


def load_config(name: str | os.PathLike[str]) -> ConfigDict:
    """Run a config file and return its config, with every key filled in.

    Running the file also registers any task, loss, optimiser or masking scheme that it defines.

    Args:
      name: A file, or a shipped config such as "tiny". `FILE:ARGUMENT` passes an argument to the
        file's `get_config` function.
    """
    settings = keys.to_settings(keys.to_config(read_settings(os.fspath(name))))
    config = ConfigDict(keys.unflatten(settings), type_safe=False)
    vars(config)[_CODE_ATTRIBUTE] = code_behind(os.fspath(name))  # This does not add a key.
    return config


def read_config(
    name: str, flags: keys.Settings, under_flags: keys.Settings | None = None
) -> Config:
    """Run a config file, apply the command line's changes, and return the validated config.

    Args:
      name: A file or a shipped config, optionally followed by `:ARGUMENT`.
      flags: The values of the `--config.KEY` flags, which override everything else.
      under_flags: Settings that override the file but not the flags, such as those of `--trial`.
    """
    return keys.to_config(keys.overlay_settings(read_settings(name) | (under_flags or {}), flags))


def read_settings(name: str) -> keys.Settings:
    """Run a Python config file, and return the keys that it sets as a flat dict of dotted names.

    `name` is a file or a shipped config. `FILE:ARGUMENT` passes an argument to its `get_config`.
    """
    path, arguments = _locate(name)
    files = [path]
    token = _RUNNING_FILES.set(files)
    try:
        with _importing_from_folder_of(path):
            config = _call_get_config(path, arguments)
    finally:
        _RUNNING_FILES.reset(token)
    if (files_of_outer_config := _RUNNING_FILES.get()) is not None:
        # A shipped config that the user's config builds on is part of this package's version.
        files_of_outer_config += [file for file in files if not file.is_relative_to(SHIPPED)]
    _CODE_BY_CONFIG_NAME[name] = digest_source_files(files)
    return keys.flatten(config.to_dict())


def code_behind(config: str | ConfigDict) -> UserCode:
    """Return digests of the Python files that defined a config, as they were when it was loaded.

    Args:
      config: A name that was passed to `read_settings` or `read_config`, or a `ConfigDict`. One
        that did not come from `load_config` has no source files.
    """
    if isinstance(config, ConfigDict):
        return vars(config).get(_CODE_ATTRIBUTE, UserCode())
    return _CODE_BY_CONFIG_NAME[config]


def short_name(name: str) -> str:
    """Return a folder name for a config, such as "qa-paper" for "finetune/qa:paper"."""
    path, arguments = _locate(name)
    return re.sub(r"[^\w.-]+", "-", "-".join([path.stem, *arguments]))


@contextlib.contextmanager
def _importing_from_folder_of(config_file: Path) -> Iterator[None]:
    """Let a user's config file import the modules beside it, as a Python script can.

    The folder is searched last, so a file in it cannot hide an installed package.
    """
    folder = str(config_file.resolve().parent)
    if folder in sys.path or config_file.is_relative_to(SHIPPED):
        yield
        return
    sys.path.append(folder)
    try:
        yield
    finally:
        # The file may have put the folder at the front too, and that entry must stay.
        if places := [index for index, entry in enumerate(sys.path) if entry == folder]:
            del sys.path[places[-1]]


def _call_get_config(path: Path, arguments: list[str]) -> ConfigDict:
    """Run a file and call its `get_config`, reporting any exception with the file's line number."""
    try:
        get_config = runpy.run_path(str(path)).get("get_config")
        if not callable(get_config):
            raise UserError(
                f"{path} has no get_config() function. Define one that returns a ConfigDict, as "
                "configs/tiny.py does."
            )
        if arguments and not inspect.signature(get_config).parameters:
            raise UserError(f"{path} takes no argument. Leave out ':{arguments[0]}'.")
        config = get_config(*arguments)
    except UserError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        location = f"{path}, line {lines[-1]}" if lines else str(path)
        raise UserError(
            f"{location}: {type(error).__name__}: {error}. Fix this error in the config file."
        ) from error
    if not isinstance(config, ConfigDict):
        raise UserError(f"{path}: get_config() must return an ml_collections.ConfigDict.")
    return config


def _locate(name: str) -> tuple[Path, list[str]]:
    """Resolve a config's name, `FILE` or `FILE:ARGUMENT`, to a local Python file.

    The second result is `[ARGUMENT]`, for the file's `get_config`, or an empty list.
    """
    file, *arguments = [name] if Path(name).is_file() else re.split(r":(?!//)", name, maxsplit=1)
    if "://" in file:
        return _download(file), arguments
    for path in (Path(file), SHIPPED / file, SHIPPED / f"{file}.py"):
        if path.is_file():
            return path, arguments
    shipped = sorted(
        str(path.relative_to(SHIPPED).with_suffix("")) for path in SHIPPED.rglob("*.py")
    )
    raise UserError(
        f"There is no config {file}. Give a Python file or one of {', '.join(shipped)}."
    )


def _download(url: str) -> Path:
    """Copy a remote config file into the local cache, and return the path of the copy."""
    remote = storage.source_path(url)
    with storage.explain_failures("read", remote):
        content = remote.read_bytes()
    digest = hashlib.sha256(content).hexdigest()[:24]
    local = folder_for("configs", storage.local_cache()) / digest / remote.name
    storage.write_bytes(local, content)
    return Path(local)
