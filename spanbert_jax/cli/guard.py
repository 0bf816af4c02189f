"""Tells the guard for outputs what a command line reads, and whether it allows overwriting."""

import argparse
import contextlib
import os
import re

from spanbert_jax.data.listing import split_names
from spanbert_jax.formats.outputs import check_not_half_of_brat_document
from spanbert_jax.formats.plain_text import files_of
from spanbert_jax.runtime import outputs, storage
from spanbert_jax.runtime.errors import UserError

_CONFIG_FILE = re.compile(r"(.+\.py)(:.*)?")  # A variant may follow the file's name.
# A sweep spells these keys with a prefix, as in `finetune.data.train`.
_KEYS_THAT_NAME_INPUTS = ("data.train", "data.valid", "data.tokenizer", "init_from")
# These commands' outputs may be the only copy of some labels or of a model. So an earlier output
# counts as their own only if it was made from the same value of this flag.
_SOURCE_FLAGS = {"convert": "input", "export": "model"}


def guard_outputs(arguments: argparse.Namespace) -> contextlib.AbstractContextManager[None]:
    """Return a context manager that keeps a subcommand's outputs from replacing a user's files.

    It takes the command's name, its input paths and `--overwrite` from the parsed command line.
    """
    if "overwrite" not in arguments:
        return outputs.guard(arguments.command)
    inputs = _input_paths(arguments)
    for flag in ("output", "html"):
        if name := getattr(arguments, flag, None):
            check_not_half_of_brat_document(storage.as_path(name), inputs)
    source = ""
    if source_flag := _SOURCE_FLAGS.get(arguments.command):
        source = getattr(arguments, source_flag)
        if "://" not in source:
            source = storage.real_path(storage.as_path(source))
    return outputs.guard(arguments.command, arguments.overwrite, inputs, source)


def _input_paths(arguments: argparse.Namespace) -> list[storage.Path]:
    """Return the files and folders that a command line names for reading."""
    paths = []
    sources = [
        (flag, getattr(arguments, flag, None)) for flag in ("input", "data", "terms", "labels")
    ]
    for flag, source in [
        *sources,
        *(("exclude", name) for name in getattr(arguments, "exclude", ())),
    ]:
        if source:
            with contextlib.suppress(UserError):  # The command reports a missing input itself.
                paths += [file.path for file in files_of(source, key=f"--{flag}")]
    overrides = arguments.overrides.items()
    names = split_names(value for key, value in overrides if key.endswith(_KEYS_THAT_NAME_INPUTS))
    if model := getattr(arguments, "model", None):
        names.append(model)
    if config_file := _CONFIG_FILE.fullmatch(getattr(arguments, "config", None) or ""):
        names.append(config_file[1])
    # Any other name is that of a model on the hub, or of a data set that is not a file.
    names = [name for name in names if storage.is_remote(name) or _exists_locally(name)]
    return [*paths, *map(storage.as_path, names)]


def _exists_locally(name: str) -> bool:
    """Return whether a name, which may begin with `~`, is that of a local file or folder."""
    return os.path.exists(os.path.expanduser(name))
