"""Saves in the background with Orbax, and restores the newest checkpoint that is whole."""

import itertools
import logging
from collections.abc import Sequence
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

# How TensorStore says that it could not get at the data, as opposed to the data being wrong.
_STORAGE_STATUSES = (
    "UNAVAILABLE",
    "ABORTED",
    "DEADLINE_EXCEEDED",
    "PERMISSION_DENIED",
    "UNAUTHENTICATED",
)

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


class Checkpoints:
    """Keeps the newest few, and `best`. As a preservation policy it speaks for the latter."""

    def __init__(self, folder: storage.Path, config: CheckpointConfig) -> None:
        self._folder = folder
        self._saving: int | None = None
        self.best: Best | None = None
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

    def restore(self, like: TrainState) -> TrainState | None:
        """Restores into the shardings of `like`. Damaged checkpoints are set aside, and kept."""
        steps = hosts.on_leader(lambda: finished_steps(self._folder))
        damaged: dict[int, str] = {}
        for step in reversed(steps):
            try:
                state = TrainState(**read_checkpoint(self._folder, step, like._asdict()))
            except DamagedCheckpoint as error:
                damaged[step] = str(error)
                continue
            for later, message in damaged.items():
                hosts.on_leader(lambda: self._set_aside(later, message))  # noqa: B023
            best = read_record(self._folder, step).best
            self.best = best if best and best.step in steps else None
            return state
        if damaged:
            raise UserError(
                f"{damaged[steps[-1]]} There is no earlier checkpoint that is whole. Restore a "
                f"copy, or move {self._folder} away to start from step 0."
            )
        return None

    def save(self, step: int, state: TrainState) -> None:
        """Returns once the state is copied from the devices; the writing goes on behind."""
        self.wait()
        self._saving = step
        checksums = {name: int(_checksum(part)) for name, part in state._asdict().items()}
        record = {"format_version": FORMAT_VERSION, "sums": checksums}
        record["best"] = self.best and self.best._asdict()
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
        log.warning(f"{message} It is kept as {target}, and the run resumes from the one before.")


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
    path = folder / str(step)
    restored: dict[str, Any] = {}
    sums: dict[str, int] = {}

    def read() -> str | None:
        try:
            sums.update(read_record(folder, step).sums)
            # Each host reads alone, so that one host's failure cannot strand the rest at a barrier.
            restored.update(
                _arrays().restore(
                    path / "state",
                    args=ocp.args.PyTreeRestore(
                        like,
                        restore_args=ocp.checkpoint_utils.construct_restore_args(like),
                        partial_restore=True,
                    ),
                )
            )
        except Exception as error:  # Damage shows up as almost any exception.
            if type(error) is UserError or "RESOURCE_EXHAUSTED" in str(error):
                raise
            if _is_not_the_checkpoints_fault(error):
                with storage.failures(f"read {path}", RunError):
                    raise error.__cause__ or error from None
            finished_steps(folder)  # Raises if the storage as a whole has failed.
            return f"{type(error).__name__}: {str(error).strip()[:200]}"
        return None

    problems = [problem for problem in hosts.together(read) if problem]
    if not problems and any(int(_checksum(restored[name])) != sums[name] for name in like):
        problems = ["its checksum does not match"]
    if problems:
        raise DamagedCheckpoint(f"The checkpoint {path} is damaged ({problems[0]}).")
    return restored


def _arrays() -> ocp.PyTreeCheckpointHandler:
    # Stacked layers make few arrays, so each can be a plain Zarr folder. That needs no shared
    # manifest, and so no conditional writes from the storage.
    return ocp.PyTreeCheckpointHandler(use_ocdbt=False)


def _is_not_the_checkpoints_fault(error: BaseException | None) -> bool:
    if error is None:
        return False
    is_passing = isinstance(error, MemoryError | PermissionError | ConnectionError | TimeoutError)
    has_status = any(status in str(error) for status in _STORAGE_STATUSES)
    return is_passing or has_status or _is_not_the_checkpoints_fault(error.__cause__)


def read_record(folder: storage.Path, step: int) -> Record:
    path = folder / str(step)
    try:
        record = ocp.JsonCheckpointHandler().restore(path / "record")
    except (OSError, ValueError) as error:
        raise DamagedCheckpoint(f"The checkpoint {path} is damaged ({error}).") from error
    storage.check_version(record, FORMAT_VERSION, path)
    return Record(record["sums"], record["best"] and Best(**record["best"]))


def read_weights(folder: storage.Path, step: int) -> Weights:
    """The model's weights alone, on this host, whatever devices saved them."""
    path = folder / str(step) / "state"
    with storage.failures(f"read the checkpoint {path}"):
        shapes = _arrays().metadata(path).tree["params"]
    like = jax.tree.map(lambda x: np.empty(x.shape, x.dtype), shapes)
    return by_name(read_checkpoint(folder, step, {"params": like})["params"])


@jax.jit
def _checksum(tree: Any) -> UInt32[Array, ""]:
    """The wrapping sum of all bit patterns, which no sharding can change."""
    sums = [jax.lax.bitcast_convert_type(x, jnp.uint32).sum() for x in jax.tree.leaves(tree)]
    return jnp.stack(sums).sum()
