"""Saves in the background with Orbax, and restores the newest checkpoint that is whole."""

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
from spanbert_jax.runtime.errors import RunError, UserError, is_io_error, status_of
from spanbert_jax.training.checkpoint_files import (
    Best,
    DamagedCheckpoint,
    Record,
    array_handler,
    as_saved,
    checksum,
    finished_steps,
    read_record,
    read_state,
)
from spanbert_jax.training.step import TrainState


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
        logging.getLogger("absl").addFilter(_is_worth_showing)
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
                state = read_state(self._folder, step, like)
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
                state = read_state(self._folder, step, like)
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
            return read_state(self._folder, step, like)
        except DamagedCheckpoint as error:
            hosts.on_leader(functools.partial(self._set_aside, step, str(error)))
            return None

    def mark_best(self, best: Best) -> None:
        """The newest checkpoint's record names the best. A step that is yet to be saved will."""
        self.wait()  # The previous save still prunes by the previous best.
        self.best = best
        if best.step <= self._newest:
            record = read_record(self._folder, self._newest)._replace(best=best).to_json()
            path = self._folder / str(self._newest) / "record" / "metadata"
            hosts.on_leader(lambda: storage.write_json(path, record))

    def save(self, step: int, state: TrainState) -> None:
        """Returns once the state is copied from the devices; the writing goes on behind."""
        self.wait()
        self._saving = self._newest = step
        saved = as_saved(state)
        record = Record({name: int(checksum(x)) for name, x in saved.items()}, self.best).to_json()
        with self._failures():
            if self._manager is None:
                self._manager = ocp.CheckpointManager(
                    self._folder,
                    options=self._options,
                    item_handlers={"state": array_handler(), "record": ocp.JsonCheckpointHandler()},
                )
            self._manager.save(
                step,
                args=ocp.args.Composite(
                    state=ocp.args.PyTreeSave(saved),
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

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not (is_io_error(error) or status_of(error)):
                raise
            raise RunError(
                f"Cannot save step {self._saving} in {self._folder} (earlier checkpoints are "
                f"intact): {storage.explain(error, storage.is_remote(self._folder))}"
            ) from error

    def _set_aside(self, step: int, message: str) -> None:
        names = (self._folder.parent / "damaged" / f"{step}-{n}" for n in itertools.count(1))
        with storage.failures(f"move step {step} out of", self._folder, RunError):
            target = next(name for name in names if not name.exists())
            storage.move_folder(self._folder / str(step), target)
        log.warning(f"{message} It is kept as {target}, and the run goes on without it.")


def _is_worth_showing(record: logging.LogRecord) -> bool:
    """Orbax warns at every save without OCDBT, and when it may not ask for a bucket's kind.

    Neither matters here. Both come from threads of its own, and ipykernel can hang for ever when
    such a thread prints.
    """
    return not any(x in str(record.msg) for x in ("Skipping merge of OCDBT", "non-zonal, non-HNS"))
