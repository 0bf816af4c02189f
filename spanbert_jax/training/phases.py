"""Preparing a trainer for each phase of a run, and trying the later phases before training."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax

from spanbert_jax.config import keys
from spanbert_jax.config.schema import Config
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.training.job import Batch, Job
from spanbert_jax.training.memory import check_model_fits, with_largest_microbatch
from spanbert_jax.training.sharded_step import Trainer


class TrainingPhase(NamedTuple):
    """Consecutive steps that share one compiled training step.

    Attributes:
      updates: The steps, counted from 0 at the start of the run.
      trainer: The compiled functions for these steps.
      batches: Takes the trainer and a range within `updates`, and yields their batches.
    """

    updates: range
    trainer: Trainer
    batches: Callable[[Any, range], Iterator[Batch]]


def prepare_phases(job: Job, config: Config, trainer: Trainer) -> list[TrainingPhase]:
    """Return the phases of a job with their trainers. A job without phases has just one.

    Args:
      job: The run's job.
      config: The run's config, before a microbatch size was fitted to the memory.
      trainer: The trainer for the run's own settings.
    """
    if not job.phases:
        return [TrainingPhase(range(config.train.steps), trainer, job.batches)]
    phases = []
    for number, phase in enumerate(job.phases, 1):
        phase_trainer = trainer
        if phase.changes:
            phase_config = keys.with_changes(config, phase.changes)
            phase_trainer = with_largest_microbatch(
                Trainer(phase.objective, phase_config, trainer.mesh), phase.sequence_shapes
            )
            if phase_trainer.abstract_state != trainer.abstract_state:
                raise UserError(
                    f"The model's weights have other shapes in phase {number} of train.phases. "
                    f"Make the shapes independent of {', '.join(phase.changes)}."
                )
            check_model_fits(phase_config, trainer.mesh, *trainer.abstract_state[1:])
        phases.append(TrainingPhase(phase.updates, phase_trainer, phase.batches))
    return phases


def try_later_phases(phases: list[TrainingPhase], step: int) -> None:
    """Run one step of each phase that begins after `step`, on weights that are then discarded.

    A phase that does not fit in memory thus fails now, and not days later. This costs little,
    because the step would have to be compiled in any case.
    """
    for number, (updates, trainer, batches) in enumerate(phases, 1):
        if updates.start > step:
            log.info(f"Trying one step of phase {number}, to check that it can run.")
            (batch,) = batches(trainer, updates[:1])
            inputs = trainer.augment(trainer.config.seed, updates.start, batch)
            state = phases[0].trainer.initial_state(trainer.config.seed)
            jax.block_until_ready(trainer.update(state, *inputs))
