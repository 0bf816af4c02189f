"""Reads tensors from safetensors and PyTorch files, whole or sharded. No file can run code."""

import argparse
import contextlib
import pickle
import shutil
import tarfile
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import ml_dtypes
import numpy as np
import safetensors

from spanbert_jax.config.registry import ARCHITECTURES
from spanbert_jax.models.weights import Weights
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.runtime.model_folder import ModelFolder

ARCHIVES = (".tar.gz", ".tgz", ".tar")
AUTHORS_FILE = "model.pt"  # SpanBERT's with both heads, which comes without a config.

_FILE_NAMES = ("model.safetensors", "pytorch_model.bin", AUTHORS_FILE)
_MOST_UNPACKED_BYTES = 2**35
_FLOATS = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": ml_dtypes.bfloat16}
# A fairseq checkpoint keeps these beside its weights. They are read into inert stand-ins.
_FAIRSEQ_CLASSES = (
    "fairseq.meters.AverageMeter",
    "fairseq.meters.StopwatchMeter",
    "fairseq.meters.TimeMeter",
)


@contextlib.contextmanager
def unpacked(archive: storage.Path) -> Iterator[str]:
    """A temporary folder with the archive's plain files, side by side."""
    with tempfile.TemporaryDirectory() as folder:
        with storage.failures("unpack", archive), archive.open("rb") as file:
            try:
                with tarfile.open(fileobj=file, mode="r|*") as tar:
                    _unpack(tar, Path(folder), archive)
            except (tarfile.TarError, EOFError, zlib.error) as error:
                raise _damaged(archive, error) from error
        yield folder


def _unpack(tar: tarfile.TarFile, folder: Path, archive: storage.Path) -> None:
    size = 0
    for member in tar:
        path, size = folder / Path(member.name).name, size + member.size
        if not member.isfile() or path.name.startswith("."):
            continue
        if size > _MOST_UNPACKED_BYTES or path.exists():
            raise UserError(
                f"{archive} holds several models, or more than {_MOST_UNPACKED_BYTES >> 30} GiB. "
                "Unpack it, and name the model's folder."
            )
        with open(path, "wb") as target:
            shutil.copyfileobj(tar.extractfile(member), target)  # type: ignore[arg-type]


def read_folder(folder: ModelFolder) -> Weights:
    for file_name in _FILE_NAMES:
        if path := folder.find(file_name):
            return read_file(path)
        if index := folder.find(f"{file_name}.index.json"):
            tensors = {}
            for shard in sorted(set(storage.read_json(index).get("weight_map", {}).values())):
                if (path := folder.find(shard)) is None:
                    raise folder.lacks(f"the shard {shard}")
                tensors.update(read_file(path))
            return tensors
    raise folder.lacks(f"weights ({', '.join(_FILE_NAMES)})")


def read_file(path: storage.Path) -> Weights:
    """The floating-point tensors. The others are index buffers, such as `position_ids`."""
    with storage.failures("read", path):
        return _read_safetensors(path) if path.suffix == ".safetensors" else _read_pytorch(path)


def _read_safetensors(path: storage.Path) -> Weights:
    def read(name: str) -> np.ndarray:
        # The pages of an open file count as memory, so each tensor opens it anew.
        with safetensors.safe_open(path, "numpy") as file:
            return file.get_tensor(name)

    try:
        if storage.is_remote(path):
            return {
                name: np.frombuffer(x["data"], _FLOATS[x["dtype"]]).reshape(x["shape"])
                for name, x in safetensors.deserialize(path.read_bytes())
                if x["dtype"] in _FLOATS
            }
        with safetensors.safe_open(path, "numpy") as file:
            types = {name: file.get_slice(name).get_dtype() for name in file.offset_keys()}
        return {name: read(name) for name, dtype in types.items() if dtype in _FLOATS}
    except safetensors.SafetensorError as error:
        raise _damaged(path, error) from error


def _read_pytorch(path: storage.Path) -> Weights:
    try:
        import torch
    except ImportError:
        raise UserError(
            f"{path} is a PyTorch file. Reading it needs the torch extra: pip install torch."
        ) from None
    declared = [x for name in ARCHITECTURES.entries for x in ARCHITECTURES[name].pickled_classes]
    stand_ins = [(type("StandIn", (), {}), name) for name in (*_FAIRSEQ_CLASSES, *declared)]
    try:
        with (
            path.open("rb") as file,
            torch.serialization.safe_globals([argparse.Namespace, *stand_ins]),
        ):
            content = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise UserError(
            f"{path} is damaged, or holds objects other than weights, which are never unpickled. "
            "Download it again, or save its state_dict alone."
        ) from error
    except Exception as error:  # Damage shows up as almost any exception.
        raise _damaged(path, error) from error
    if not isinstance(content, dict):
        raise UserError(f"{path} holds no named weights. Save the model's state_dict.")
    return {
        name: tensor.detach().float().numpy()
        for name, tensor in content.get("model", content).items()
        if torch.is_tensor(tensor) and tensor.is_floating_point()
    }


def _damaged(path: storage.Path, error: Exception) -> UserError:
    return UserError(
        f"{path} is damaged or cut short ({str(error)[:100]}). Download it again; a clone needs "
        "`git lfs pull`."
    )
