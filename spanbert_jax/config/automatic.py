"""The rules for automatic settings that fine-tuning and adapting have in common."""

import math
from collections.abc import Collection

from spanbert_jax.config.schema import ModelConfig, TrainConfig

_MAX_SIZE_FACTOR = 60
# A new head learns faster than the encoder, within these two limits.
_MAX_HEAD_LEARNING_RATE = 3e-3
_MAX_HEAD_RATE_FACTOR = 30
_MAX_LOG_INTERVAL = 100


def is_left_to_choose(name: str, train: TrainConfig, unset: Collection[str]) -> bool:
    """Return whether the user gave no value for the key `train.NAME`, so that a run may choose one.

    Args:
      name: The name of the key within the `train` section.
      train: That section.
      unset: The full names of the automatic keys that the user left unset. Any other key counts as
        unset if its value is None.
    """
    return getattr(train, name) is None or f"train.{name}" in unset


def size_factor(model: ModelConfig) -> float:
    """Return how much smaller an encoder is than a base one: 2.8 for MiniLM, 15 for BERT-tiny."""
    return min(768 / model.hidden_size * math.sqrt(12 / model.num_layers), _MAX_SIZE_FACTOR)


def head_learning_rate(encoder_rate: float) -> float:
    """Return the learning rate for new heads, given that of the encoder."""
    return min(_MAX_HEAD_RATE_FACTOR * encoder_rate, _MAX_HEAD_LEARNING_RATE)


def round_rate(rate: float, digits: int = 2) -> float:
    """Round a learning rate to a few significant digits, so that it is easy to read and to type."""
    return float(f"{rate:.{digits - 1}e}")


def log_interval(steps: int, lines: int) -> int:
    """Return the steps between log lines, so that a run logs at least about `lines` of them."""
    return min(math.ceil(steps / lines), _MAX_LOG_INTERVAL)
