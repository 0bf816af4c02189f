"""Where `predict` may write, and how it writes records and folders without losing anything."""

import hashlib
import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from spanbert_jax.data import tables
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError

UNFINISHED = "UNFINISHED"
_MANIFEST = ".predictions.json"
# What a work directory or a Hugging Face folder holds beside its config.json.
_PART_OF_A_MODEL = re.compile(
    r"checkpoints|origin|tensorboard|\d+_\w+|metrics\.jsonl|README\.md|(vocab|merges)\.txt"
    r"|(results|vocab|modules|tokenizer|special_tokens_map|added_tokens|.*config.*)\.json"
    r"|.*\.(safetensors|bin|pt|model|index\.json)"
)


def checked_output(
    name: str, flag: str, inputs: Iterable[storage.Path], may_be_folder: bool = False
) -> storage.Path:
    path = storage.as_path(name)
    real, sources = os.path.realpath(path), [os.path.realpath(each) for each in inputs]
    is_plain = os.path.isfile(path) or (may_be_folder and os.path.isdir(path))
    if os.path.islink(path) or (os.path.exists(path) and not is_plain):
        raise UserError(f"{flag}={path} is not a plain file. Name a new file.")
    if any(source == real or source.startswith(f"{real}/") for source in sources):
        raise UserError(f"{flag}={path} is an input, or holds one. Name a new file.")
    if _is_half_of_a_pair(path, sources):
        raise UserError(f"{flag}={path} is half of a brat document. Name a new file.")
    if folder := _model_holding(path if storage.is_remote(path) else storage.as_path(real)):
        raise UserError(f"{flag}={path} is a file of the model in {folder}. Name another.")
    storage.check_writable(path.parent)
    return path


def write_records(path: storage.Path, records: Iterable[Mapping[str, Any]]) -> None:
    """Writes a table if the file's name asks for one, and JSON Lines otherwise."""
    if tables.is_table(path):
        tables.write_rows(path, _as_rows(records))
    else:
        lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
        storage.write_bytes(path, map(str.encode, lines))


def replaceable_files(folder: storage.Path) -> dict[str, str]:
    """The digests of a folder's files, each of which must be just as `write_folder` left it."""
    if folder.exists() and not folder.is_dir():
        raise UserError(f"--output={folder} is a file, but several inputs need a folder. Name one.")
    manifest = folder / _MANIFEST
    written = storage.read_json(manifest) if manifest.exists() else {}
    found = {}
    for name, path in _files_in(folder) if folder.exists() else ():
        if (digest := _digest(path.read_bytes())) not in written.get(name, ()):
            raise UserError(
                f"{path} was not written by `predict`, or has been edited since. Name a new "
                "folder for --output."
            )
        found[name] = digest
    return found


def write_folder(folder: storage.Path, files: Mapping[str, bytes]) -> None:
    """The folder has a file named UNFINISHED until it holds exactly these files."""
    earlier, new = replaceable_files(folder), {name: _digest(x) for name, x in files.items()}
    storage.write_bytes(folder / UNFINISHED, b"Files are missing. Run `spanbert predict` again.\n")
    either = {name: [earlier.get(name), new.get(name)] for name in earlier | new}
    storage.write_json(folder / _MANIFEST, either)
    for name, content in files.items():
        storage.write_bytes(folder / name, content)
    for name in [*(earlier.keys() - new.keys()), UNFINISHED]:
        (folder / name).unlink()


def _as_rows(records: Iterable[Mapping[str, Any]]) -> Iterator[list[str]]:
    def as_cell(value: Any) -> str:
        if value is None or isinstance(value, str):
            return value or ""
        return json.dumps(value, ensure_ascii=False)

    for number, record in enumerate(records):
        if number == 0:
            yield list(record)
        yield list(map(as_cell, record.values()))


def _is_half_of_a_pair(path: storage.Path, sources: list[str]) -> bool:
    """The .ann file of an earlier prediction may be replaced, but not that of an input."""
    if (suffix := path.suffix.lower()) not in (".ann", ".txt") or not path.exists():
        return False
    other = path.with_suffix(".ann" if suffix == ".txt" else ".txt")
    return other.exists() and (suffix == ".txt" or os.path.realpath(other) in sources)


def _model_holding(path: storage.Path) -> storage.Path | None:
    for child, folder in itertools.pairwise([path, *path.parents]):
        if _PART_OF_A_MODEL.fullmatch(child.name) and (folder / "config.json").exists():
            return folder
    return None


def _files_in(folder: storage.Path, prefix: str = "") -> Iterator[tuple[str, storage.Path]]:
    for path in folder.iterdir():
        if path.name.startswith(".") or path.name == UNFINISHED:
            continue
        if path.is_dir():
            yield from _files_in(path, f"{prefix}{path.name}/")
        else:
            yield prefix + path.name, path


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
