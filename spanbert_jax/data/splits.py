"""Picks one split from a data set's folder, so that no model trains on its test set."""

import glob
import re

from spanbert_jax.data.listing import VALID_WORDS, ListedFile, split_words
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError

_SPLIT_OF = {"train": "train", "training": "train", "test": "test"} | dict.fromkeys(
    VALID_WORDS, "valid"
)
_MAX_NAMES_SHOWN = 5


def select_split(
    files: list[ListedFile], name: str, key: str, is_corpus: bool = False
) -> list[ListedFile]:
    """Return the files of the training or validation split, or all files if there are no splits.

    Args:
        files: The files that `name` stands for.
        name: The file, folder or glob that the user gave. Only a folder is narrowed to one split.
        key: The config key or flag. `data.train` selects the training split, and any other the
            validation split.
        is_corpus: Whether the files are unlabelled text, whose names may be any titles.
    """
    folder = storage.source_path(name)
    with storage.explain_failures("open", folder):
        is_folder = folder.is_dir()
    if is_corpus and not is_folder and glob.has_magic(name):
        _check_glob(files, name, key)
    if not is_folder or folder.name.lower() in _SPLIT_OF:
        return files
    names = {file: str(file.path).removeprefix(f"{folder}/") for file in files}
    splits = {file: _splits_in(names[file]) for file in files}
    all_splits = set().union(*splits.values())
    if not all_splits or (is_corpus and (len(all_splits) == 1 or _are_titles([*names.values()]))):
        return files

    words = split_words(key)
    candidates = [file for file in files if _SPLIT_OF[words[0]] in splits[file]]
    remedy = f"Set {key} to the files themselves, or set data.splits=all to take them all."
    if not candidates:
        raise UserError(f"{key}: {folder} has other splits, but no {words[0]} file. {remedy}")
    # Downloads also hold the sources of their splits, such as CoLA's original/raw/*_train.tsv.
    exact_name = re.compile(rf"({'|'.join(words)})(_(mis)?matched)?(\.\w+)*", re.IGNORECASE)
    exact_matches = [file for file in candidates if exact_name.fullmatch(names[file])]
    same_suffix = [names[file] for file in files if file.path.suffix == candidates[0].path.suffix]
    if (is_corpus or not exact_matches) and not _mostly_name_splits(same_suffix):
        raise UserError(
            f"{key}: {names[candidates[0]]} is named like a split, but its neighbours are not, so "
            f"it is unclear which files to use. {remedy}"
        )
    used = exact_matches if exact_matches and not is_corpus else candidates
    # A corpus may have any other text beside its splits, but a task's other files are only notes.
    unused = sorted(names[file] for file in set(files if is_corpus else candidates) - set(used))
    left_out = f", and not {_format_names(unused)}" if unused else ""
    used_names = _format_names([names[file] for file in used])
    log.info(f"{key}: of the files in {folder}, using {used_names}{left_out}.")
    return used


def _are_titles(names: list[str]) -> bool:
    """Return whether words such as "test" occur in file names only by chance, as in book titles."""
    split_at_start = re.compile(rf"({'|'.join(_SPLIT_OF)})([./]|-\d|$)")
    starts_with_split = any(split_at_start.match(name.lower()) for name in names)
    return not starts_with_split and not _mostly_name_splits(names)


def _mostly_name_splits(names: list[str]) -> bool:
    """Return whether over half of the file names have a word such as "train", "dev" or "test"."""
    return 2 * sum(1 for name in names if _splits_in(name)) > len(names)


def _check_glob(files: list[ListedFile], name: str, key: str) -> None:
    """Raise a `UserError` if a glob's files belong to several splits, such as train and test.

    `name` is the glob, and `key` is the config key that gave it. Silently narrowing the glob would
    overrule the user.
    """
    pattern = re.compile(rf"({'|'.join(_SPLIT_OF)})(\.|-\d|$)")
    matches = (pattern.match(file.path.name.lower()) for file in files)
    if len(splits := sorted({_SPLIT_OF[match[1]] for match in matches if match})) > 1:
        raise UserError(
            f"{key}: {name} matches the splits {' and '.join(splits)}. Name their folder or one "
            "split's files, or set data.splits=all to take them all."
        )


def _splits_in(name: str) -> set[str]:
    """Return the splits ("train", "valid" or "test") that the words of a file name mention."""
    return {_SPLIT_OF[word] for word in re.findall("[a-z]+", name.lower()) if word in _SPLIT_OF}


def _format_names(names: list[str]) -> str:
    """Join the first few names with commas, and say how many more there are."""
    more = len(names) - _MAX_NAMES_SHOWN
    return ", ".join(names[:_MAX_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
