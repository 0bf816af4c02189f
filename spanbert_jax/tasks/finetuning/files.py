"""Finds a fine-tuning task's files, and tells which task a file is for."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from spanbert_jax import storage
from spanbert_jax.console import log
from spanbert_jax.data import text_files, tfds
from spanbert_jax.data.listing import list_files, split_names
from spanbert_jax.errors import UserError

PLAIN_TEXT = "a table or plain text"

_HALVES = ("@dev", "@test")
_TRAIN_WORDS = ("train", "training")
_VALID_WORDS = ("dev", "val", "development", "valid", "validation")
_SPLITS = {*_TRAIN_WORDS, *_VALID_WORDS, "test"}
# The first that matches a file's beginning names its format and its task.
_SIGNATURES = {
    r'^\s*\{.*"paragraphs"\s*:|^\s*\{\s*"(version|data)"\s*:': ("SQuAD JSON", "qa"),
    r'^\s*\{\s*"header"\s*:|^\s*\{.*"qas"\s*:': ("MRQA", "qa"),
    r'^\s*(?=\{[^\n]*"question"\s*:)\{[^\n]*"context"\s*:': ("QA JSON Lines", "qa"),
    r'^\s*[\[{].*"subj_start"\s*:': ("TACRED JSON", "relation"),
    r"^\s*\d+\s[^\n]*<[eE][12]>": ("SemEval-2010 Task 8", "relation"),
    r"(?i)^\s*(#[^\n]*\n\s*)*?# ?begin document": ("CoNLL", "coref"),
    r"^\s*(#[^\n]*\n\s*)+\d[-.\d]*\t|^\s*# ?newdoc": ("CorefUD", "coref"),
    r"^\s*1(-\d)?(\t[^\t\n]+){9}\n[12]\t": ("CorefUD", "coref"),
    r'^\s*\{[^\n]*"sentences"\s*:\s*\[\s*[\[\]]': ("JSON Lines of sentences", "coref"),
    r"^\s*\{": ("JSON Lines of texts", "glue"),
    r"^\s*\[": ("a JSON array", "no task"),
    r"^\s*[^\n]*\t": ("a table, such as GLUE's", "glue"),
    r"": (PLAIN_TEXT, "glue"),
}


class DataFile(NamedTuple):
    name: str
    paths: list[storage.Path]  # One file, the shards of a TFDS split, or a corpus.
    half: str | None = None

    @property
    def is_tfds(self) -> bool:
        return self.name.startswith(tfds.PREFIX)

    @property
    def path(self) -> storage.Path:
        return self.paths[0]

    def tfds_records(self) -> Iterator[tuple[str, dict[str, list[Any]]]]:
        for path in self.paths:
            for number, record in tfds.read_examples(path):
                decoded = {
                    name: [x.decode() if isinstance(x, bytes) else x for x in values]
                    for name, values in record.items()
                }
                yield f"{path}, record {number}", decoded


def find_files(names: Iterable[str], key: str, tfds_dir: str | None) -> list[DataFile]:
    is_train = key == "data.train"
    files = []
    for name in split_names(names):
        if name.startswith(tfds.PREFIX):
            shards = tfds.shard_paths(name, "train" if is_train else "validation", tfds_dir)
            files.append(DataFile(name, [storage.as_path(shard) for shard in shards]))
            continue
        name, half = split_half(name)
        paths = [file.path for file in list_files(name, key)]
        if storage.as_path(name).is_dir():
            paths = _of_one_split(paths, storage.as_path(name), key)
        files += [DataFile(str(path), [path], half) for path in paths]
    if not files:
        raise UserError(f"{key} names no file. Set it to your examples.")
    return files


def split_half(name: str) -> tuple[str, str | None]:
    """`dev.jsonl@test` names one half of a file."""
    path, _, half = name.rpartition("@")
    return (path, half) if name.endswith(_HALVES) else (name, None)


def _of_one_split(paths: list[storage.Path], folder: storage.Path, key: str) -> list[storage.Path]:
    """A benchmark's folder holds all its splits, which must never be mixed."""
    wanted = _TRAIN_WORDS if key == "data.train" else _VALID_WORDS
    words = [set(re.findall("[a-z]+", str(x).removeprefix(str(folder)).lower())) for x in paths]
    if folder.name.lower() in _SPLITS or not any(own & _SPLITS for own in words):
        return paths
    chosen = [path for path, own in zip(paths, words, strict=True) if own & set(wanted)]
    # Downloads also hold the sources of their splits, such as CoLA's original/raw/*_train.tsv.
    exact = re.compile(rf"({'|'.join(wanted)})(_(mis)?matched)?(\.\w+)*", re.IGNORECASE)
    if named := [x for x in chosen if x.parent == folder and exact.fullmatch(x.name)]:
        others = ", ".join(str(x.relative_to(folder)) for x in chosen if x not in named)
        used = ", ".join(path.name for path in named) + f", and not {others}" * bool(others)
        log.info(f"{key}: of the files in {folder}, using {used}.")
        return named
    remedy = f"Name the files, or all of them as '{folder}/*'."
    if not chosen:
        raise UserError(f"{key}: {folder} has other splits, but no {wanted[0]} file. {remedy}")
    alike = [own for x, own in zip(paths, words, strict=True) if x.suffix == chosen[0].suffix]
    if 2 * sum(bool(own & _SPLITS) for own in alike) <= len(alike):
        raise UserError(
            f"{key}: {chosen[0].name} is named like a split, but its neighbours are not. {remedy}"
        )
    log.info(f"{key}: of the files in {folder}, using {', '.join(path.name for path in chosen)}.")
    return chosen


def identify(path: storage.Path) -> tuple[str, str]:
    """The file's format, and the task that it is for."""
    beginning = text_files.read_beginning(path)
    return next(
        named for sign, named in _SIGNATURES.items() if re.match(sign, beginning, re.DOTALL)
    )


def format_of(path: storage.Path, task: str) -> str:
    """Names the file's format, and refuses one of another task."""
    if not (beginning := text_files.read_beginning(path).strip()):
        raise UserError(f"{path} is empty. Name a file with examples.")
    found, owner = identify(path)
    if owner != task:
        formats = dict.fromkeys(name for name, its in _SIGNATURES.values() if its == task)
        raise UserError(
            f"{path} begins {beginning[:30]!r} and looks like {found}, but {task} reads "
            f"{'; or '.join(formats)}. Check the file, or use the config or model of its task."
        )
    return found


def field(record: Any, name: str, kind: Any, place: str) -> Any:
    """A required value of a JSON object."""
    if not isinstance(record, dict) or name not in record:
        fields = ", ".join(record) if isinstance(record, dict) else "none"
        raise UserError(f"{place}: no field {name!r}. Its fields are {fields}; add it.")
    value = record[name]
    if kind is int and re.fullmatch(r"-?\d{1,18}(\.0)?", str(value)):
        return int(str(value).removesuffix(".0"))
    if not isinstance(value, kind):
        wanted = getattr(kind, "__name__", kind)
        raise UserError(f"{place}: {name!r} holds {str(value)[:40]}. Make it of type {wanted}.")
    return text_files.check_unicode(value, place) if isinstance(value, str) else value
