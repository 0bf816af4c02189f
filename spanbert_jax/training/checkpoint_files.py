"""The layout of a checkpoint on disk, and functions that read one and verify that it is intact."""

import contextlib
import errno
import functools
import json
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from jaxtyping import Array, UInt32

from spanbert_jax.migrations import checkpoint_version_1
from spanbert_jax.models.weights import Weights, flatten_params
from spanbert_jax.runtime import hosts, storage
from spanbert_jax.runtime.errors import RunError, UserError, errno_of, is_io_error, status_code_of
from spanbert_jax.training.sharded_step import TrainState

FORMAT_VERSION = 2
RETRY_SECONDS = 1.0

# With these statuses TensorStore says that it could not reach the data, not that the data is wrong.
_UNREACHABLE_STATUSES = (
    "UNAVAILABLE",
    "ABORTED",
    "DEADLINE_EXCEEDED",
    "PERMISSION_DENIED",
    "UNAUTHENTICATED",
)
_MISSING_FILE_ERRNOS = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR)


class BestCheckpoint(NamedTuple):
    """The step of a run's best checkpoint so far, and that checkpoint's validation metrics."""

    step: int
    metrics: dict[str, Any]


class Record(NamedTuple):
    """The JSON metadata that is stored with each checkpoint.

    Attributes:
      checksums: A checksum for each of the state's parts: `step`, `params` and `optimizer`.
      best: The run's best checkpoint up to this one, if it has been chosen.
      version: The version of the checkpoint format.
    """

    checksums: dict[str, int]
    best: BestCheckpoint | None
    version: int = FORMAT_VERSION

    def to_json(self) -> dict[str, Any]:
        """Return a checkpoint's metadata as JSON: format version, checksums and best step."""
        best = {"step": self.best.step, "figures": self.best.metrics} if self.best else None
        return {"format_version": self.version, "sums": self.checksums, "best": best}


class DamagedCheckpoint(UserError):
    """A checkpoint's files are missing or corrupt, although the storage itself works."""


def finished_steps(folder: storage.Path) -> list[int]:
    """Return the steps of the completely written checkpoints in a folder, in ascending order."""
    with storage.explain_failures("list", folder):
        if not folder.exists():
            return []
        numbered = [path for path in folder.iterdir() if path.name.isdigit()]
        # On a disk, the final rename marks a save as finished. In a bucket, a marker file does.
        finished = [
            path
            for path in numbered
            if not storage.is_remote(path) or (path / "commit_success.txt").exists()
        ]
    return sorted(int(path.name) for path in finished)


def to_checkpoint_tree(state: TrainState) -> dict[str, Any]:
    """Convert a training state to the nested dict of arrays that a checkpoint stores.

    The optimiser's arrays are stored under their field names, so that the checkpoint does not
    depend on how Optax nests its transformations.
    """
    optimizer = {
        name: _unwrap_random_key(array)
        for name, array in _name_optimizer_arrays(state.optimizer).items()
        if array.size
    }
    tree = {"step": state.step, "params": state.params}
    return tree | {"optimizer": optimizer} if optimizer else tree


def read_state(folder: storage.Path, step: int, template: TrainState) -> TrainState:
    """Read the complete training state from a checkpoint onto the devices.

    Args:
      folder: The run's `checkpoints` folder.
      step: The step of the checkpoint.
      template: The shape, dtype and sharding of every array to read.
    """
    optimizer_shapes = _name_optimizer_arrays(template.optimizer)
    if hosts.on_leader(lambda: _read_format_version(folder, step)) == 1:
        read = functools.partial(read_checkpoint, folder, step)
        saved = checkpoint_version_1.read_upgraded(
            read, template.step, template.params, optimizer_shapes
        )
    else:
        saved = read_checkpoint(folder, step, to_checkpoint_tree(template))

    def restore_array(name: str, shape: jax.ShapeDtypeStruct) -> Array:
        """Return the named array of the optimiser's state, with the type that `shape` has."""
        if not shape.size:  # Empty arrays are not stored.
            return jnp.zeros(shape.shape, shape.dtype, device=shape.sharding)
        array = saved["optimizer"][name]
        if _is_random_key(shape):
            return jax.random.wrap_key_data(array, dtype=shape.dtype)
        return array

    arrays = [restore_array(name, shape) for name, shape in optimizer_shapes.items()]
    optimizer = jax.tree.unflatten(jax.tree.structure(template.optimizer), arrays)
    return TrainState(saved["step"], saved["params"], optimizer)


def read_checkpoint(folder: storage.Path, step: int, template: dict[str, Any]) -> dict[str, Any]:
    """Read some parts of a checkpoint and verify their checksums. All hosts must call this.

    Args:
      folder: The run's `checkpoints` folder.
      step: The step of the checkpoint.
      template: For each part to read, such as `params`, the shapes and shardings of its arrays.

    Raises:
      DamagedCheckpoint: The checkpoint was found damaged twice in a row.
    """
    try:
        return _read_and_verify(folder, step, template)
    except DamagedCheckpoint:
        time.sleep(RETRY_SECONDS)  # A temporary storage fault can look like damage.
        return _read_and_verify(folder, step, template)


def read_record(folder: storage.Path, step: int) -> Record:
    """Read the JSON metadata of the checkpoint at `step`: its checksums and the best step."""
    path = folder / str(step)
    with _report_errors_as_damage(path):
        record = json.loads((path / "record" / "metadata").read_bytes())
        version = int(record["format_version"])
    storage.check_version({"format_version": version}, FORMAT_VERSION, path)
    with _report_errors_as_damage(path):
        best = (
            BestCheckpoint(record["best"]["step"], record["best"]["figures"])
            if record["best"]
            else None
        )
        return Record(dict(record["sums"]), best, version)


def read_weights(folder: storage.Path, step: int) -> Weights:
    """Read only a checkpoint's model weights, as NumPy arrays, whichever devices saved them."""
    path = folder / str(step)
    with _report_errors_as_damage(path):
        shapes = array_handler().metadata(path / "state").tree["params"]
        template = jax.tree.map(lambda shape: np.empty(shape.shape, shape.dtype), shapes)
    return flatten_params(read_checkpoint(folder, step, {"params": template})["params"])


def array_handler() -> ocp.PyTreeCheckpointHandler:
    """Return the Orbax handler that saves and restores a checkpoint's arrays."""
    # By default, every replica would write a part of each array and every host a metadata file.
    single_writer = ocp.type_handlers.ArrayHandler(
        use_replica_parallel=False, array_metadata_store=None
    )
    handlers = ocp.type_handlers.create_type_handler_registry(
        (jax.Array, single_writer), (np.ndarray, ocp.type_handlers.NumpyHandler())
    )
    # The layers are stacked, so there are few arrays and each can be a plain Zarr folder. That
    # needs no shared manifest, and so the storage need not support conditional writes.
    return ocp.PyTreeCheckpointHandler(use_ocdbt=False, type_handler_registry=handlers)


@jax.jit
def checksum(tree: Any) -> UInt32[Array, ""]:
    """Return the sum of all arrays' bit patterns modulo 2**32, which is independent of sharding."""
    bits = [leaf.view(f"uint{8 * min(leaf.dtype.itemsize, 4)}") for leaf in jax.tree.leaves(tree)]
    return jnp.stack([array.sum(dtype=jnp.uint32) for array in bits]).sum()


def _read_and_verify(folder: storage.Path, step: int, template: dict[str, Any]) -> dict[str, Any]:
    """Read the parts of a checkpoint that `template` describes, once, and verify their checksums.

    Raise `DamagedCheckpoint` on all hosts if any host finds missing or corrupt files.
    """
    path = folder / str(step)
    restored: dict[str, Any] = {}
    checksums: dict[str, int] = {}

    def read_and_describe_damage() -> str | None:
        """Read the checkpoint on this host, and return a message if it is damaged, else None."""
        restore_args = ocp.checkpoint_utils.construct_restore_args(template)
        args = ocp.args.PyTreeRestore(template, restore_args=restore_args, partial_restore=True)
        try:
            checksums.update(read_record(folder, step).checksums)
            # Each host reads alone, so that one host's failure cannot strand the rest at a barrier.
            with _report_errors_as_damage(path):
                _check_same_shapes(array_handler().metadata(path / "state").tree, template, path)
                restored.update(array_handler().restore(path / "state", args=args))
        except DamagedCheckpoint as error:
            return str(error)
        return None

    if problems := [problem for problem in hosts.on_all_hosts(read_and_describe_damage) if problem]:
        raise DamagedCheckpoint(problems[0])
    if any(int(checksum(restored[part])) != checksums.get(part) for part in template):
        raise DamagedCheckpoint(f"The checkpoint {path} is damaged (its checksum does not match).")
    return restored


@contextlib.contextmanager
def _report_errors_as_damage(path: storage.Path) -> Iterator[None]:
    """Turn errors from reading a checkpoint into `DamagedCheckpoint`, unless the storage failed.

    Damage can show up as almost any exception, so it is recognised by ruling out other causes.
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, UserError):
            raise
        if cause := _find_storage_failure(error):
            explanation = storage.describe_storage_error(cause, storage.is_remote(path))
            raise RunError(f"Cannot read {path}: {explanation}") from error
        if isinstance(error, MemoryError) or status_code_of(error) == "RESOURCE_EXHAUSTED":
            raise
        finished_steps(path.parent)  # This raises if the storage as a whole has failed.
        problem = f"{type(error).__name__}: {str(error).strip()[:200]}"
        raise DamagedCheckpoint(f"The checkpoint {path} is damaged ({problem}).") from error


def _find_storage_failure(error: BaseException | None) -> BaseException | None:
    """Return the innermost cause of `error` that is an I/O failure other than a missing file."""
    if error is None:
        return None
    if cause := _find_storage_failure(error.__cause__):
        return cause
    code = errno_of(error)
    is_missing = code in _MISSING_FILE_ERRNOS or isinstance(error, FileNotFoundError)
    has_failed = code or is_io_error(error) or status_code_of(error) in _UNREACHABLE_STATUSES
    return error if has_failed and not is_missing else None


def _check_same_shapes(
    stored: dict[str, Any], template: dict[str, Any], path: storage.Path
) -> None:
    """Raise a `UserError` if a checkpoint's array names or shapes differ from the expected ones.

    `stored` describes the checkpoint at `path`, and `template` the current model and optimiser.

    A user who has edited their own head or optimiser must not be told that the run is damaged.
    """

    def shapes_in(tree: dict[str, Any]) -> dict[str, tuple[int, ...]]:
        """Return the shape of each array in the parts of `tree` that are to be read, by name."""
        arrays = flatten_params({part: tree.get(part, {}) for part in template})
        return {name: tuple(array.shape) for name, array in arrays.items()}

    old, new = shapes_in(stored), shapes_in(template)
    if differing := sorted(name for name in old | new if old.get(name) != new.get(name)):
        name = differing[0]
        raise UserError(
            f"{path} was saved by another model or optimiser: {name} was "
            f"{old.get(name, 'absent')}, and is now {new.get(name, 'absent')}. "
            "Restore the code that the run began with to resume it, or choose another --workdir."
        )


def _read_format_version(folder: storage.Path, step: int) -> int:
    """Return a checkpoint's format version, or the current version if its record is damaged."""
    try:
        return read_record(folder, step).version
    except DamagedCheckpoint:
        return FORMAT_VERSION  # All hosts will then find the damage together.


def _name_optimizer_arrays(optimizer_state: Any) -> dict[str, Any]:
    """Flatten an Optax state to a dict, naming each array by its path without tuple indices.

    A name that occurs again gets the suffix `-2`, then `-3`, and so on.
    """
    arrays: dict[str, Any] = {}
    for path, leaf in jax.tree.leaves_with_path(optimizer_state):
        fields = tuple(part for part in path if not isinstance(part, jax.tree_util.SequenceKey))
        name = stem = jax.tree_util.keystr(fields, simple=True, separator=".") or "array"
        number = 2
        while name in arrays:
            name = f"{stem}-{number}"
            number += 1
        arrays[name] = leaf
    return arrays


def _is_random_key(array: Any) -> bool:
    """Return whether an array, or the shape of one, has the dtype of a JAX PRNG key."""
    return jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def _unwrap_random_key(array: Any) -> Any:
    """Convert a typed PRNG key, or the shape of one, to integers. Return other arrays unchanged."""
    if not _is_random_key(array):
        return array
    if isinstance(array, jax.Array):
        return jax.random.key_data(array)
    return jax.eval_shape(jax.random.key_data, array).update(sharding=array.sharding)
