"""`spanbert predict` on plain text, which has no official format and so gets JSON Lines."""

import dataclasses
import json
import os
from collections.abc import Iterator
from typing import Any

from spanbert_jax import storage
from spanbert_jax.api import Model, example_to_classify
from spanbert_jax.config import GlueConfig
from spanbert_jax.console import counted, log
from spanbert_jax.data import text_files, tfds
from spanbert_jax.data.listing import list_files, split_names
from spanbert_jax.errors import UserError
from spanbert_jax.interop.pretrained import Pretrained
from spanbert_jax.tasks.coref.page import coloured, whole_page
from spanbert_jax.tasks.finetuning.files import PLAIN_TEXT, field, identify, split_half
from spanbert_jax.tasks.glue.formats import is_header
from spanbert_jax.tasks.registry import bound_task


def fill_files(pretrained: Pretrained, source: str, output: storage.Path) -> None:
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


def classify_files(model: Pretrained, source: str, output: storage.Path) -> None:
    texts = dict(_read_texts(source, model.config.data.text_field, by_line=True))
    examples = [example_to_classify(model.config.task, (x,), place) for place, x in texts.items()]
    task, forward = bound_task(model)
    results = map(dataclasses.asdict, task.predict(forward, model.tokenizer, examples))
    _write_records(output, [{"text": x, **y} for x, y in zip(texts.values(), results, strict=True)])


def resolve_files(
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


def is_text_to_resolve(source: str) -> bool:
    """GLUE's reader takes whatever has no other task's signs."""
    return all(
        identify(path)[1] in ("glue", "no task") and "conll" not in text_files.plain_suffix(path)
        for path in files_of(source)
    )


def is_text_to_classify(source: str, config: GlueConfig) -> bool:
    """As opposed to a table, which has a tab, a header or a suffix of its own."""
    if source.startswith(tfds.PREFIX) or split_half(source)[1]:
        return False

    def holds_lines(path: storage.Path) -> bool:
        if text_files.plain_suffix(path) not in ("", ".txt") or identify(path)[0] != PLAIN_TEXT:
            return False
        first = text_files.read_beginning(path).strip().partition("\n")[0]
        return bool(first) and not is_header(first, config)

    return all(map(holds_lines, files_of(source)))


def files_of(source: str) -> list[storage.Path]:
    return [file.path for name in split_names([source]) for file in list_files(name, "--input")]


def _read_texts(source: str, text_field: str, by_line: bool) -> Iterator[tuple[str, str]]:
    """A text is a record of JSON Lines, and otherwise a line or a whole file."""
    for path in files_of(source):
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
