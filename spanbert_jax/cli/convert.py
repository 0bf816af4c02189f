"""`spanbert convert`."""

import argparse

from spanbert_jax.config import keys
from spanbert_jax.formats.entities.converting import convert_files
from spanbert_jax.formats.outputs import checked_output
from spanbert_jax.formats.plain_text import files_of


def convert(arguments: argparse.Namespace) -> None:
    config = keys.to_config({"task": "entities"} | arguments.overrides)
    inputs = [file.path for file in files_of(arguments.input)]
    output = checked_output(arguments.output, "--output", inputs, may_be_folder=True)
    convert_files(arguments.input, output, arguments.format.lower(), config)
