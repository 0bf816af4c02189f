"""The layout of a checkpoint, and reading one with a check that it is whole."""

import contextlib
import errno
import itertools
import json
import re
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from jaxtyping import Array, UInt32

from spanbert_jax.models.weights import Weights, by_name
from spanbert_jax.runtime import hosts, storage
from spanbert_jax.runtime.errors import RunError, UserError, is_io_error, status_of, system_error_in
from spanbert_jax.training.step import TrainState

FORMAT_VERSION = 2
RETRY_SECONDS = 1.0

# How TensorStore says that it could not get at the data, as opposed to the data being wrong.
_UNREACHABLE = (
    "UNAVAILABLE",
    "ABORTED",
    "DEADLINE_EXCEEDED",
    "PERMISSION_DENIED",
    "UNAUTHENTICATED",
)
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR)
_ADAM_MOMENTS = {"mu": "first_moments", "nu": "second_moments"}


class Best(NamedTuple):
    """The checkpoint that a run stands for, and its validation."""

    step: int
    figures: dict[str, Any]


class Record(NamedTuple):
    """Stored with each checkpoint."""

    sums: dict[str, int]
    best: Best | None
    version: int = FORMAT_VERSION

    def to_json(self) -> dict[str, Any]:
        best = self.best and self.best._asdict()
        return {"format_version": self.version, "sums": self.sums, "best": best}


class DamagedCheckpoint(UserError):
    pass


def finished_steps(folder: storage.Path) -> list[int]:
    with storage.failures("list", folder):
        if not folder.exists():
            return []
        numbered = [path for path in folder.iterdir() if path.name.isdigit()]
        # On a disk the final rename marks a save as finished; in a bucket a marker file does.
        finished = [
            path
            for path in numbered
            if not storage.is_remote(path) or (path / "commit_success.txt").exists()
        ]
    return sorted(int(path.name) for path in finished)


def as_saved(state: TrainState) -> dict[str, Any]:
    """The optimiser's arrays go by the names of their fields, whatever chain Optax has them in."""
    arrays = {name: _as_plain(x) for name, x in _named_leaves(state.optimizer).items() if x.size}
    parts = {"step": state.step, "params": state.params}
    return parts | {"optimizer": arrays} if arrays else parts


def read_state(folder: storage.Path, step: int, like: TrainState) -> TrainState:
    """Into the shardings of `like`, which has the shapes."""
    leaves = _named_leaves(like.optimizer)
    if hosts.on_leader(lambda: _version_of(folder, step)) == 1:
        moments = dict.fromkeys(_ADAM_MOMENTS.values(), like.params)
        saved = read_checkpoint(folder, step, {"step": like.step, "params": like.params, **moments})
        saved["optimizer"] = {name: _from_version_1(name, saved) for name in leaves}
    else:
        saved = read_checkpoint(folder, step, as_saved(like))

    def restored(name: str, shape: jax.ShapeDtypeStruct) -> Array:
        if not shape.size:
            return jnp.zeros(shape.shape, shape.dtype, device=shape.sharding)
        array = saved["optimizer"][name]
        return jax.random.wrap_key_data(array, dtype=shape.dtype) if _is_key(shape) else array

    optimizer = jax.tree.unflatten(
        jax.tree.structure(like.optimizer), map(restored, leaves, leaves.values())
    )
    return TrainState(saved["step"], saved["params"], optimizer)


def read_checkpoint(folder: storage.Path, step: int, like: dict[str, Any]) -> dict[str, Any]:
    """Reads and verifies the parts of the state that `like` names, into its shardings."""
    try:
        return _read_verified(folder, step, like)
    except DamagedCheckpoint:
        time.sleep(RETRY_SECONDS)  # A fault of the storage can look like damage, but it passes.
        return _read_verified(folder, step, like)


def read_record(folder: storage.Path, step: int) -> Record:
    path = folder / str(step)
    with _as_damage(path):
        record = json.loads((path / "record" / "metadata").read_bytes())
        version = int(record["format_version"])
    storage.check_version({"format_version": version}, FORMAT_VERSION, path)
    with _as_damage(path):
        return Record(dict(record["sums"]), record["best"] and Best(**record["best"]), version)


def read_weights(folder: storage.Path, step: int) -> Weights:
    """The model's weights alone, on this host, whatever devices saved them."""
    path = folder / str(step)
    with _as_damage(path):
        shapes = array_handler().metadata(path / "state").tree["params"]
        like = jax.tree.map(lambda x: np.empty(x.shape, x.dtype), shapes)
    return by_name(read_checkpoint(folder, step, {"params": like})["params"])


def _read_verified(folder: storage.Path, step: int, like: dict[str, Any]) -> dict[str, Any]:
    path = folder / str(step)
    restored: dict[str, Any] = {}
    sums: dict[str, int] = {}

    def read() -> str | None:
        restore_args = ocp.checkpoint_utils.construct_restore_args(like)
        args = ocp.args.PyTreeRestore(like, restore_args=restore_args, partial_restore=True)
        try:
            sums.update(read_record(folder, step).sums)
            # Each host reads alone, so that one host's failure cannot strand the rest at a barrier.
            with _as_damage(path):
                _check_same_arrays(array_handler().metadata(path / "state").tree, like, path)
                restored.update(array_handler().restore(path / "state", args=args))
        except DamagedCheckpoint as error:
            return str(error)
        return None

    if problems := [problem for problem in hosts.together(read) if problem]:
        raise DamagedCheckpoint(problems[0])
    if any(int(checksum(restored[name])) != sums.get(name) for name in like):
        raise DamagedCheckpoint(f"The checkpoint {path} is damaged (its checksum does not match).")
    return restored


def array_handler() -> ocp.PyTreeCheckpointHandler:
    # By default each replica writes a part of every array, and each host a file of its own.
    once = ocp.type_handlers.ArrayHandler(use_replica_parallel=False, array_metadata_store=None)
    handlers = ocp.type_handlers.create_type_handler_registry(
        (jax.Array, once), (np.ndarray, ocp.type_handlers.NumpyHandler())
    )
    # Stacked layers make few arrays, so each can be a plain Zarr folder. That needs no shared
    # manifest, and so no conditional writes from the storage.
    return ocp.PyTreeCheckpointHandler(use_ocdbt=False, type_handler_registry=handlers)


@contextlib.contextmanager
def _as_damage(path: storage.Path) -> Iterator[None]:
    """Damage shows up as almost any exception, so it is what no failure of the storage explains."""
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError):
            raise
        if cause := _storage_failure(error):
            explained = storage.explain(cause, storage.is_remote(path))
            raise RunError(f"Cannot read {path}: {explained}") from error
        if isinstance(error, MemoryError) or status_of(error) == "RESOURCE_EXHAUSTED":
            raise
        finished_steps(path.parent)  # Raises if the storage as a whole has failed.
        problem = f"{type(error).__name__}: {str(error).strip()[:200]}"
        raise DamagedCheckpoint(f"The checkpoint {path} is damaged ({problem}).") from error


def _storage_failure(error: BaseException | None) -> BaseException | None:
    if error is None:
        return None
    code = system_error_in(error)
    is_missing = code in _NOT_THERE or isinstance(error, FileNotFoundError)
    has_failed = code or is_io_error(error) or status_of(error) in _UNREACHABLE
    return _storage_failure(error.__cause__) or (error if has_failed and not is_missing else None)


def _check_same_arrays(stored: dict[str, Any], like: dict[str, Any], path: storage.Path) -> None:
    """A user who edits their own head or optimiser must not be told that the run is damaged."""
    old, new = (
        {name: tuple(x.shape) for name, x in by_name({x: tree.get(x, {}) for x in like}).items()}
        for tree in (stored, like)
    )
    if differing := sorted(name for name in old | new if old.get(name) != new.get(name)):
        raise UserError(
            f"{path} was saved by another model or optimiser: {differing[0]} was "
            f"{old.get(differing[0], 'absent')}, and is now {new.get(differing[0], 'absent')}. "
            "Restore that code to resume the run, or choose another --workdir."
        )


def _version_of(folder: storage.Path, step: int) -> int:
    try:
        return read_record(folder, step).version
    except DamagedCheckpoint:
        return FORMAT_VERSION  # All hosts then find the damage together.


def _from_version_1(name: str, saved: dict[str, Any]) -> Array:
    """It holds AdamW's two moments, and every counter is the step."""
    moment = re.search(r"(?:^|\.)(mu|nu)\.(.+)", name)
    return by_name(saved[_ADAM_MOMENTS[moment[1]]])[moment[2]] if moment else saved["step"].copy()


def _named_leaves(tree: Any) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for path, leaf in jax.tree.leaves_with_path(tree):
        fields = tuple(part for part in path if not isinstance(part, jax.tree_util.SequenceKey))
        name = jax.tree_util.keystr(fields, simple=True, separator=".") or "array"
        repeats = (f"{name}-{number}" for number in itertools.count(2))
        named[next(x for x in itertools.chain([name], repeats) if x not in named)] = leaf
    return named


def _is_key(x: Any) -> bool:
    return jnp.issubdtype(x.dtype, jax.dtypes.prng_key)


def _as_plain(x: Any) -> Any:
    """A random key as its bits, for an array or for its shape."""
    if not _is_key(x):
        return x
    if isinstance(x, jax.Array):
        return jax.random.key_data(x)
    return jax.eval_shape(jax.random.key_data, x).update(sharding=x.sharding)


@jax.jit
def checksum(tree: Any) -> UInt32[Array, ""]:
    """The wrapping sum of all bit patterns, which no sharding can change."""
    bits = [x.view(f"uint{8 * min(x.dtype.itemsize, 4)}") for x in jax.tree.leaves(tree)]
    return jnp.stack([x.sum(dtype=jnp.uint32) for x in bits]).sum()
