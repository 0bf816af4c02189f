"""The defaults for adapting a trained encoder to a corpus, which `train.auto` switches on.

Each rule only fills a key that the user has left unset. The values that depend on neither the
encoder nor the corpus are in `configs/adapt.py`.
"""

import math
from collections.abc import Collection

import jax

from spanbert_jax.config.automatic import (
    head_learning_rate,
    is_left_to_choose,
    log_interval,
    round_rate,
    size_factor,
)
from spanbert_jax.config.durations import planned_steps, steps_for_epochs
from spanbert_jax.config.keys import Settings
from spanbert_jax.config.schema import Config
from spanbert_jax.models.weights import Pretrained
from spanbert_jax.runtime.console import format_count

_SEQUENCE_LENGTH = 128
_BATCH_SIZE = 8
_BASE_LEARNING_RATE = 7e-5  # For an encoder of BERT-base's size. Smaller ones get more.
_BASE_TOKENS = 650_000  # Such an encoder reads this many in about an hour on two cores.
_TOKENS_EXPONENT = 0.7  # How the number of tokens grows as the encoder shrinks.
_ACCELERATOR_FACTOR = 100
# Beyond these two limits the losses still fall, but the encoder forgets more than it learns.
_MAX_LEARNING_RATE = 3e-4
_MAX_EPOCHS = 8
_MIN_STEPS = 20
_VALIDATIONS = 8
_LOG_LINES = 40


def choose_from_model(source: Pretrained) -> Settings:
    """Return the default settings for continued pre-training that follow from the model."""
    model, devices = source.config.model, jax.device_count()
    rate = min(_BASE_LEARNING_RATE * size_factor(model), _MAX_LEARNING_RATE)
    return {
        "data.max_length": min(_SEQUENCE_LENGTH, model.max_positions),
        "model.dropout": 0.0,
        "model.attention_dropout": 0.0,
        "train.learning_rate": round_rate(rate),
        "train.batch_size": math.ceil(_BATCH_SIZE / devices) * devices,
        "train.trained_heads": tuple(filter(source.has_module, ("mlm", "sbo", "qa"))),
    }


def choose_from_corpus(config: Config, unset: Collection[str], epoch_size: int) -> Settings:
    """Return the default settings for continued pre-training that depend on the corpus's size.

    Args:
      config: The config, with the choices that follow from the starting model.
      unset: The keys that the user has left for the run to choose.
      epoch_size: The number of training sequences.
    """
    train = config.train
    chosen = Settings()
    if train.epochs is None and "train.steps" in unset:
        steps = chosen["train.steps"] = _default_steps(config, epoch_size)
    else:
        steps = planned_steps(train, epoch_size)
    defaults = {
        "head_learning_rate": round_rate(head_learning_rate(train.learning_rate)),
        "log_every": log_interval(steps, _LOG_LINES),
        "valid_every": math.ceil(steps / _VALIDATIONS),
    }
    for name, value in defaults.items():
        if is_left_to_choose(name, train, unset):
            chosen[f"train.{name}"] = value
    return chosen


def describe_run(config: Config, epoch_size: int) -> str:
    """Return a sentence for the log that gives the length and the learning rates of the run."""
    train = config.train
    steps = planned_steps(train, epoch_size)
    return (
        f"Adapting for {format_count(steps, 'step')}, which read the text "
        f"{steps * train.batch_size / epoch_size:.1f} times, at train.learning_rate="
        f"{train.learning_rate} and train.head_learning_rate={train.head_learning_rate}."
    )


def _default_steps(config: Config, epoch_size: int) -> int:
    """Return the default number of steps: more for a small encoder, but at most eight epochs."""
    tokens = _BASE_TOKENS * size_factor(config.model) ** _TOKENS_EXPONENT
    if jax.default_backend() != "cpu":
        tokens *= _ACCELERATOR_FACTOR
    batch_size = config.train.batch_size
    steps = round(tokens / config.data.max_length / batch_size)
    return max(min(steps, steps_for_epochs(_MAX_EPOCHS, epoch_size, batch_size)), _MIN_STEPS)
