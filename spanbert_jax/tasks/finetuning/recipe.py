"""The rules by which `train.auto` fills in what the user has left unset."""

import dataclasses
import math
from collections.abc import Collection

from spanbert_jax.config.keys import Settings
from spanbert_jax.config.schema import LAST_STEP, Config, ModelConfig

# A smaller validation set would choose a checkpoint, or a threshold, mostly by luck.
ENOUGH_FOR_A_CHECKPOINT, ENOUGH_FOR_A_THRESHOLD = 500, 100

_BASE_RATE, _BASE_STEPS, _MOST_SMALLNESS = 3.5e-5, 250, 60
_HEAD_RATE, _MOST_HEAD_FACTOR = 3e-3, 30
_MANY_INPUTS = 4000
_MOST_VALIDATIONS = 10


@dataclasses.dataclass(frozen=True, kw_only=True)
class Recipe:
    """Where tasks differ."""

    epochs: float = 5
    # It scales the rate and the epochs when there are many inputs, for a task that soon overfits.
    factor_for_many: float = 1
    # Where the answer lies in a sentence's structure, a few examples only teach words by heart.
    spares_embeddings: bool = False
    # An unset data.max_length follows the texts up to this. Without it, it is the model's own.
    longest_row: float | None = None

    def rate(self, model: ModelConfig, inputs: int) -> float:
        """A wider or deeper encoder moves further for the same change in each weight."""
        return float(f"{_BASE_RATE * smallness(model) * self._factor(inputs):.1e}")

    def least_steps(self, model: ModelConfig) -> int:
        """A small encoder knows less, and has more to learn from the same examples."""
        return round(_BASE_STEPS * smallness(model) ** 0.25)

    def steps(self, config: Config, inputs: int, batch_size: int) -> int:
        """A model that can do the task already would spend the least steps learning by heart."""
        least = 0 if config.train.trained_heads else self.least_steps(config.model)
        return least + math.ceil(self.epochs * self._factor(inputs) * inputs / batch_size)

    def _factor(self, inputs: int) -> float:
        return 1 if inputs < _MANY_INPUTS else self.factor_for_many


def smallness(model: ModelConfig) -> float:
    """It is 1 for a base encoder, 2.8 for MiniLM and 15 for BERT-tiny."""
    return min(768 / model.hidden_size * math.sqrt(12 / model.num_layers), _MOST_SMALLNESS)


def batch_size_for(inputs: int) -> int:
    """With few inputs, more steps are worth more than larger ones."""
    return 8 if inputs < 500 else 16 if inputs < _MANY_INPUTS else 32


def chosen_settings(
    recipe: Recipe, config: Config, unset: Collection[str], inputs: int, valid_examples: int
) -> Settings:
    """`unset` has the automatic keys that are still open. Other keys are open if they are None."""
    train, chosen = config.train, Settings()

    def choose(name: str, value: float | str) -> float:
        given = getattr(train, name)
        if given is None or f"train.{name}" in unset:
            given = chosen[f"train.{name}"] = value
        return given

    rate = recipe.rate(config.model, inputs)
    choose("learning_rate", rate)
    # The heads include a pre-trained pooler, which is as wide as the encoder.
    head_rate = float(f"{_MOST_HEAD_FACTOR * rate:.0e}")
    choose("head_learning_rate", min(head_rate, _HEAD_RATE))
    choose("freeze_embeddings", recipe.spares_embeddings and inputs < _MANY_INPUTS)
    batch_size = int(choose("batch_size", batch_size_for(inputs)))
    if train.epochs is None:
        steps = int(choose("steps", recipe.steps(config, inputs, batch_size)))
    else:
        steps = math.ceil(train.epochs * inputs / batch_size)

    # An example takes a third as long to validate as to train on, so this adds a sixth at most.
    validations = min(max(steps * batch_size // (2 * valid_examples), 1), _MOST_VALIDATIONS)
    valid_every = choose("valid_every", math.ceil(steps / validations))
    choose("log_every", min(math.ceil(steps / 20), 100))
    if valid_examples < ENOUGH_FOR_A_CHECKPOINT and train.patience is None:
        # The rate has decayed to 0 by then, so the last step is seldom far from the best.
        choose("best_metric", LAST_STEP)
    elif train.best_metric != LAST_STEP:
        choose("patience", math.ceil(steps / 2 / valid_every))
    return chosen
