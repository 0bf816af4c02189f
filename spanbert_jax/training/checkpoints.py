"""Saves in the background with Orbax, and restores the newest checkpoint that is whole."""

import contextlib
import functools
import itertools
import json
import logging
import re
import time
from collections.abc import Iterator, Sequence
from types import TracebackType
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint as ocp
from jaxtyping import Array, UInt32

from spanbert_jax import hosts, storage
from spanbert_jax.config import CheckpointConfig
from spanbert_jax.console import log
from spanbert_jax.errors import RunError, UserError
from spanbert_jax.model.blueprint import Weights, by_name
from spanbert_jax.training.step import TrainState

FORMAT_VERSION = 1

# TensorStore raises only ValueError. Its status says that it could not get at the data, as opposed
# to the data being wrong. Of the system's error codes, 2, 20 and 21 mean a file that is not there.
_UNREACHABLE = re.compile(
    r"UNAVAILABLE|ABORTED|DEADLINE_EXCEEDED|PERMISSION_DENIED|UNAUTHENTICATED"
    r"|os_error_code='(?!2[01]?')"
)
_NOT_THERE = (FileNotFoundError, NotADirectoryError, IsADirectoryError)
RETRY_SECONDS = 1.0

# Orbax warns of this at every save that does without OCDBT, as ours do.
logging.getLogger("absl").addFilter(lambda record: "Skipping merge of OCDBT" not in str(record.msg))


class Best(NamedTuple):
    """The checkpoint that a run stands for, and its validation."""

    step: int
    figures: dict[str, float]


class Record(NamedTuple):
    """Stored with each checkpoint."""

    sums: dict[str, int]
    best: Best | None

    def to_json(self) -> dict[str, Any]:
        best = self.best and self.best._asdict()
        return {"format_version": FORMAT_VERSION, "sums": self.sums, "best": best}


class Checkpoints:
    """Keeps the newest few and the best. Orbax calls `should_preserve` to learn which is best."""

    def __init__(self, folder: storage.Path, config: CheckpointConfig) -> None:
        self._folder = folder
        self._saving: int | None = None
        self.best: Best | None = None
        self.lost_best = False  # Whether `restore` found the best one damaged or gone.
        self._newest = 0
        policies = ocp.checkpoint_managers
        kept: list[Any] = [policies.LatestN(config.keep), self]
        if config.keep_every:
            kept.append(policies.EveryNSteps(config.keep_every))
        self._options = ocp.CheckpointManagerOptions(
            preservation_policy=policies.AnyPreservationPolicy(kept),
            # The loop decides when to save; the default would also consult JAX about preemption.
            save_decision_policy=policies.FixedIntervalPolicy(1),
            cleanup_tmp_directories=True,
        )
        self._manager: ocp.CheckpointManager | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        # After a crash other hosts may be gone, and waiting for them would hang.
        can_wait = error is None or (isinstance(error, RunError) and hosts.count() == 1)
        if self._manager and can_wait:
            self.wait()
            self._manager.close()

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        return [self.best is not None and each.step == self.best.step for each in checkpoints]

    def steps(self) -> list[int]:
        return hosts.on_leader(lambda: finished_steps(self._folder))

    def restore(self, like: TrainState) -> TrainState | None:
        """Restores into the shardings of `like`. Damaged checkpoints are set aside, and kept."""
        steps, damaged = self.steps(), {}
        for step in reversed(steps):
            try:
                state = TrainState(**read_checkpoint(self._folder, step, like._asdict()))
            except DamagedCheckpoint as error:
                damaged[step] = str(error)
                continue
            for later, message in damaged.items():
                hosts.on_leader(functools.partial(self._set_aside, later, message))
            self._newest, best = step, read_record(self._folder, step).best
            if best and best.step != step:
                del state  # Two states might not fit beside each other.
                if best.step not in steps:
                    log.warning(f"The best checkpoint, {self._folder}/{best.step}, is gone.")
                self.lost_best = best.step not in steps or not self.read(best.step, like)
                state = TrainState(**read_checkpoint(self._folder, step, like._asdict()))
            self.best = None if self.lost_best else best
            return state
        if damaged:
            raise UserError(
                f"{damaged[steps[-1]]} There is no earlier checkpoint that is whole. Restore a "
                f"copy, or move {self._folder} away to start from step 0."
            )
        return None

    def read(self, step: int, like: TrainState) -> TrainState | None:
        """Sets a damaged checkpoint aside, and returns None for it."""
        try:
            return TrainState(**read_checkpoint(self._folder, step, like._asdict()))
        except DamagedCheckpoint as error:
            hosts.on_leader(functools.partial(self._set_aside, step, str(error)))
            return None

    def mark_best(self, best: Best) -> None:
        """The newest checkpoint's record names the best. A step that is yet to be saved will."""
        self.wait()  # The previous save still prunes by the previous best.
        self.best = best
        if best.step <= self._newest:
            record = Record(read_record(self._folder, self._newest).sums, best).to_json()
            path = self._folder / str(self._newest) / "record" / "metadata"
            hosts.on_leader(lambda: storage.write_json(path, record))

    def save(self, step: int, state: TrainState) -> None:
        """Returns once the state is copied from the devices; the writing goes on behind."""
        self.wait()
        self._saving = self._newest = step
        checksums = {name: int(_checksum(part)) for name, part in state._asdict().items()}
        record = Record(checksums, self.best).to_json()
        with self._failures():
            if self._manager is None:
                self._manager = ocp.CheckpointManager(
                    self._folder,
                    options=self._options,
                    item_handlers={"state": _arrays(), "record": ocp.JsonCheckpointHandler()},
                )
            self._manager.save(
                step,
                args=ocp.args.Composite(
                    state=ocp.args.PyTreeSave(state._asdict()),
                    record=ocp.args.JsonSave(record),
                ),
            )

    def wait(self) -> None:
        if self._manager and self._saving is not None:
            try:
                with self._failures():
                    self._manager.wait_until_finished()
            finally:
                self._saving = None

    def _failures(self) -> Any:
        action = f"save step {self._saving} in {self._folder} (earlier checkpoints are intact)"
        return storage.failures(action, RunError)

    def _set_aside(self, step: int, message: str) -> None:
        names = (self._folder.parent / "damaged" / f"{step}-{n}" for n in itertools.count(1))
        with storage.failures(f"move step {step} out of {self._folder}", RunError):
            target = next(name for name in names if not name.exists())
            storage.move_folder(self._folder / str(step), target)
        log.warning(f"{message} It is kept as {target}, and the run goes on without it.")


class DamagedCheckpoint(UserError):
    pass


def finished_steps(folder: storage.Path) -> list[int]:
    with storage.failures(f"list {folder}"):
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
        version = {"format_version": record["format_version"]}
    storage.check_version(version, FORMAT_VERSION, path)
    with _as_damage(path):
        return Record(dict(record["sums"]), record["best"] and Best(**record["best"]))


def read_weights(folder: storage.Path, step: int) -> Weights:
    """The model's weights alone, on this host, whatever devices saved them."""
    path = folder / str(step)
    with _as_damage(path):
        shapes = _arrays().metadata(path / "state").tree["params"]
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
                restored.update(_arrays().restore(path / "state", args=args))
        except DamagedCheckpoint as error:
            return str(error)
        return None

    if problems := [problem for problem in hosts.together(read) if problem]:
        raise DamagedCheckpoint(problems[0])
    if any(int(_checksum(restored[name])) != sums.get(name) for name in like):
        raise DamagedCheckpoint(f"The checkpoint {path} is damaged (its checksum does not match).")
    return restored


def _arrays() -> ocp.PyTreeCheckpointHandler:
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
        if cause := _storage_failure(error):
            with storage.failures(f"read {path}", RunError):
                raise cause from None
        if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
            raise
        finished_steps(path.parent)  # Raises if the storage as a whole has failed.
        problem = f"{type(error).__name__}: {str(error).strip()[:200]}"
        raise DamagedCheckpoint(f"The checkpoint {path} is damaged ({problem}).") from error


def _storage_failure(error: BaseException | None) -> BaseException | None:
    if error is None:
        return None
    is_system_error = isinstance(error, OSError) and not isinstance(error, _NOT_THERE)
    is_own = is_system_error or _UNREACHABLE.search(str(error))
    return _storage_failure(error.__cause__) or (error if is_own else None)


@jax.jit
def _checksum(tree: Any) -> UInt32[Array, ""]:
    """The wrapping sum of all bit patterns, which no sharding can change."""
    sums = [jax.lax.bitcast_convert_type(x, jnp.uint32).sum() for x in jax.tree.leaves(tree)]
    return jnp.stack(sums).sum()
