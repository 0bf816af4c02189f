"""Dividing a pre-training run into the phases of `train.phases`, and giving each its batches."""

import contextlib
import dataclasses
import functools
from collections.abc import Generator, Iterator
from typing import NamedTuple

from spanbert_jax.config import keys
from spanbert_jax.config.keys import Settings
from spanbert_jax.config.phases import PhaseConfig, format_phases, parse_phases
from spanbert_jax.config.schema import MAX_WEIGHT_RATIO, Config
from spanbert_jax.data.batches import training_batches
from spanbert_jax.data.mixture import Mixture
from spanbert_jax.data.shortening import ShortenedSequences
from spanbert_jax.pretraining.inputs.corpus import Corpus, weighted_parts
from spanbert_jax.pretraining.objective import SpanObjective
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.training.job import Batch, Phase
from spanbert_jax.training.mesh import batch_sharding
from spanbert_jax.training.sharded_step import Trainer


class PhasePlan(NamedTuple):
    """One phase as the config describes it, before any data is read.

    Attributes:
      updates: The phase's steps, counted from 0 at the start of the run.
      changes: The config keys in which the phase differs from the run.
      config: The run's config with those changes.
      weights: The weight of each source, which may be 0. It is empty if there is no mixture.
    """

    updates: range
    changes: Settings
    config: Config
    weights: tuple[float, ...]


def plan_phases(config: Config) -> list[PhasePlan]:
    """Check `train.phases`, and return phases that cover the run, or none if the key is unset.

    Any steps after the last listed phase form one more phase, with the run's own settings.
    """
    phases, last_step = parse_phases(config.train.phases), config.train.steps
    if not phases:
        return []
    check_run_allows_phases(config)
    plans, start, exact_end = [], 0, 0.0
    for number, phase in enumerate(phases, 1):
        with naming_phase(number):
            exact_end += phase.steps or (phase.share or 0) * last_step
            end = round(exact_end) if phase.steps or phase.share else last_step
            if not start < end <= last_step:
                problem = f"would end at step {end:,}" if end > last_step else "gets no steps"
                raise UserError(
                    f"It {problem}, in a run of {last_step:,} steps. Raise train.steps, or change "
                    "the lengths of the phases."
                )
            plans.append(_plan_phase(config, phase, range(start, end)))
        start = end
    if start < last_step:
        plans.append(_plan_phase(config, PhaseConfig(), range(start, last_step)))
    return plans


@contextlib.contextmanager
def naming_phase(number: int) -> Iterator[None]:
    """Add a phase's number to any `UserError` that the block raises."""
    try:
        yield
    except UserError as error:
        raise UserError(f"train.phases: phase {number}: {error}") from error


def with_trial_phases(config: Config) -> Config:
    """Return a trial run's config with one step in each phase, at the trial's batch size."""
    phases = [
        dataclasses.replace(
            phase,
            steps=1,
            share=None,
            batch_size=None,
            weights=phase.weights if config.data.weights else None,
        )
        for phase in parse_phases(config.train.phases)
    ]
    if not phases:
        return config
    steps = max(config.train.steps, len(phases) + 1)
    return keys.with_changes(config, {"train.phases": format_phases(phases), "train.steps": steps})


def build_phases(config: Config, corpus: Corpus, objective: SpanObjective) -> list[Phase]:
    """Return each phase with its objective and its batches, and log how the corpus will be read.

    Every source is read in one shuffled order throughout the run. A phase continues each source
    where the phase before it stopped, so that no text recurs before its epoch is over.
    """
    sources = corpus.datasets()[0].parts
    already_read, first_position, phases = [0] * len(sources), 0, []
    for number, plan in enumerate(plan_phases(config), 1):
        parts = config.data.max_length // plan.config.data.max_length
        datasets = [ShortenedSequences(x, parts) for x in corpus.train] if parts > 1 else sources
        mixture = Mixture(datasets, plan.weights, already_read, group_size=parts)
        phase_objective = dataclasses.replace(objective, config=plan.config)
        phases.append(
            Phase(
                updates=plan.updates,
                changes=plan.changes,
                objective=phase_objective,
                batches=functools.partial(_batches, plan, mixture, first_position),
                sequence_shapes=phase_objective.sequence_shapes(),
            )
        )
        log.info(f"Phase {number}: {_describe(plan)}.")
        if parts > 1:
            log.info("  A few words are skipped, to make room for each sequence's [CLS] and [SEP].")
        sequences = len(plan.updates) * plan.config.train.batch_size
        already_read, first_position = mixture.groups_read(sequences), first_position + sequences
    for label, source, count in zip(
        weighted_parts(config.data), sources, already_read, strict=True
    ):
        log.info(f"Over all phases, {label} is read {count / len(source):,.2f} times.")
    return phases


def _batches(
    plan: PhasePlan, mixture: Mixture, first_position: int, trainer: Trainer, updates: range
) -> Generator[Batch]:
    """Yield the batches of some steps of a phase, which follows `first_position` sequences."""
    seed, batch_size, start = plan.config.seed, plan.config.train.batch_size, plan.updates.start
    within_phase = range(updates.start - start, updates.stop - start)
    sharding, order = batch_sharding(trainer.mesh), mixture.order(seed)
    return training_batches(
        mixture, seed, batch_size, within_phase, sharding, order, first_position
    )


def _describe(plan: PhasePlan) -> str:
    """Describe a phase's steps and settings for the log."""
    config = plan.config
    mixture = f", weights {','.join(f'{x:g}' for x in plan.weights)}" if plan.weights else ""
    return (
        f"steps {plan.updates.start + 1:,} to {plan.updates.stop:,}, batches of "
        f"{config.train.batch_size}, sequences of {config.data.max_length} tokens{mixture}, "
        f"masking rate {config.masking.rate:g}"
    )


def _plan_phase(config: Config, phase: PhaseConfig, updates: range) -> PhasePlan:
    """Check one phase's settings against the run's config, and return its plan."""
    if phase.weights is not None:
        _check_weights(phase.weights, config.data.weights)
    if phase.max_length not in (None, config.data.max_length):
        _check_length(keys.check_value("data.max_length", phase.max_length), config)
    settings = {
        "data.max_length": phase.max_length,
        "train.batch_size": phase.batch_size,
        "masking.rate": phase.masking_rate,
    }
    changes = {k: v for k, v in settings.items() if v not in (None, keys.value_of(config, k))}
    phase_config = keys.with_changes(config, changes | {"train.phases": None})
    return PhasePlan(updates, changes, phase_config, phase.weights or config.data.weights)


def check_run_allows_phases(config: Config) -> None:
    """Refuse `train.phases` in fine-tuning, or if the run's length is not given in steps."""
    if not config.train.phases:
        return
    if not config.is_pretraining:
        raise UserError(
            f"train.phases works only in pre-training, not for the task {config.task}. Unset it. "
            "To fine-tune in stages, start a second run from the first with init_from."
        )
    if config.train.auto or config.train.epochs is not None:
        raise UserError(
            "train.phases needs the run's length in steps. Set train.steps, with train.auto=false "
            "and without train.epochs."
        )


def _check_length(length: int, config: Config) -> None:
    """Refuse a phase's sequence length if the run's sequences cannot be cut to it."""
    if config.data.max_length % length:
        raise UserError(
            f"max_length ({length}) must divide data.max_length ({config.data.max_length}), "
            "because a phase cuts the run's sequences into equal parts. Set data.max_length to the "
            "longest length, and give the phases a half or a quarter of it, for example."
        )
    if config.objective.nsp:
        raise UserError(
            "The pairs of texts that objective.nsp trains on cannot be cut shorter. Remove "
            "max_length from the phase, or set objective.nsp=false."
        )


def _check_weights(weights: tuple[float, ...], run_weights: tuple[float, ...]) -> None:
    """Refuse a phase's weights unless they can take the place of `data.weights`."""
    if len(weights) != len(run_weights):
        raise UserError(
            f"weights has {len(weights)} values, and data.weights has {len(run_weights)}. Give "
            "both one weight for each source in data.train."
        )
    used = [weight for weight in weights if weight]
    if not used or min(used) < 0 or max(used) > MAX_WEIGHT_RATIO * min(used):
        raise UserError(
            "weights must not be negative or all 0, and those above 0 must be within a factor of "
            f"{MAX_WEIGHT_RATIO:,} of each other."
        )
