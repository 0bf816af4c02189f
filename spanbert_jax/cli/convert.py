"""`spanbert convert`."""

import argparse

from spanbert_jax.config import keys
from spanbert_jax.formats.entities.converting import convert_files
from spanbert_jax.formats.outputs import check_not_half_of_brat_document
from spanbert_jax.formats.plain_text import files_of
from spanbert_jax.runtime import storage


def convert(arguments: argparse.Namespace) -> None:
    config = keys.to_config({"task": "entities"} | arguments.overrides)
    inputs = [file.path for file in files_of(arguments.input)]
    output = storage.as_path(arguments.output)
    check_not_half_of_brat_document(output, inputs)
    convert_files(arguments.input, output, arguments.format.lower(), config)
