"""The rules by which `train.auto` adapts a trained encoder to a corpus."""

import math
from collections.abc import Collection

import jax

from spanbert_jax.config.durations import planned_steps
from spanbert_jax.config.keys import Settings
from spanbert_jax.config.schema import Config
from spanbert_jax.models.weights import Pretrained
from spanbert_jax.runtime.console import counted
from spanbert_jax.tasks.defaults import head_learning_rate, size_factor

_ROW_LENGTH, _ROWS = 128, 8
_BASE_RATE = 7e-5
# A base encoder reads so many tokens in about an hour on two cores.
_BASE_TOKENS, _ACCELERATOR_FACTOR = 650_000, 100
# Past either limit the losses still fall, but the encoder forgets more than it learns.
_MOST_RATE, _MOST_EPOCHS = 3e-4, 8
_LEAST_STEPS, _VALIDATIONS = 20, 8


def choices_for(source: Pretrained) -> Settings:
    """What follows from the encoder alone."""
    rate = float(f"{min(_BASE_RATE * size_factor(source.config.model), _MOST_RATE):.1e}")
    return {
        "data.max_length": min(_ROW_LENGTH, source.config.model.max_positions),
        "model.dropout": 0.0,
        "model.attention_dropout": 0.0,
        "train.learning_rate": rate,
        "train.batch_size": math.ceil(_ROWS / jax.device_count()) * jax.device_count(),
        "train.trained_heads": tuple(filter(source.has, ("mlm", "sbo", "qa"))),
    }


def chosen_settings(config: Config, unset: Collection[str], rows: int) -> Settings:
    """What follows from the size of the corpus too, for the keys that the user has left open."""
    train, chosen = config.train, Settings()
    if train.epochs is None and "train.steps" in unset:
        tokens = _BASE_TOKENS * size_factor(config.model) ** 0.7
        tokens *= 1 if jax.default_backend() == "cpu" else _ACCELERATOR_FACTOR
        rows_read = min(tokens / config.data.max_length, _MOST_EPOCHS * rows)
        steps = chosen["train.steps"] = max(round(rows_read / train.batch_size), _LEAST_STEPS)
    else:
        steps = planned_steps(train, rows)
    head_rate = head_learning_rate(train.learning_rate)
    rules = {
        "head_learning_rate": float(f"{head_rate:.1e}"),
        "log_every": min(math.ceil(steps / 40), 100),
        "valid_every": math.ceil(steps / _VALIDATIONS),
    }
    return chosen | {
        f"train.{name}": value
        for name, value in rules.items()
        if getattr(train, name) is None or f"train.{name}" in unset
    }


def described(config: Config, rows: int) -> str:
    train = config.train
    return (
        f"Adapting for {counted(train.steps, 'step')}, which read the text "
        f"{train.steps * train.batch_size / rows:.1f} times, at train.learning_rate="
        f"{train.learning_rate} and train.head_learning_rate={train.head_learning_rate}."
    )
