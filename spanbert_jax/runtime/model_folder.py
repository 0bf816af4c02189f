"""Finds a model's files, whether it is a folder (local or `gs://`) or a name on the hub."""

import os
import re

from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError, is_io_error

HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_FILE_SUFFIXES = (".txt", ".json", ".model", ".bin", ".pt", ".safetensors")
# The hub does not tell a missing model from a private one.
_NOT_THERE = (401, 403, 404)


class ModelFolder:
    def __init__(self, name: storage.PathLike) -> None:
        self.name = os.fspath(name)
        path = storage.source_path(name)
        with storage.failures("open", path):
            self.path = path if path.is_dir() else None
        could_be_on_hub = HUB_NAME.fullmatch(self.name) and not self.name.endswith(_FILE_SUFFIXES)
        if self.path is None and not could_be_on_hub:
            raise UserError(f"{path} does not exist. Check the path.")

    def find(self, file_name: str) -> storage.Path | None:
        if self.path is None:
            return self._download(file_name)
        with storage.failures("open", self.path):
            return self.path / file_name if (self.path / file_name).exists() else None

    def lacks(self, what: str) -> UserError:
        if self.path is None:
            return UserError(
                f"{self.name} is not a folder, and the Hugging Face hub has no model of that name "
                f"with {what}. Check the path or name; a private model needs `hf auth login`."
            )
        return UserError(f"{self.path} lacks {what}. Check the path.")

    def _download(self, file_name: str) -> storage.Path | None:
        from huggingface_hub import errors, hf_hub_download

        try:
            return storage.Path(hf_hub_download(self.name, file_name))
        except Exception as error:
            if not is_io_error(error):
                raise
            status = _http_status(error)
            # Offline, a model that was used before lacks just the files that it never had.
            is_offline = status is None and isinstance(error, errors.LocalEntryNotFoundError)
            if status in _NOT_THERE or (is_offline and _is_cached(self.name)):
                return None
            raise UserError(
                f"{self.name} is not a folder, and the Hugging Face hub cannot be reached "
                f"({status or type(error).__name__}). Check the network, or give a folder."
            ) from error


def _http_status(error: BaseException | None) -> int | None:
    if error is None:
        return None
    response = getattr(error, "response", None)
    return _http_status(error.__cause__) if response is None else response.status_code


def _is_cached(name: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    known_files = ("config.json", "tokenizer.json", "vocab.txt")
    return any(isinstance(try_to_load_from_cache(name, file), str) for file in known_files)
