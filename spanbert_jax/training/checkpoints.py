"""Saving checkpoints in the background with Orbax, and restoring the newest intact one."""

import contextlib
import functools
import itertools
import logging
from collections.abc import Iterator, Sequence
from types import TracebackType
from typing import Any, Self

import orbax.checkpoint as ocp

from spanbert_jax.config.schema import CheckpointConfig
from spanbert_jax.runtime import hosts, storage
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import RunError, UserError, is_io_error, status_code_of
from spanbert_jax.training.checkpoint_files import (
    BestCheckpoint,
    DamagedCheckpoint,
    Record,
    array_handler,
    checksum,
    finished_steps,
    read_record,
    read_state,
    to_checkpoint_tree,
)
from spanbert_jax.training.sharded_step import TrainState

_IRRELEVANT_ORBAX_WARNINGS = ("Skipping merge of OCDBT", "non-zonal, non-HNS")


class Checkpoints:
    """A context manager that saves and restores a run's checkpoints.

    It keeps the newest few checkpoints and the best one, and deletes the rest.

    Attributes:
      best: The checkpoint with the best validation so far, if one has been chosen.
      lost_best: Whether `restore` found that the best checkpoint is damaged or missing.
    """

    def __init__(self, folder: storage.Path, config: CheckpointConfig) -> None:
        """Prepare to save checkpoints in `folder`, keeping the best and those `config` asks for."""
        self.best: BestCheckpoint | None = None
        self.lost_best = False
        self._folder = folder
        self._step_being_saved: int | None = None
        self._newest_step = 0
        policies = ocp.checkpoint_managers
        # This object is itself a policy, through `should_preserve`.
        preservation: list[Any] = [policies.LatestN(config.keep), self]
        if config.keep_every:
            preservation.append(policies.EveryNSteps(config.keep_every))
        self._options = ocp.CheckpointManagerOptions(
            preservation_policy=policies.AnyPreservationPolicy(preservation),
            # The loop decides when to save. The default would also ask JAX about preemption.
            save_decision_policy=policies.FixedIntervalPolicy(1),
            cleanup_tmp_directories=True,
        )
        self._manager: ocp.CheckpointManager | None = None

    def __enter__(self) -> Self:
        """Hide Orbax's irrelevant warnings, and return this checkpoint manager."""
        logging.getLogger("absl").addFilter(_is_relevant_warning)
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        """Wait for any background save and close Orbax's manager, unless the run has crashed."""
        # After a crash, other hosts may be gone, and waiting for them would hang.
        can_wait = error is None or (isinstance(error, RunError) and hosts.count() == 1)
        if self._manager and can_wait:
            self.wait()
            self._manager.close()

    def should_preserve(self, checkpoints: Sequence[Any], *, context: Any) -> list[bool]:
        """Tell Orbax, for each checkpoint, whether it is the best one and so must be kept."""
        best_step = self.best.step if self.best else None
        return [checkpoint.step == best_step for checkpoint in checkpoints]

    def steps(self) -> list[int]:
        """Return the steps that have a finished checkpoint. All hosts get the same list."""
        return hosts.on_leader(lambda: finished_steps(self._folder))

    def restore(self, template: TrainState) -> TrainState | None:
        """Restore the newest intact checkpoint, and move any newer, damaged ones to `damaged/`.

        Args:
          template: The shape, dtype and sharding of every array to read.

        Returns:
          The training state, or None if the run has no checkpoint yet.

        Raises:
          UserError: Every checkpoint is damaged.
        """
        steps = self.steps()
        damage_by_step: dict[int, str] = {}
        for step in reversed(steps):
            try:
                state = read_state(self._folder, step, template)
            except DamagedCheckpoint as error:
                damage_by_step[step] = str(error)
                continue
            for damaged_step, damage in damage_by_step.items():
                hosts.on_leader(functools.partial(self._move_to_damaged, damaged_step, damage))
            self._newest_step = step
            best = read_record(self._folder, step).best
            if best and best.step != step:
                del state  # Two states might not fit in memory together.
                if best.step not in steps:
                    log.warning(
                        f"The best checkpoint, {self._folder}/{best.step}, is gone. The best of "
                        "the remaining ones will take its place."
                    )
                self.lost_best = best.step not in steps or not self.read(best.step, template)
                state = read_state(self._folder, step, template)
            self.best = None if self.lost_best else best
            return state
        if damage_by_step:
            raise UserError(
                f"{damage_by_step[steps[-1]]} There is no earlier checkpoint that is intact. "
                f"Restore a backup, or move {self._folder} away to start again from step 0."
            )
        return None

    def read(self, step: int, template: TrainState) -> TrainState | None:
        """Read one checkpoint. If it is damaged, move it to `damaged/` and return None."""
        try:
            return read_state(self._folder, step, template)
        except DamagedCheckpoint as error:
            hosts.on_leader(functools.partial(self._move_to_damaged, step, str(error)))
            return None

    def mark_best(self, best: BestCheckpoint) -> None:
        """Record which checkpoint is the best, so that it is kept and can be found later.

        The newest checkpoint's record names the best one. If the best step is already saved, that
        record is rewritten. Otherwise the next `save` records it.
        """
        self.wait()  # The previous save must still delete old checkpoints by the previous best.
        self.best = best
        if best.step <= self._newest_step:
            record = read_record(self._folder, self._newest_step)._replace(best=best).to_json()
            path = self._folder / str(self._newest_step) / "record" / "metadata"
            hosts.on_leader(lambda: storage.write_json(path, record))

    def save(self, step: int, state: TrainState) -> None:
        """Start writing the training state as the checkpoint of `step`, in the background."""
        self.wait()
        self._step_being_saved = self._newest_step = step
        tree = to_checkpoint_tree(state)
        checksums = {part: int(checksum(arrays)) for part, arrays in tree.items()}
        with self._report_failed_save():
            if self._manager is None:
                self._manager = ocp.CheckpointManager(
                    self._folder,
                    options=self._options,
                    item_handlers={"state": array_handler(), "record": ocp.JsonCheckpointHandler()},
                )
            self._manager.save(
                step,
                args=ocp.args.Composite(
                    state=ocp.args.PyTreeSave(tree),
                    record=ocp.args.JsonSave(Record(checksums, self.best).to_json()),
                ),
            )

    def wait(self) -> None:
        """Block until any background save has finished, and raise a `RunError` if it failed."""
        if self._manager and self._step_being_saved is not None:
            try:
                with self._report_failed_save():
                    self._manager.wait_until_finished()
            finally:
                self._step_being_saved = None

    @contextlib.contextmanager
    def _report_failed_save(self) -> Iterator[None]:
        """Turn a storage failure during a save into a `RunError` with its cause and a remedy."""
        try:
            yield
        except Exception as error:
            if not (is_io_error(error) or status_code_of(error)):
                raise
            explanation = storage.describe_storage_error(error, storage.is_remote(self._folder))
            raise RunError(
                f"Cannot save step {self._step_being_saved} in {self._folder} (earlier checkpoints "
                f"are intact): {explanation}"
            ) from error

    def _move_to_damaged(self, step: int, damage: str) -> None:
        """Move a checkpoint to the work directory's `damaged/` folder, and warn of the damage."""
        candidates = (self._folder.parent / "damaged" / f"{step}-{n}" for n in itertools.count(1))
        with storage.explain_failures(f"move step {step} out of", self._folder, RunError):
            target = next(path for path in candidates if not path.exists())
            storage.move_folder(self._folder / str(step), target)
        log.warning(f"{damage} It was moved to {target}, and the run continues without it.")


def _is_relevant_warning(record: logging.LogRecord) -> bool:
    """Return False for the two Orbax warnings that should be hidden from the user.

    Orbax warns at every save that does not use its OCDBT format, and when it lacks permission to
    look up a bucket's type. Neither matters here. Both come from Orbax's background threads, and
    ipykernel can hang forever when such a thread prints.
    """
    return not any(text in str(record.msg) for text in _IRRELEVANT_ORBAX_WARNINGS)
