"""Downloads from the Hugging Face hub, and makes do with its cache when the hub is out of reach."""

import contextlib
import functools
import os
import pathlib
import re
import urllib.parse

from spanbert_jax.runtime.errors import (
    RunError,
    UserError,
    first_line,
    http_status,
    is_io_error,
    is_transient,
)

DATASET = re.compile(r"hf://datasets/([^/@]+/[^/@]+)(?:@(refs/\w+/\w+|[^/]+))?(?:/(.*))?")
# The hub does not tell a missing model from a private one.
_NOT_THERE = (401, 403, 404)
_CACHED_DATASET = re.compile(r"/datasets--([^/]+?)--([^/]+)/snapshots/([0-9a-f]{40})/(.+)")


class NeverFetched(RunError):
    """The hub is out of reach, and the cache has neither a file nor a record of its absence."""


@functools.cache
def download_dataset(repository: str, revision: str, pattern: str) -> str:
    """Returns the pattern within the hub's cache, where it matches as on any disk."""
    from huggingface_hub import snapshot_download

    wanted = pattern.rstrip("/").replace("**/", "*") or "*"  # The hub's * also matches a slash.
    try:
        folder = snapshot_download(
            repository,
            repo_type="dataset",
            revision=urllib.parse.unquote(revision) or None,
            allow_patterns=[wanted, f"{wanted}/*"],
        )
    except Exception as error:
        if not is_io_error(error):
            raise
        raise (RunError if is_transient(error) else UserError)(
            f"Cannot download hf://datasets/{repository} ({first_line(error)}). Check the name "
            "and the network; a private or gated set needs `hf auth login`."
        ) from error
    return os.path.join(folder, pattern)


def dataset_name(path: os.PathLike[str]) -> str | None:
    """The name, with its commit, of a file that `download_dataset` has fetched."""
    found = _CACHED_DATASET.search(os.fspath(path))
    return found and "hf://datasets/{}/{}@{}/{}".format(*found.groups())


class HubModel:
    """Asks for each file once. After one failure it asks no more, so no retry is waited for."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._outage: Exception | None = None
        self.find = functools.cache(self._find)

    def _find(self, file_name: str) -> str | None:
        """The file's local path, or None if the model has no such file."""
        import huggingface_hub as hub

        if self._outage is None:
            try:
                hub.get_hf_file_metadata(hub.hf_hub_url(self.name, file_name))
                return hub.hf_hub_download(self.name, file_name)
            except Exception as error:
                if not is_io_error(error):
                    raise
                if http_status(error) in _NOT_THERE:
                    return self._refused(file_name)
                self._outage = error
        cached = hub.try_to_load_from_cache(self.name, file_name)
        if isinstance(cached, str):
            return cached
        if cached is None and not self._is_known_to_lack(file_name):
            cause = http_status(self._outage) or first_line(self._outage)
            raise NeverFetched(
                f"{self.name} is not a folder, its {file_name} was never fetched, and the Hugging "
                f"Face hub cannot be reached ({cause}). Run the command again with a network, or "
                "give a folder."
            ) from self._outage
        return None

    def _refused(self, file_name: str) -> str | None:
        """A private model that was fetched before still opens when its token has expired."""
        from huggingface_hub import try_to_load_from_cache

        if isinstance(cached := try_to_load_from_cache(self.name, file_name), str):
            return cached
        with contextlib.suppress(OSError):  # A cache that others share may be read-only.
            if marker := self._marker(file_name):
                marker.parent.mkdir(parents=True, exist_ok=True)
                marker.touch()
        return None

    def _is_known_to_lack(self, file_name: str) -> bool:
        import huggingface_hub as hub

        try:  # `hf download` leaves the list of all the model's files.
            return all(file.path != file_name for file in hub.get_cached_repo_tree(self.name))
        except hub.errors.CachedRepoTreeNotFoundError:
            return False

    def _marker(self, file_name: str) -> pathlib.Path | None:
        """Where the hub's cache notes an absent file. It does so itself only for some refusals."""
        from huggingface_hub import constants, file_download

        name = file_download.repo_folder_name(repo_id=self.name, repo_type="model")
        folder = pathlib.Path(constants.HF_HUB_CACHE, name)
        if not (revision := folder / "refs/main").exists():
            return None
        return folder / ".no_exist" / revision.read_text() / file_name
