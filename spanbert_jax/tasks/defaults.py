"""The rules by which `train.auto` fills in the fine-tuning settings that the user left unset."""

import dataclasses
import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from spanbert_jax.config.automatic import (
    head_learning_rate,
    is_left_to_choose,
    log_interval,
    round_rate,
    size_factor,
)
from spanbert_jax.config.durations import planned_steps, steps_for_epochs
from spanbert_jax.config.keys import Settings
from spanbert_jax.config.schema import LAST_STEP, Config, ModelConfig
from spanbert_jax.models.weights import Pretrained

# A smaller validation set would select a checkpoint mostly by luck.
MIN_EXAMPLES_TO_SELECT_CHECKPOINT = 500

# The learning rate and the minimum number of steps for a base-size encoder.
_BASE_LEARNING_RATE = 3.5e-5
_BASE_MIN_STEPS = 250
# A training set with at least this many inputs counts as large.
_LARGE_TRAINING_SET = 4000
_MAX_VALIDATIONS = 10
_SEQUENCE_LENGTH_STEP = 128


@dataclasses.dataclass(frozen=True, kw_only=True)
class DefaultRules:
    """The few numbers in which the default settings of tasks differ.

    Attributes:
      epochs: The number of epochs, on top of the minimum number of steps.
      large_data_factor: Scales the learning rate and the epochs on a large training set. It is
        below 1 for a task that soon overfits.
      freeze_embeddings: Whether to freeze the token embeddings on a small training set. This helps
        where the answer lies in a sentence's structure, and the model would memorise words instead.
      max_length: If `data.max_length` is unset, it follows the lengths of the texts up to this
        limit. With None, it is the encoder's own maximum.
      fraction_that_fits: The fraction of the training inputs that such a length must hold whole.
      reusable_heads: Heads that have no labels, so that one which was trained on other data of the
        task is a good start. They count as already trained if `init_from` has them.
    """

    epochs: float = 5
    large_data_factor: float = 1
    freeze_embeddings: bool = False
    max_length: float | None = None
    fraction_that_fits: float = 0.99
    reusable_heads: tuple[str, ...] = ()

    def learning_rate(self, model: ModelConfig, input_count: int) -> float:
        """Return the peak learning rate, which is lower for a wider or deeper encoder."""
        rate = _BASE_LEARNING_RATE * size_factor(model) * self._data_factor(input_count)
        return round_rate(rate)

    def steps(self, config: Config, input_count: int, batch_size: int) -> int:
        """Return the number of training steps.

        A model whose head is already trained gets no minimum number of steps, since it would only
        spend them overfitting.
        """
        epochs = self.epochs * self._data_factor(input_count)
        steps = steps_for_epochs(epochs, input_count, batch_size)
        return steps if config.train.trained_heads else steps + minimum_steps(config.model)

    def sequence_length(self, input_lengths: Sequence[int], limit: int) -> int:
        """Return the shortest round length, up to `limit`, that holds nearly all the inputs."""
        needed = np.quantile(input_lengths or [1], self.fraction_that_fits, method="higher")
        return min(math.ceil(needed / _SEQUENCE_LENGTH_STEP) * _SEQUENCE_LENGTH_STEP, limit)

    def _data_factor(self, input_count: int) -> float:
        """Return the factor on the learning rate and epochs: 1 unless the training set is large."""
        return 1 if input_count < _LARGE_TRAINING_SET else self.large_data_factor


def minimum_steps(model: ModelConfig) -> int:
    """Return the fewest steps in which a new head learns. A smaller encoder needs more of them."""
    return round(_BASE_MIN_STEPS * size_factor(model) ** 0.25)


def choose_from_model(rules: DefaultRules, config: Config, source: Pretrained) -> Settings:
    """Return `train.trained_heads` if the starting model has a head that the task can reuse."""
    trained_heads = tuple(head for head in rules.reusable_heads if source.has_module(head))
    return {"train.trained_heads": trained_heads} if config.train.auto and trained_heads else {}


def choose_from_data(
    rules: DefaultRules, config: Config, unset: Collection[str], input_count: int, valid_count: int
) -> Settings:
    """Return the values for unset `train` keys that follow from the encoder and the data.

    Args:
      rules: The task's rules.
      config: The run's config.
      unset: The automatic keys that the user left unset. Any other key is unset if it is None.
      input_count: The number of training inputs. A long document has several.
      valid_count: The number of validation examples.
    """
    train, chosen = config.train, Settings()

    def choose(name: str, value: Any) -> Any:
        """Choose `value` for `train.NAME` if it is unset, and return that key's final value."""
        if is_left_to_choose(name, train, unset):
            chosen[f"train.{name}"] = value
            return value
        return getattr(train, name)

    rate = rules.learning_rate(config.model, input_count)
    is_small = input_count < _LARGE_TRAINING_SET
    choose("learning_rate", rate)
    choose("head_learning_rate", round_rate(head_learning_rate(rate), digits=1))
    choose("freeze_embeddings", rules.freeze_embeddings and is_small)
    choose("balance_lengths", True)
    choose("tune_threshold", True)
    # With few inputs, more steps are worth more than larger ones.
    batch_size = choose("batch_size", 8 if input_count < 500 else 16 if is_small else 32)
    if train.epochs is None:
        steps = choose("steps", rules.steps(config, input_count, batch_size))
    else:
        steps = planned_steps(dataclasses.replace(train, batch_size=batch_size), input_count)

    # Validating an example takes a third as long as training on it. So validating on half as many
    # examples as the run trains on adds at most a sixth to its time.
    validations = min(max(steps * batch_size // (2 * valid_count), 1), _MAX_VALIDATIONS)
    valid_every = choose("valid_every", math.ceil(steps / validations))
    choose("log_every", log_interval(steps, lines=20))
    if valid_count < MIN_EXAMPLES_TO_SELECT_CHECKPOINT and train.patience is None:
        # The learning rate has decayed to 0 by then, so the last step is seldom far from the best.
        choose("best_metric", LAST_STEP)
    elif train.best_metric != LAST_STEP:
        choose("patience", math.ceil(steps / 2 / valid_every))
    return chosen
