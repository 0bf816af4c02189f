"""Downloads from the Hugging Face hub, and falls back on its cache when the hub is unreachable."""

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
# The hub answers alike for a missing model and a private one.
_NOT_FOUND_STATUSES = (401, 403, 404)
_CACHED_DATASET = re.compile(r"/datasets--([^/]+?)--([^/]+)/snapshots/([0-9a-f]{40})/(.+)")


class NeverFetched(RunError):
    """The hub is unreachable, and the cache has neither a file nor a record of its absence."""


@functools.cache
def download_dataset(repository: str, revision: str, pattern: str) -> str:
    """Download the files of a hub data set that match a pattern.

    Args:
        repository: The data set's name, as OWNER/NAME.
        revision: A URL-quoted commit or branch, or "" for the default branch.
        pattern: A file, folder or glob within the data set, or "" for all of it.

    Returns:
        The same pattern as a local path within the hub's cache.
    """
    from huggingface_hub import snapshot_download

    # The hub's * also matches a slash.
    hub_pattern = pattern.rstrip("/").replace("**/", "*") or "*"
    try:
        folder = snapshot_download(
            repository,
            repo_type="dataset",
            revision=urllib.parse.unquote(revision) or None,
            allow_patterns=[hub_pattern, f"{hub_pattern}/*"],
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
    """Return `hf://datasets/OWNER/NAME@COMMIT/PATH` for a file in the Hugging Face hub's cache.

    The result is None if `path` is not a downloaded file of a data set.
    """
    match = _CACHED_DATASET.search(os.fspath(path))
    return match and "hf://datasets/{}/{}@{}/{}".format(*match.groups())


class HubModel:
    """Downloads the files of one model on the hub, and asks for each only once.

    After one network failure it uses only the cache, so that nobody waits for more retries.
    """

    def __init__(self, name: str) -> None:
        """Prepare to download the files of the Hugging Face hub model `name`, on demand."""
        self.name = name
        self._outage: Exception | None = None
        self.find = functools.cache(self._find)

    def _find(self, file_name: str) -> str | None:
        """Download a file of a Hugging Face hub model, and return its local path.

        The result is None if the model has no such file. If the hub is unreachable, its local cache
        is used, and `NeverFetched` is raised if that knows nothing of the file.
        """
        import huggingface_hub as hub

        if self._outage is None:
            try:
                hub.get_hf_file_metadata(hub.hf_hub_url(self.name, file_name))
                return hub.hf_hub_download(self.name, file_name)
            except Exception as error:
                if not is_io_error(error):
                    raise
                if http_status(error) in _NOT_FOUND_STATUSES:
                    return self._find_after_refusal(file_name)
                self._outage = error
        cached = hub.try_to_load_from_cache(self.name, file_name)
        if isinstance(cached, str):
            return cached
        if cached is None and not self._is_known_to_lack(file_name):
            cause = http_status(self._outage) or first_line(self._outage)
            raise NeverFetched(
                f"{self.name} is not a folder, its {file_name} was never fetched, and the Hugging "
                f"Face hub cannot be reached ({cause}). Run the command again with a network "
                "connection, or give a local folder that holds the model."
            ) from self._outage
        return None

    def _find_after_refusal(self, file_name: str) -> str | None:
        """Return the cached path of a file for which the Hugging Face hub answered 401, 403 or 404.

        So a private model that was fetched before still opens when the user's token has expired. If
        there is no cached copy, mark the file as absent in the cache and return None.
        """
        from huggingface_hub import try_to_load_from_cache

        if isinstance(cached := try_to_load_from_cache(self.name, file_name), str):
            return cached
        with contextlib.suppress(OSError):  # A shared cache may be read-only.
            if marker := self._absence_marker(file_name):
                marker.parent.mkdir(parents=True, exist_ok=True)
                marker.touch()
        return None

    def _is_known_to_lack(self, file_name: str) -> bool:
        """Return whether the cached list of the model's files shows that it has no such file."""
        import huggingface_hub as hub

        try:  # `hf download` stores the list of all the model's files.
            return all(file.path != file_name for file in hub.get_cached_repo_tree(self.name))
        except hub.errors.CachedRepoTreeNotFoundError:
            return False

    def _absence_marker(self, file_name: str) -> pathlib.Path | None:
        """Return the path of the marker by which Hugging Face's cache notes that a file is absent.

        The result is None if the model is not cached. The hub's client writes this marker itself
        only for some kinds of refusal.
        """
        from huggingface_hub import constants, file_download

        name = file_download.repo_folder_name(repo_id=self.name, repo_type="model")
        folder = pathlib.Path(constants.HF_HUB_CACHE, name)
        if not (revision := folder / "refs/main").exists():
            return None
        return folder / ".no_exist" / revision.read_text() / file_name
