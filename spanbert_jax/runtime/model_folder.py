"""Finds a model's files, whether it is a folder (local or `gs://`) or a name on the hub."""

import os
import re

from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.hub import HubModel

HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_FILE_SUFFIXES = (".txt", ".json", ".model", ".bin", ".pt", ".safetensors")


class ModelFolder:
    def __init__(self, name: storage.PathLike) -> None:
        self.name = os.fspath(name)
        self._hub = HubModel(self.name)
        path = storage.source_path(name)
        with storage.failures("open", path):
            self.path = path if path.is_dir() else None
        could_be_on_hub = HUB_NAME.fullmatch(self.name) and not self.name.endswith(_FILE_SUFFIXES)
        if self.path is None and not could_be_on_hub:
            raise UserError(f"{path} does not exist. Check the path.")

    def find(self, file_name: str) -> storage.Path | None:
        if self.path is None:
            found = self._hub.find(file_name)
            return storage.Path(found) if found else None
        with storage.failures("open", self.path):
            return self.path / file_name if (self.path / file_name).exists() else None

    def lacks(self, what: str) -> UserError:
        if self.path is None:
            return UserError(
                f"{self.name} is not a folder, and the Hugging Face hub has no model of that name "
                f"with {what}. Check the path or name; a private model needs `hf auth login`."
            )
        return UserError(f"{self.path} lacks {what}. Check the path.")


def holds_a_run(folder: storage.Path) -> bool:
    """A work directory has a config.json, but so has a Hugging Face folder."""
    with storage.failures("open", folder):
        record = folder / "config.json"
        return record.exists() and "data_digest" in storage.read_json(record)
