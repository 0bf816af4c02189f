"""`spanbert predict`."""

import argparse
import os

from spanbert_jax import storage
from spanbert_jax.cli import raw_text
from spanbert_jax.cli.loading import model_from
from spanbert_jax.data import tfds
from spanbert_jax.data.listing import split_names
from spanbert_jax.errors import UserError
from spanbert_jax.tasks.finetuning.evaluation import predict_file
from spanbert_jax.tasks.finetuning.files import split_half
from spanbert_jax.tasks.registry import bound_task


def run(arguments: argparse.Namespace) -> None:
    output = _checked_output(arguments.output, "--output", arguments.input)
    page = arguments.html and _checked_output(arguments.html, "--html", arguments.input)
    if page == output:
        raise UserError("--html and --output name the same file. Name two.")
    model = model_from(arguments)
    classifies = model.config.task in ("glue", "relation")
    if model.config.task == "coref" and raw_text.is_text_to_resolve(arguments.input):
        raw_text.resolve_files(model, arguments.input, output, arguments.replace, page)
    elif arguments.replace or page:
        raise UserError("--replace and --html are for a coreference model on plain text.")
    elif model.config.task == "pretrain":
        raw_text.fill_files(model, arguments.input, output)
    elif classifies and raw_text.is_text_to_classify(arguments.input, model.config.glue):
        raw_text.classify_files(model, arguments.input, output)
    else:
        predict_file(*bound_task(model), model.tokenizer, arguments.input, output)


def _checked_output(name: str, flag: str, source: str) -> storage.Path:
    path = storage.as_path(name)
    is_special = os.path.exists(path) and (not os.path.isfile(path) or os.path.islink(path))
    if is_special or (path.exists() and _is_among(path, source)):
        raise UserError(f"{flag}={path} is an input, or not a plain file. Name a new file.")
    storage.check_writable(path.parent)
    return path


def _is_among(path: storage.Path, source: str) -> bool:
    names = [split_half(x)[0] for x in split_names([source]) if not x.startswith(tfds.PREFIX)]
    inputs = {os.path.realpath(each) for name in names for each in raw_text.files_of(name)}
    return os.path.realpath(path) in inputs
