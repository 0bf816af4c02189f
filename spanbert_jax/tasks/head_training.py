"""Trains a task's head alone, on the cached vectors of a frozen encoder, outside the main loop.

A run does this before its first step if it has `train.head_steps`, and for each fold when it
cross-validates. The result depends only on the seed and the data, so it needs no checkpoint.
"""

import copy
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp

from spanbert_jax.config import keys
from spanbert_jax.config.schema import Config
from spanbert_jax.models.weights import Params, flatten_params
from spanbert_jax.runtime import storage
from spanbert_jax.runtime.console import format_count, log, progress_bar
from spanbert_jax.tasks.batches import choose_sequence_length, packed_batches
from spanbert_jax.tasks.creation import update_context
from spanbert_jax.tasks.frozen import FrozenLayers
from spanbert_jax.tasks.objective import TaskObjective
from spanbert_jax.tasks.task import Task
from spanbert_jax.tokenizers.template import Input
from spanbert_jax.training.sharded_step import Trainer
from spanbert_jax.training.stopping import interruptible

_WARMUP_FRACTION = 0.1


def train_new_head(
    frozen: FrozenLayers, inputs: Sequence[Input], trainer: Trainer, params: Params, title: str
) -> Params:
    """Return the parameters of the encoder in `params`, with a new head that is trained on it.

    Args:
      frozen: Caches the encoder's vectors for all the training inputs.
      inputs: Those of the training inputs that this head learns from.
      trainer: The compiled training step, whose config freezes the whole encoder.
      params: The parameters that the encoder is taken from. They stay usable.
      title: The name of the progress bar.
    """
    seed, steps = trainer.config.seed, range(trainer.config.train.steps)
    frozen.encode_training_inputs(trainer, params)
    encoder = flatten_params({"encoder": params["encoder"]})
    # The weights are copied, because the training step reuses the memory of its state.
    state = trainer.initial_state(seed, {name: jnp.copy(x) for name, x in encoder.items()})
    state = state._replace(params=frozen.with_standardizer(trainer, state.params, inputs))
    batches = packed_batches(inputs, frozen.add_vectors, trainer, steps, frozen.inputs)
    with progress_bar(total=len(steps), desc=title, leave=False, delay=2) as bar:
        for step, batch in enumerate(interruptible(batches)):
            state, _ = trainer.update(state, *trainer.augment(seed, step, batch))
            bar.update()
    return state.params


def train_head_first(
    task: Task[Any], inputs: Sequence[Input], cache: storage.Path, trainer: Trainer, params: Params
) -> Params:
    """Return a run's initial parameters with a head that was trained for `train.head_steps`."""
    config = _config_for_head_alone(task, trainer.config, inputs)
    log.info(f"Training the head alone first, for {format_count(config.train.steps, 'step')}.")
    head_task = copy.copy(task)
    update_context(head_task, config=config)
    head_trainer = Trainer(TaskObjective(head_task), config, trainer.mesh)
    frozen = FrozenLayers(head_task, inputs, cache)
    return train_new_head(frozen, inputs, head_trainer, params, "The head alone")


def _config_for_head_alone(task: Task[Any], config: Config, inputs: Sequence[Input]) -> Config:
    """Return a run's config with the settings that the task's `:fast` recipe would choose."""
    steps = config.train.head_steps
    changes = task.default_rules.frozen.settings(config.model, len(inputs)) | {
        "train.encoder_layers": 0,
        "train.steps": steps,
        "train.warmup_steps": round(_WARMUP_FRACTION * steps),
        "train.head_learning_rate": None,
        "train.optimizer": "adamw",
        "train.schedule": "linear",
    }
    head_config = keys.with_changes(config, changes)
    if config.train.sequence_length is None:
        return head_config
    length = choose_sequence_length(inputs, head_config)  # The batch size may be another.
    return keys.with_changes(head_config, {"train.sequence_length": length})
