"""Finds and runs config files: Python modules whose `get_config()` returns a `ConfigDict`."""

import hashlib
import inspect
import os
import re
import runpy
import traceback
from pathlib import Path

from ml_collections import ConfigDict

from spanbert_jax.config import keys
from spanbert_jax.config.schema import Config
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.cache import folder_for
from spanbert_jax.runtime.errors import UserError

_PACKAGE = Path(__file__).parent.parent
# A wheel carries the configs inside the package; a checkout keeps them beside it.
SHIPPED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def load_config(name: str | os.PathLike[str]) -> ConfigDict:
    """Runs a config file, and so registers any task, loss, optimiser or scheme that it defines.

    Args:
      name: A file, or a shipped config such as "tiny". `FILE:ARGUMENT` passes an argument to it.

    Returns:
      Its config, with every key filled in.
    """
    config = keys.to_config(read_settings(os.fspath(name)))
    return ConfigDict(keys.unflatten(keys.to_settings(config)), type_safe=False)


def read_config(
    name: str, flags: keys.Settings, under_flags: keys.Settings | None = None
) -> Config:
    """The file's keys, then `under_flags`, then the `--config.KEY` flags: the last one wins."""
    return keys.to_config(keys.overlaid(read_settings(name) | (under_flags or {}), flags))


def read_settings(name: str) -> keys.Settings:
    """Runs `FILE` or `FILE:ARGUMENT`, and returns the keys that it sets."""
    path, arguments = _locate(name)
    try:
        get_config = runpy.run_path(str(path)).get("get_config")
        if not callable(get_config):
            raise UserError(f"{path} has no get_config() function. See configs/tiny.py.")
        if arguments and not inspect.signature(get_config).parameters:
            raise UserError(f"{path} takes no argument. Leave out ':{arguments[0]}'.")
        config = get_config(*arguments)
    except UserError:
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
        location = f"{path}{lines[-1] if lines else ''}"
        raise UserError(f"{location}: {type(error).__name__}: {error}") from error
    if not isinstance(config, ConfigDict):
        raise UserError(f"{path}: get_config() must return an ml_collections.ConfigDict.")
    return keys.flatten(config.to_dict())


def short_name(name: str) -> str:
    path, arguments = _locate(name)
    return re.sub(r"[^\w.-]+", "-", "-".join([path.stem, *arguments]))


def _locate(name: str) -> tuple[Path, list[str]]:
    file, *arguments = [name] if Path(name).is_file() else re.split(r":(?!//)", name, maxsplit=1)
    if "://" in file:
        return _local_copy(file), arguments
    for path in (Path(file), SHIPPED / file, SHIPPED / f"{file}.py"):
        if path.is_file():
            return path, arguments
    shipped = sorted(str(path.relative_to(SHIPPED))[:-3] for path in SHIPPED.rglob("*.py"))
    raise UserError(
        f"There is no config {file}. Give a Python file or one of {', '.join(shipped)}."
    )


def _local_copy(url: str) -> Path:
    remote = storage.source_path(url)
    with storage.failures("read", remote):
        content = remote.read_bytes()
    local = (
        folder_for("configs", storage.local_cache())
        / hashlib.sha256(content).hexdigest()[:24]
        / remote.name
    )
    storage.write_bytes(local, content)
    return Path(local)
