"""The guard that every output passes through, so that no command costs the user a file.

- An input or a model's file is never replaced.
- A command may replace its own earlier output, unless that has been edited.
- Any other existing file is replaced only with `--overwrite`.
- A suffix is honoured or refused.

A command calls `check_file`, `check_folder` or `check_reports` before its costly work, and writes
with `write_file`, `write_folder` or `write_report`. These check again, since a file may have
appeared in the meantime.
"""

import contextlib
import dataclasses
import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping
from contextvars import ContextVar

from spanbert_jax.runtime import ledger, storage, suffixes
from spanbert_jax.runtime.console import format_count, log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.model_folder import model_containing
from spanbert_jax.runtime.suffixes import ContentType

# An output folder holds a file of this name until all its other files have been written.
UNFINISHED = "UNFINISHED"
_UNFINISHED_TEXT = b"Files are missing. Run the command that wrote this folder again.\n"
_REPORT_RECORDS = ".reports"

Content = bytes | Iterable[bytes]


@dataclasses.dataclass(frozen=True)
class _Policy:
    """Who is writing, whether `--overwrite` was given, and the real paths of the inputs."""

    author: ledger.Author = ledger.Author("python")
    overwrite: bool = False
    inputs: frozenset[str] = frozenset()


_POLICY = ContextVar("output_policy", default=_Policy())  # noqa: B039, as it is frozen.


@contextlib.contextmanager
def guard(
    command: str, overwrite: bool = False, inputs: Iterable[storage.PathLike] = (), source: str = ""
) -> Iterator[None]:
    """Set the rules for replacing existing files that apply to outputs written in this block.

    Args:
        command: The subcommand's name. Only files that it wrote count as its earlier output.
        overwrite: Whether other existing files may be replaced too.
        inputs: The files and folders that the command reads, which are never replaced.
        source: If set, only what the command made from this source counts as its earlier output.
    """
    real_inputs = frozenset(map(storage.real_path, inputs))
    token = _POLICY.set(_Policy(ledger.Author(command, source), overwrite, real_inputs))
    try:
        yield
    finally:
        _POLICY.reset(token)


def check_file(path: storage.Path, content_type: ContentType | None = None) -> None:
    """Check, before any costly work, that an output file may and can be written.

    A `UserError` is raised if the path holds a file that must be kept, is not writable, or has a
    suffix that contradicts `content_type`. Pass None if the output's format is not known yet.
    """
    with storage.explain_failures("write to", path):
        _check_replaceable(path)
    suffixes.check_suffix(path, content_type)
    storage.check_can_create(path)


def write_file(path: storage.Path, content: Content, content_type: ContentType) -> None:
    """Write an output file atomically, compressed if its name ends in .gz, .bz2, .xz or .zst.

    Args:
        path: The file that the user named.
        content: The uncompressed bytes, whole or as a stream of chunks.
        content_type: The format of the content, which the path's suffix must not contradict.
    """
    suffixes.check_suffix(path, content_type)
    with storage.explain_failures("write to", path):
        _check_replaceable(path)

    def chunks_then_check() -> Iterator[bytes]:
        yield from suffixes.compress_for(path, _as_chunks(content))
        _check_replaceable(path)  # A stream of predictions can take hours.

    _write_and_record(path, chunks_then_check())


def check_folder(folder: storage.Path, is_model: bool = False) -> None:
    """Raise a `UserError` if an output folder is not writable or holds files that must be kept.

    Args:
        folder: The folder that the user named.
        is_model: Whether the output is itself a model, which may replace an earlier export.
    """
    with storage.explain_failures("write to", folder):
        _check_existing_files(folder, is_model)
    storage.check_can_create(folder / UNFINISHED)


def write_folder(
    folder: storage.Path, files: Mapping[str, Content], is_model: bool = False
) -> None:
    """Write files into an output folder, and delete what the same command wrote there before.

    The files are written in order and removed in reverse order, so put last the one without which
    nothing reads the folder. Other files, including those made from another source, are never
    deleted: `--overwrite` replaces those that have the name of a new file, and leaves the rest.

    Args:
        folder: The folder that the user named.
        files: The content of each file, by its path within the folder.
        is_model: Whether the output is itself a model, which may replace an earlier export.
    """
    marker = folder / UNFINISHED
    with storage.explain_failures("write to", folder):
        earlier, foreign = _check_existing_files(folder, is_model)
        for name in sorted(files.keys() - earlier):
            _check_replaceable(folder / name, protect_models=not is_model)
    # The offsets in a brat .ann file that stays would mean nothing without its text.
    annotated = {name.removesuffix(".ann") + ".txt" for name in foreign if name.endswith(".ann")}
    obsolete = earlier - files.keys() - annotated - {UNFINISHED}
    _write_and_record(marker, _UNFINISHED_TEXT)
    for name in [*reversed(list(files)), *sorted(obsolete)]:
        if name in earlier:
            storage.remove(folder / name)
    for name, content in files.items():
        _write_and_record(folder / name, content)
    storage.remove(marker)
    if kept := sorted((foreign | earlier) - obsolete - files.keys() - {UNFINISHED}):
        log.warning(
            f"{folder} still holds {format_count(len(kept), 'other file')}, such as {kept[0]}. "
            "Move them away if they should not be read together with this output."
        )


def check_reports(workdir: storage.Path, names: Iterable[str]) -> None:
    """Raise a `UserError` if writing these tables or plots would replace a user's file.

    `names` are file names within `workdir`. An existing file may be replaced if this package wrote
    it and it is unedited, or if `--overwrite` was given.
    """
    for name in names:
        path = workdir / name
        with storage.explain_failures("write to", path):
            _check_not_protected(path)
            if path.exists() and not _report_record(path, storage.file_digest(path)).exists():
                _require_overwrite(path, "choose another --workdir")


def write_report(path: storage.Path, content: bytes) -> None:
    """Write a table or a plot into a work directory, unless that would replace a user's file.

    Several machines may share a work directory and write the same report at once. So each version
    is recorded as an empty file in the directory itself, and not in this machine's cache.
    """
    check_reports(path.parent, [path.name])
    record = _report_record(path, hashlib.sha256(content).hexdigest())
    with storage.explain_failures("write to", path.parent):
        if not record.exists():
            storage.write_bytes(record, b"")
    storage.write_bytes(path, content)


def _report_record(path: storage.Path, digest: str) -> storage.Path:
    """Return the path of the empty marker file which records that we wrote a table or plot.

    `path` is that table or plot, and `digest` is the SHA-256 digest of its content.
    """
    return path.parent / _REPORT_RECORDS / f"{path.name}.{digest[:32]}"


def _write_and_record(path: storage.Path, content: Content) -> None:
    """Write a file atomically, and note its digest and the running command in the cache.

    A later run of the command can then tell that the file is its own output, and replace it.
    """

    def chunks_then_record() -> Iterator[bytes]:
        digest = hashlib.sha256()
        for chunk in _as_chunks(content):
            digest.update(chunk)
            yield chunk
        ledger.record(path, digest.hexdigest(), _POLICY.get().author)

    storage.write_bytes(path, chunks_then_record())


def _as_chunks(content: Content) -> Iterable[bytes]:
    """Wrap a single `bytes` object in a list, and return an iterable of chunks unchanged."""
    return [content] if isinstance(content, bytes) else content


def _check_replaceable(path: storage.Path, protect_models: bool = True) -> None:
    """Raise a `UserError` if writing an output at `path` would replace a file that must be kept.

    A file may be replaced if it is the running command's unedited earlier output, or with
    `--overwrite`. An input never may, and nor may a model's file if `protect_models` is true.
    """
    _check_not_protected(path, protect_models=protect_models)
    if path.exists() and ledger.author_of(path) != _POLICY.get().author:
        _require_overwrite(path, "choose another name")


def _check_not_protected(
    path: storage.Path, is_folder: bool = False, protect_models: bool = True
) -> None:
    """Raise a `UserError` for an output path that may not be written even with `--overwrite`.

    That is an input of the command, a link, a device, or, if `protect_models` is true, a file of a
    saved model. `is_folder` says whether the output is a folder, which an existing path must match.
    """
    real, inputs = storage.real_path(path), _POLICY.get().inputs
    if real in inputs or (is_folder and any(name.startswith(f"{real}/") for name in inputs)):
        raise UserError(
            f"{path} is an input of this command, or holds one, so it is never replaced. Choose "
            "another name for the output."
        )
    if protect_models and (model := model_containing(storage.Path(real))):
        raise UserError(
            f"{path} is a file of the model in {model}, so it is never replaced. Choose another "
            "name for the output."
        )
    is_special = os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path))
    if os.path.islink(path) or is_special:
        raise UserError(
            f"{path} is a link or a device, not a plain file or folder. Choose another name for "
            "the output."
        )
    if path.exists() and path.is_dir() != is_folder:
        found, needed = ("file", "folder") if is_folder else ("folder", "file")
        raise UserError(
            f"{path} is a {found}, but this command writes a {needed}. Name a {needed} as the "
            "output."
        )


def _check_existing_files(folder: storage.Path, is_model: bool) -> tuple[set[str], set[str]]:
    """Raise a `UserError` unless the running command may write its output into a folder.

    Otherwise return two sets of relative paths: the command's earlier output, which may be deleted,
    and all other files. `is_model` says that the output is a model, which may replace any earlier
    export.
    """
    _check_not_protected(folder, is_folder=True)
    suffixes.check_folder_suffix(folder)
    author = _POLICY.get().author
    may_replace_model = is_model and _is_earlier_export(folder)
    earlier, foreign = set(), set()
    for name in _visible_files(folder):
        path = folder / name
        model = model_containing(path)
        if model and not (may_replace_model and (model == folder or ledger.author_of(path))):
            raise UserError(
                f"{folder} holds the files of the model in {model}, which are never replaced. "
                "Choose a new or empty folder for the output."
            )
        file_author = ledger.author_of(path)
        if file_author != author:
            _require_overwrite(path, "choose a new or empty folder")
        # Weights that were left from another model could be read together with the new ones.
        is_old_export = is_model and file_author and file_author.command == author.command
        if file_author == author or is_old_export:
            earlier.add(name)
        else:
            foreign.add(name)
    return earlier, foreign


def _is_earlier_export(folder: storage.Path) -> bool:
    """Return whether the running command wrote the model in a folder, or had begun to."""
    signs = (path for path in (folder / "config.json", folder / UNFINISHED) if path.exists())
    authors = filter(None, map(ledger.author_of, signs))
    return any(author.command == _POLICY.get().author.command for author in authors)


def _visible_files(folder: storage.Path, prefix: str = "") -> Iterator[str]:
    """Yield the relative paths of all files under a folder, except hidden ones such as `.git`.

    `prefix` is put before each path.
    """
    for path in sorted(folder.iterdir()) if folder.exists() else ():
        if path.name.startswith("."):
            continue
        if path.is_dir() and not os.path.islink(path):
            yield from _visible_files(path, f"{prefix}{path.name}/")
        else:
            yield prefix + path.name


def _require_overwrite(path: storage.Path, alternative: str) -> None:
    """Raise a `UserError` that says `path` already exists, unless `--overwrite` was given.

    `alternative` tells the user how to keep the file, such as "choose another name".
    """
    policy = _POLICY.get()
    if not policy.overwrite:
        source = " from the same source" if policy.author.source else ""
        raise UserError(
            f"{path} already exists, and this command did not write it{source} or it has been "
            f"edited since. To keep it, {alternative}. To allow replacing it, add --overwrite."
        )
