"""Turns the lengths that a config gives in epochs or as fractions into numbers of steps."""

import math

from spanbert_jax.config import keys
from spanbert_jax.config.schema import Config, TrainConfig


def steps_for_epochs(epochs: float, epoch_size: int, batch_size: int) -> int:
    """Return the number of steps that pass `epochs` times over `epoch_size` examples."""
    return math.ceil(epochs * (epoch_size / batch_size))


def planned_steps(train: TrainConfig, epoch_size: int) -> int:
    """Return the length of a run in steps. If `train.epochs` is set, it overrides `train.steps`."""
    if train.epochs is None:
        return train.steps
    return steps_for_epochs(train.epochs, epoch_size, train.batch_size)


def with_durations_in_steps(config: Config, epoch_size: int) -> Config:
    """Return the config with the run's length, warm-up and validation interval set in steps."""
    train = config.train
    steps = planned_steps(train, epoch_size)
    warmup_steps = train.warmup_steps
    if train.warmup_share is not None:
        warmup_steps = math.ceil(train.warmup_share * steps)
    valid_every = train.valid_every or steps_for_epochs(1, epoch_size, train.batch_size)
    return keys.with_changes(
        config,
        {
            "train.steps": steps,
            "train.warmup_steps": warmup_steps,
            "train.valid_every": valid_every,
        },
    )
