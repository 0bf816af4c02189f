"""Finds a model's files, whether the model is a folder (local or `gs://`) or a name on the hub."""

import itertools
import os
import re

from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.hub import HubModel

HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_FILE_SUFFIXES = (".txt", ".json", ".model", ".bin", ".pt", ".safetensors")
# What a work directory, a Hugging Face folder or an ONNX export holds beside its config.json.
_PART_OF_A_MODEL = re.compile(
    r"checkpoints|origin|tensorboard|\d+_\w+|metrics\.jsonl|README\.md|(vocab|merges)\.txt"
    r"|(results|intervals|vocab|modules|tokenizer|special_tokens_map|added_tokens|.*config.*)\.json"
    r"|.*\.(safetensors|bin|pt|pth|h5|msgpack|model|index\.json|onnx|onnx[._]data)"
)


class ModelFolder:
    """The files of a model that the user named by a folder or by its name on the hub.

    Attributes:
        name: The name as the user gave it.
        path: The folder, or None for a model on the Hugging Face hub.
    """

    def __init__(self, name: storage.PathLike) -> None:
        """Locate a model by its folder or hub name, and raise a `UserError` if it is neither."""
        self.name = os.fspath(name)
        self._hub = HubModel(self.name)
        path = storage.source_path(name)
        with storage.explain_failures("open", path):
            self.path = path if path.is_dir() else None
        could_be_on_hub = HUB_NAME.fullmatch(self.name) and not self.name.endswith(_FILE_SUFFIXES)
        if self.path is None and not could_be_on_hub:
            raise UserError(f"{path} does not exist. Check the path.")

    def find(self, file_name: str) -> storage.Path | None:
        """Return the path of one of the model's files, or None if the model has no such file.

        The file is downloaded first if the model is on the Hugging Face hub.
        """
        if self.path is None:
            downloaded = self._hub.find(file_name)
            return storage.Path(downloaded) if downloaded else None
        with storage.explain_failures("open", self.path):
            return self.path / file_name if (self.path / file_name).exists() else None

    def missing_file_error(self, missing: str) -> UserError:
        """Return the error to raise when the model lacks something, such as "a config.json"."""
        if self.path is None:
            return UserError(
                f"{self.name} is not a folder, and the Hugging Face hub has no model of that name "
                f"with {missing}. Check the path or name; a private model needs `hf auth login`."
            )
        return UserError(f"{self.path} lacks {missing}. Check that it is the model's folder.")


def holds_a_run(folder: storage.Path) -> bool:
    """Return whether a folder is a training run's work directory, not a Hugging Face folder."""
    with storage.explain_failures("open", folder):
        record = folder / "config.json"
        return record.exists() and "data_digest" in storage.read_json(record)


def model_containing(path: storage.Path) -> storage.Path | None:
    """Return the folder of the model that would read `path` as one of its files, or None."""
    for child, folder in itertools.pairwise([path, *path.parents]):
        if _PART_OF_A_MODEL.fullmatch(child.name) and (folder / "config.json").exists():
            return folder
    return None
