"""`spanbert predict`."""

import argparse
import dataclasses
import json
import os
from collections.abc import Iterator
from typing import Any

from spanbert_jax import storage
from spanbert_jax.api import Model
from spanbert_jax.cli.loading import model_from
from spanbert_jax.console import counted, log
from spanbert_jax.data import text_files, tfds
from spanbert_jax.data.listing import list_files, split_names
from spanbert_jax.errors import UserError
from spanbert_jax.interop.pretrained import Pretrained
from spanbert_jax.tasks.coref.page import coloured, whole_page
from spanbert_jax.tasks.finetuning.evaluation import predict_file
from spanbert_jax.tasks.finetuning.files import field, identify, split_half
from spanbert_jax.tasks.registry import bound_task


def run(arguments: argparse.Namespace) -> None:
    output = _checked_output(arguments.output, "--output", arguments.input)
    page = arguments.html and _checked_output(arguments.html, "--html", arguments.input)
    if page == output:
        raise UserError("--html and --output name the same file. Name two.")
    model = model_from(arguments)
    if model.config.task == "coref" and _is_plain_text(arguments.input):
        _resolve_files(model, arguments.input, output, arguments.replace, page)
    elif arguments.replace or page:
        raise UserError("--replace and --html are for a coreference model on plain text.")
    elif model.config.task == "pretrain":
        _fill_files(model, arguments.input, output)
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
    inputs = {os.path.realpath(each) for name in names for each in _paths(name)}
    return os.path.realpath(path) in inputs


def _fill_files(pretrained: Pretrained, source: str, output: storage.Path) -> None:
    pretrained.pretraining_heads()
    texts = list(_read_texts(source, pretrained.config.data.text_field, by_line=True))
    if not texts:
        raise UserError(f"{source} is empty. Put a text with [MASK] on each line.")
    if place := next((place for place, text in texts if "[MASK]" not in text), None):
        raise UserError(f"{place}: no [MASK]. This model fills blanks; for a task, fine-tune it.")
    model, records = Model(pretrained), []
    for place, text in texts:
        try:
            blanks = [dataclasses.asdict(blank) for blank in model.fill(text)]
        except UserError as error:
            raise UserError(f"{place}: {error}") from error
        records.append({"text": text, "blanks": blanks})
    _write_records(output, records)


def _resolve_files(
    model: Pretrained, source: str, output: storage.Path, replace: bool, page: storage.Path | None
) -> None:
    texts = dict(_read_texts(source, model.config.data.text_field, by_line=False))
    resolved = dict(zip(texts, Model(model).resolve(list(texts.values())), strict=True))
    records = [
        {
            "source": place,
            **dataclasses.asdict(x),
            **({"replaced": x.replaced()} if replace else {}),
        }
        for place, x in resolved.items()
    ]
    _write_records(output, records)
    if page:
        sections = [
            (os.path.basename(place) * (len(texts) > 1), coloured(x.text, x.clusters))
            for place, x in resolved.items()
        ]
        storage.write_bytes(page, whole_page(sections).encode())
        log.info(f"Wrote {page}")


def _is_plain_text(source: str) -> bool:
    """GLUE's reader takes whatever has no other task's signs."""
    return all(
        identify(path)[1] in ("glue", "no task") and "conll" not in text_files.plain_suffix(path)
        for path in _paths(source)
    )


def _paths(source: str) -> list[storage.Path]:
    return [file.path for name in split_names([source]) for file in list_files(name, "--input")]


def _read_texts(source: str, text_field: str, by_line: bool) -> Iterator[tuple[str, str]]:
    """A text is a record of JSON Lines, and otherwise a line or a whole file."""
    for path in _paths(source):
        if text_files.is_json_lines(path):
            for line, record in text_files.read_json_lines(path):
                place = f"{path}, line {line}"
                yield place, field(record, text_field, str, place)
        elif by_line:
            lines = text_files.read_lines(path)
            yield from ((f"{path}, line {line}", text) for line, text in lines if text.strip())
        else:
            yield str(path), text_files.read_text(path)


def _write_records(output: storage.Path, records: list[dict[str, Any]]) -> None:
    lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    storage.write_bytes(output, "".join(lines).encode())
    log.info(f"Wrote {counted(len(records), 'prediction')} to {output}")
