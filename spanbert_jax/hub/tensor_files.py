"""Reads tensors from safetensors and PyTorch files, whole or sharded, without running any code."""

import argparse
import contextlib
import pickle
import shutil
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import ml_dtypes
import numpy as np
import safetensors

from spanbert_jax.config.registry import ARCHITECTURES
from spanbert_jax.models.weights import Weights
from spanbert_jax.runtime import storage, temporary
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.model_folder import ModelFolder

ARCHIVES = (".tar.gz", ".tgz", ".tar")
AUTHORS_FILE = "model.pt"  # The published SpanBERT with both heads. It comes without a config.

_FILE_NAMES = ("model.safetensors", "pytorch_model.bin", AUTHORS_FILE)
_MAX_UNPACKED_BYTES = 2**35
_FLOAT_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": ml_dtypes.bfloat16}
# A fairseq checkpoint holds such objects beside its weights. They are read into empty classes.
_FAIRSEQ_CLASSES = (
    "fairseq.meters.AverageMeter",
    "fairseq.meters.StopwatchMeter",
    "fairseq.meters.TimeMeter",
)


@contextlib.contextmanager
def unpack_archive(archive: storage.Path) -> Iterator[str]:
    """Yield a temporary folder that holds a tar archive's regular files, without subfolders."""
    with temporary.scratch_folder() as folder:
        with storage.explain_failures("unpack", archive), archive.open("rb") as file:
            try:
                with tarfile.open(fileobj=file, mode="r|*") as tar:
                    _unpack(tar, folder, archive)
            except (tarfile.TarError, EOFError, zlib.error) as error:
                raise _damaged_file_error(archive, error) from error
        yield str(folder)


def _unpack(tar: tarfile.TarFile, folder: Path, archive: storage.Path) -> None:
    """Copy the regular files of an open archive into `folder`, skipping hidden ones."""
    size = 0
    for member in tar:
        path = folder / Path(member.name).name
        size += member.size
        if not member.isfile() or path.name.startswith("."):
            continue
        if size > _MAX_UNPACKED_BYTES or path.exists():
            raise UserError(
                f"{archive} holds several models, or more than {_MAX_UNPACKED_BYTES >> 30} GiB. "
                "Unpack it yourself, and give the path of the model's folder."
            )
        with open(path, "wb") as target:
            shutil.copyfileobj(tar.extractfile(member), target)  # type: ignore[arg-type]


def read_folder(folder: ModelFolder) -> Weights:
    """Read the tensors of a model's folder, from a single file or from the shards of an index."""
    for file_name in _FILE_NAMES:
        if path := folder.find(file_name):
            return read_file(path)
        if index := folder.find(f"{file_name}.index.json"):
            tensors = {}
            for shard in sorted(set(storage.read_json(index).get("weight_map", {}).values())):
                if (path := folder.find(shard)) is None:
                    raise folder.missing_file_error(f"the shard {shard}")
                tensors.update(read_file(path))
            return tensors
    raise folder.missing_file_error(f"weights ({', '.join(_FILE_NAMES)})")


def read_file(path: storage.Path) -> Weights:
    """Read the floating-point tensors of a safetensors or PyTorch file.

    Other tensors are left out, since they are index buffers such as `position_ids`.
    """
    with storage.explain_failures("read", path):
        return _read_safetensors(path) if path.suffix == ".safetensors" else _read_pytorch(path)


def _read_safetensors(path: storage.Path) -> Weights:
    """Read the floating-point tensors of a safetensors file, which may be in a bucket."""

    def read(name: str) -> np.ndarray:
        """Read one tensor, by its name, from the local safetensors file."""
        # The pages of an open file count as memory, so it is opened again for each tensor.
        with safetensors.safe_open(path, "numpy") as file:
            return file.get_tensor(name)

    try:
        if storage.is_remote(path):
            return {
                name: np.frombuffer(entry["data"], _FLOAT_TYPES[entry["dtype"]]).reshape(
                    entry["shape"]
                )
                for name, entry in safetensors.deserialize(path.read_bytes())
                if entry["dtype"] in _FLOAT_TYPES
            }
        with safetensors.safe_open(path, "numpy") as file:
            types = {name: file.get_slice(name).get_dtype() for name in file.offset_keys()}
        return {name: read(name) for name, dtype in types.items() if dtype in _FLOAT_TYPES}
    except safetensors.SafetensorError as error:
        raise _damaged_file_error(path, error) from error


def _read_pytorch(path: storage.Path) -> Weights:
    """Read the floating-point tensors of a PyTorch file, with PyTorch's safe unpickler."""
    try:
        import torch
    except ImportError:
        raise UserError(
            f"{path} is a PyTorch file. Reading it needs the torch extra: pip install torch."
        ) from None
    class_names = list(_FAIRSEQ_CLASSES)
    for architecture in ARCHITECTURES.entries:
        class_names += ARCHITECTURES[architecture].pickled_classes
    placeholders = [(type("Placeholder", (), {}), name) for name in class_names]
    try:
        with (
            path.open("rb") as file,
            torch.serialization.safe_globals([argparse.Namespace, *placeholders]),
        ):
            content = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise UserError(
            f"{path} is damaged, or holds objects other than weights, which are never unpickled. "
            "Download it again, or save its state_dict alone."
        ) from error
    except Exception as error:  # Damage shows up as almost any exception.
        raise _damaged_file_error(path, error) from error
    if not isinstance(content, dict):
        raise UserError(
            f"{path} holds no named weights. Save the model's state_dict, and use that file."
        )
    return {
        name: tensor.detach().float().numpy()
        for name, tensor in content.get("model", content).items()
        if torch.is_tensor(tensor) and tensor.is_floating_point()
    }


def _damaged_file_error(path: storage.Path, error: Exception) -> UserError:
    """Return the error for a file of weights that cannot be parsed."""
    return UserError(
        f"{path} is damaged or cut short ({str(error)[:100]}). Download it again. If it is in "
        "a git clone, run `git lfs pull`."
    )
