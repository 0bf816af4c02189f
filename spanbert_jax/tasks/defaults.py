"""The rules by which `train.auto` fills in the fine-tuning settings that the user left unset."""

import dataclasses
import math
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from spanbert_jax.config import keys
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
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError

# A smaller validation set would select a checkpoint mostly by luck.
MIN_EXAMPLES_TO_SELECT_CHECKPOINT = 500

# The learning rate and the minimum number of steps for a base-size encoder.
_BASE_LEARNING_RATE = 3.5e-5
_BASE_MIN_STEPS = 250
# A training set with at least this many inputs counts as large, and one with fewer than the
# second number as tiny.
_LARGE_TRAINING_SET = 4000
_TINY_TRAINING_SET = 500
# With fewer inputs than this, a task may train its head alone before it trains the encoder.
_MAX_INPUTS_FOR_HEAD_FIRST = 1000
# A student trains for longer if it is smaller than this, but on at most this many inputs in all,
# or for one epoch if that is more.
_SIZE_FACTOR_OF_SMALL_STUDENT = 6
_MAX_INPUTS_FOR_STUDENT = 500_000
_MAX_VALIDATIONS = 10
_SEQUENCE_LENGTH_STEP = 128
_BASE_HIDDEN_SIZE = 768


@dataclasses.dataclass(frozen=True, kw_only=True)
class FrozenRules:
    """The default settings for training a task's head alone, on a frozen encoder.

    Attributes:
      depths: The layers that the head reads, as fractions of the encoder's depth. With none, it
        reads the top layer just as it does when the encoder is trained.
      depths_if_narrow: The same for an encoder that is narrower than a base one, if they differ.
      learning_rate: The peak learning rate for a head that reads one layer.
      dropout: The dropout rate on the head's input.
      batch_size: The number of inputs in a step.
      min_steps: The fewest steps.
      epochs: The number of epochs, if that makes more steps.
    """

    depths: tuple[float, ...] = ()
    depths_if_narrow: tuple[float, ...] = ()
    learning_rate: float = 1e-3
    dropout: float = 0.3
    batch_size: int = 8
    min_steps: int = 400
    epochs: float = 8

    def layers(self, model: ModelConfig) -> tuple[int, ...]:
        """Return the layers of an encoder that the head reads, counted from 1."""
        is_narrow = model.hidden_size < _BASE_HIDDEN_SIZE
        depths = self.depths_if_narrow if is_narrow and self.depths_if_narrow else self.depths
        return tuple(sorted({max(round(depth * model.num_layers), 1) for depth in depths}))

    def settings(self, model: ModelConfig, input_count: int) -> Settings:
        """Return the learning rate, dropout, batch size and number of steps, by their keys."""
        layers_read = len(model.head_layers) or 1
        return {
            "train.learning_rate": round_rate(self.learning_rate / math.sqrt(layers_read)),
            "train.head_dropout": self.dropout,
            "train.batch_size": self.batch_size,
            "train.steps": self.steps(input_count, self.batch_size),
        }

    def steps(self, input_count: int, batch_size: int) -> int:
        """Return the number of training steps."""
        return max(steps_for_epochs(self.epochs, input_count, batch_size), self.min_steps)


@dataclasses.dataclass(frozen=True, kw_only=True)
class HeadFirstRules:
    """The default settings for training the encoder after its head has been trained alone.

    The trained head gives useful gradients from the first step. So the encoder needs far fewer
    steps than it does under a new head. That has proved true of classes, but not of entities.

    Attributes:
      suits: Says whether an encoder's frozen vectors are good enough to start in this way.
      epochs: The number of epochs, if that makes more steps than `min_steps`.
      min_steps: The fewest steps.
      head_learning_rate: The peak learning rate of the head.
    """

    suits: Callable[[Pretrained], bool]
    epochs: float
    min_steps: int = 100
    head_learning_rate: float


def is_sentence_encoder(encoder: Pretrained) -> bool:
    """Return whether an encoder was published as a model of sentence-transformers."""
    return "modules.json" in encoder.origin.get("files", {})


@dataclasses.dataclass(frozen=True, kw_only=True)
class DefaultRules:
    """The few numbers in which the default settings of tasks differ.

    Attributes:
      epochs: The number of epochs, on top of the minimum number of steps.
      short_min_steps: Replaces that minimum if the encoder is at least of base size and the
        training set is tiny, for a task that such an encoder learns quickly.
      large_data_factor: Scales the learning rate and the epochs on a large training set. It is
        below 1 for a task that soon overfits.
      freeze_embeddings: Whether to freeze the token embeddings on a small training set. This helps
        where the answer lies in a sentence's structure, and the model would memorise words instead.
      max_length: If `data.max_length` is unset, it follows the lengths of the texts up to this
        limit. With None, it is the encoder's own maximum.
      fraction_that_fits: The fraction of the training inputs that such a length must hold whole.
      reusable_heads: Heads that have no labels, so that one which was trained on other data of the
        task is a good start. They count as already trained if `init_from` has them.
      encoder: The hub name of the encoder to start from if `init_from` is not set.
      frozen: The settings for training the head alone.
      head_first: The settings for going on to train the encoder, if the task does that by default
        when it has few inputs.
    """

    epochs: float = 5
    short_min_steps: int | None = None
    large_data_factor: float = 1
    freeze_embeddings: bool = False
    max_length: float | None = None
    fraction_that_fits: float = 0.99
    reusable_heads: tuple[str, ...] = ()
    encoder: str | None = None
    frozen: FrozenRules = FrozenRules()
    head_first: HeadFirstRules | None = None

    def learning_rate(self, model: ModelConfig, input_count: int) -> float:
        """Return the peak learning rate, which is lower for a wider or deeper encoder."""
        rate = _BASE_LEARNING_RATE * size_factor(model) * self._data_factor(input_count)
        return round_rate(rate)

    def steps(self, config: Config, input_count: int, batch_size: int) -> int:
        """Return the number of training steps.

        A model whose head is already trained gets no minimum number of steps, since it would only
        spend them overfitting.
        """
        if config.train.encoder_layers == 0:
            return self.frozen.steps(input_count, batch_size)
        if config.train.head_steps and self.head_first:
            steps = steps_for_epochs(self.head_first.epochs, input_count, batch_size)
            return max(steps, self.head_first.min_steps)
        epochs = self.epochs * self._data_factor(input_count)
        if config.train.soft_labels:  # A very small student needs longer to match its teacher.
            epochs *= max(size_factor(config.model) / _SIZE_FACTOR_OF_SMALL_STUDENT, 1)
            epochs = min(epochs, max(_MAX_INPUTS_FOR_STUDENT / input_count, 1))
        steps = steps_for_epochs(epochs, input_count, batch_size)
        return (
            steps
            if config.train.trained_heads
            else steps + self.minimum_steps(config.model, input_count)
        )

    def minimum_steps(self, model: ModelConfig, input_count: int) -> int:
        """Return the fewest steps in which a new head learns. A smaller encoder needs more."""
        if self.short_min_steps and size_factor(model) <= 1 and input_count < _TINY_TRAINING_SET:
            return self.short_min_steps
        return round(_BASE_MIN_STEPS * size_factor(model) ** 0.25)

    def sequence_length(self, input_lengths: Sequence[int], limit: int) -> int:
        """Return the shortest round length, up to `limit`, that holds nearly all the inputs."""
        needed = np.quantile(input_lengths or [1], self.fraction_that_fits, method="higher")
        return min(math.ceil(needed / _SEQUENCE_LENGTH_STEP) * _SEQUENCE_LENGTH_STEP, limit)

    def _data_factor(self, input_count: int) -> float:
        """Return the factor on the learning rate and epochs: 1 unless the training set is large."""
        return 1 if input_count < _LARGE_TRAINING_SET else self.large_data_factor


def with_default_encoder(rules: DefaultRules, config: Config) -> Config:
    """Return the config with the task's default encoder, if it names no model to start from.

    A config that names a tokenizer but no model asks for an encoder with random weights.
    """
    if config.init_from or config.data.tokenizer or rules.encoder is None:
        return config
    return keys.with_changes(config, {"init_from": rules.encoder})


def with_head_layers(rules: DefaultRules, config: Config, source: Pretrained) -> Config:
    """Return the config with the layers that the head reads, and without the layers above them.

    If `model.head_layers` is unset, a model of the same task keeps its own, so that its head can be
    trained further. Otherwise the task chooses them if the encoder is frozen.

    Args:
      rules: The task's rules.
      config: The run's config, which has the sizes of `source`.
      source: The model that the run starts from.
    """
    layers, depth = config.model.head_layers, config.model.num_layers
    if "model.head_layers" in config.unset:
        if source.config.task == config.task:
            layers = source.config.model.head_layers
        if not layers and config.train.auto and config.train.encoder_layers == 0:
            layers = rules.frozen.layers(config.model)
    if not layers:
        return config
    if layers[-1] > depth:
        raise UserError(
            f"model.head_layers is {keys.format_value(layers)}, but {source.name} has {depth} "
            f"layers. Choose layers from 1 to {depth}."
        )
    dropped = f", so layers above {layers[-1]} are dropped" if layers[-1] < depth else ""
    log.info(f"The head reads model.head_layers={keys.format_value(layers)} of {depth}{dropped}.")
    return keys.with_changes(config, {"model.head_layers": layers, "model.num_layers": layers[-1]})


def choose_from_model(rules: DefaultRules, config: Config, source: Pretrained) -> Settings:
    """Return the values for unset keys that follow from the model that a run starts from.

    A head that the task can reuse counts as trained. And a head is not trained alone first if the
    model may already have one, or if its frozen vectors would not serve.
    """
    if not config.train.auto:
        return {}
    chosen = Settings()
    if trained_heads := tuple(head for head in rules.reusable_heads if source.has_module(head)):
        chosen["train.trained_heads"] = trained_heads
    if source.config.task == config.task or not (
        rules.head_first and rules.head_first.suits(source)
    ):
        chosen["train.head_steps"] = 0
    return chosen


def choose_head_first(
    rules: DefaultRules, config: Config, unset: Collection[str], input_count: int
) -> Settings:
    """Return the settings with which the head is trained alone first, or none if it is not to be.

    A user who sets the length or the learning rate has tuned them for a new head, and gets one.
    The arguments are the same as for `choose_from_data`.
    """
    train, model = config.train, config.model
    is_open = {"train.head_steps", "train.steps", "train.learning_rate"} <= set(unset)
    if not (rules.head_first and config.init_from and is_open and train.epochs is None):
        return {}
    if input_count >= _MAX_INPUTS_FOR_HEAD_FIRST or train.trains_only_heads:
        return {}
    steps = rules.frozen.steps(input_count, rules.frozen.batch_size)
    chosen: Settings = {"train.head_steps": steps}
    if not model.head_layers:
        chosen["model.head_layers"] = (model.num_layers,)
    if train.encoder_layers is None:  # Too few words occur in so little data to train embeddings.
        chosen["train.encoder_layers"] = model.num_layers
    return chosen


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

    is_small = input_count < _LARGE_TRAINING_SET
    if train.encoder_layers == 0:
        frozen = rules.frozen.settings(config.model, input_count)
        choose("learning_rate", frozen["train.learning_rate"])
        choose("head_dropout", frozen["train.head_dropout"])
        usual_batch_size = frozen["train.batch_size"]
    else:
        rate = rules.learning_rate(config.model, input_count)
        head_rate = round_rate(head_learning_rate(rate), digits=1)
        if train.head_steps and rules.head_first:
            head_rate = rules.head_first.head_learning_rate
        choose("learning_rate", rate)
        choose("head_learning_rate", head_rate)
        choose("freeze_embeddings", rules.freeze_embeddings and is_small)
        # With few inputs, more steps are worth more than larger ones.
        usual_batch_size = 8 if input_count < _TINY_TRAINING_SET else 16 if is_small else 32
    choose("balance_lengths", True)
    choose("tune_threshold", True)
    batch_size = choose("batch_size", usual_batch_size)
    if train.epochs is None:
        steps = choose("steps", rules.steps(config, input_count, batch_size))
    else:
        steps = planned_steps(dataclasses.replace(train, batch_size=batch_size), input_count)

    # Validating an example takes a third as long as training on it. So validating on half as many
    # examples as the run trains on adds at most a sixth to its time.
    validations = min(max(steps * batch_size // (2 * valid_count), 1), _MAX_VALIDATIONS)
    can_select = valid_count >= MIN_EXAMPLES_TO_SELECT_CHECKPOINT
    if train.encoder_layers == 0 and train.patience is None:
        # A head alone hardly overfits, and saving each new best model would take most of the time.
        validations, can_select = 1, False
    valid_every = choose("valid_every", math.ceil(steps / validations))
    choose("log_every", log_interval(steps, lines=4 if train.encoder_layers == 0 else 20))
    if not can_select and train.patience is None:
        # The learning rate has decayed to 0 by then, so the last step is seldom far from the best.
        choose("best_metric", LAST_STEP)
    elif train.best_metric != LAST_STEP:
        choose("patience", math.ceil(steps / 2 / valid_every))
    return chosen
