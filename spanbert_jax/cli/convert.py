"""The `spanbert convert` command."""

import argparse

from spanbert_jax.config import keys
from spanbert_jax.formats.converting import convert_files
from spanbert_jax.runtime import storage


def convert(arguments: argparse.Namespace) -> None:
    """Run `spanbert convert`: rewrite entity and relation annotations in another file format.

    It reads `--input`, and writes `--output` in the format `--format`, such as brat or CoNLL.
    """
    config = keys.to_config({"task": "entities"} | arguments.overrides)
    output = storage.as_path(arguments.output)
    convert_files(arguments.input, output, arguments.format.lower(), config)
