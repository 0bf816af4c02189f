"""Picks one split from a data set's folder, so that no model trains on its own test."""

import glob
import re

from spanbert_jax.data.listing import VALID_WORDS, ListedFile, split_words
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError

_SPLIT_OF = {"train": "train", "training": "train", "test": "test"} | dict.fromkeys(
    VALID_WORDS, "valid"
)
_MOST_NAMED = 5


def of_one_split(
    files: list[ListedFile], name: str, key: str, is_corpus: bool = False
) -> list[ListedFile]:
    """The files of the split that `key` stands for, if `name` is a folder with splits."""
    folder, wanted = storage.source_path(name), split_words(key)
    with storage.failures("open", folder):
        is_folder = folder.is_dir()
    if is_corpus and not is_folder and glob.has_magic(name):
        _check_glob(files, name, key)
    if not is_folder or folder.name.lower() in _SPLIT_OF:
        return files
    names = {file: str(file.path).removeprefix(f"{folder}/") for file in files}
    splits = {file: _splits_in(own) for file, own in names.items()}
    found = set().union(*splits.values())
    # The title of one novel among many may have such a word too.
    are_titles = 2 * sum(map(bool, splits.values())) <= len(files) and not any(
        re.match(rf"({'|'.join(_SPLIT_OF)})([./]|-\d|$)", own.lower()) for own in names.values()
    )
    if not found or (is_corpus and (len(found) == 1 or are_titles)):
        return files

    chosen = [file for file in files if _SPLIT_OF[wanted[0]] in splits[file]]
    remedy = "Name the files, or set data.splits=all to take them all."
    if not chosen:
        raise UserError(f"{key}: {folder} has other splits, but no {wanted[0]} file. {remedy}")
    # Downloads also hold the sources of their splits, such as CoLA's original/raw/*_train.tsv.
    exact = re.compile(rf"({'|'.join(wanted)})(_(mis)?matched)?(\.\w+)*", re.IGNORECASE)
    named = [file for file in chosen if exact.fullmatch(names[file])]
    alike = [splits[file] for file in files if file.path.suffix == chosen[0].path.suffix]
    if (is_corpus or not named) and 2 * sum(map(bool, alike)) <= len(alike):
        raise UserError(
            f"{key}: {names[chosen[0]]} is named like a split, but its neighbours are not. {remedy}"
        )
    used = named if named and not is_corpus else chosen
    # A corpus may have any other text beside its splits, and a task's folder has notes.
    others = sorted(set(files if is_corpus else chosen) - set(used), key=names.__getitem__)
    left_out = f", and not {_listed([names[x] for x in others])}" if others else ""
    log.info(
        f"{key}: of the files in {folder}, using {_listed([names[x] for x in used])}{left_out}."
    )
    return used


def _check_glob(files: list[ListedFile], name: str, key: str) -> None:
    """Narrowing a glob would overrule the user, so one that mixes splits is refused."""
    pattern = re.compile(rf"({'|'.join(_SPLIT_OF)})(\.|-\d|$)")
    matches = (pattern.match(file.path.name.lower()) for file in files)
    if len(found := sorted({_SPLIT_OF[match[1]] for match in matches if match})) > 1:
        raise UserError(
            f"{key}: {name} matches the splits {' and '.join(found)}. Name their folder or one "
            "split's files, or set data.splits=all to take them all."
        )


def _splits_in(name: str) -> set[str]:
    return {_SPLIT_OF[word] for word in re.findall("[a-z]+", name.lower()) if word in _SPLIT_OF}


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")
