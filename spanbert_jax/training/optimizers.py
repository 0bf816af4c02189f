"""Optimisers and learning-rate schedules: ours, and the decorators that add a user's own."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

from spanbert_jax.config.registry import OPTIMIZERS, SCHEDULES
from spanbert_jax.config.schema import Config, TrainConfig
from spanbert_jax.models.weights import Params

Optimizer = Callable[..., optax.GradientTransformation]
Schedule = Callable[..., optax.Schedule]


def optimizer(build: Optimizer) -> Optimizer:
    """A decorator that makes a function's name a value of `train.optimizer`.

    Args:
      build: Takes the learning rate, as an Optax schedule, and the `train` section of the config.
        Returns any Optax optimiser, which is handed gradients that are already clipped. Its
        keyword-only arguments become the keys of a config section with its name.
    """
    OPTIMIZERS.add_own(build)
    return build


def schedule(build: Schedule) -> Schedule:
    """A decorator that makes a function's name a value of `train.schedule`.

    Args:
      build: Takes the `train` section of the config, with `steps` and `warmup_steps` worked out.
        Returns an Optax schedule: the learning rate, given the number of updates that are done. Its
        keyword-only arguments become the keys of a config section with its name.
    """
    SCHEDULES.add_own(build)
    return build


def decay_mask(params: Params) -> Params:
    """Says which weights to decay, as an Optax `mask`: those of dense layers and embeddings.

    Stacking the layers makes their biases and scales matrices too, so the rank cannot tell.

    Args:
      params: The model's weights.
    """
    return jax.tree.map_with_path(lambda path, _: path[-1].key in ("kernel", "embedding"), params)


@optimizer
def adamw(rate: optax.Schedule, config: TrainConfig) -> optax.GradientTransformation:
    betas, decay = (config.adam_beta1, config.adam_beta2), config.weight_decay
    return optax.adamw(rate, *betas, config.adam_epsilon, weight_decay=decay, mask=decay_mask)


@optimizer
def muon(rate: optax.Schedule, config: TrainConfig) -> optax.GradientTransformation:
    """For the matrices of the encoder's layers, each layer's by itself. The rest takes AdamW."""

    def method(path: Any, _: Array) -> str:
        # The layers are stacked, so Optax's own choice by rank would be the reverse.
        is_hidden = [part.key for part in path[:2]] == ["encoder", "layers"]
        return "muon" if is_hidden and path[-1].key == "kernel" else "adamw"

    axes = optax.contrib.MuonDimensionNumbers(-2, -1)
    methods = {
        "muon": optax.contrib.muon(
            rate, weight_decay=config.weight_decay, muon_weight_dimension_numbers=axes
        ),
        "adamw": adamw(lambda done: config.muon_adam_share * rate(done), config),
    }
    return optax.partition(methods, lambda params: jax.tree.map_with_path(method, params))


@schedule
def linear(config: TrainConfig) -> optax.Schedule:
    """Would be 0 on the step after the run's last."""
    return _warmed_up(config, lambda left: left)


@schedule
def cosine(config: TrainConfig) -> optax.Schedule:
    return _warmed_up(config, lambda left: (1 - jnp.cos(jnp.pi * jnp.minimum(left, 1))) / 2)


@schedule
def constant(config: TrainConfig) -> optax.Schedule:
    return _warmed_up(config, jnp.ones_like)


@schedule
def wsd(config: TrainConfig) -> optax.Schedule:
    """Warm-up, stable, decay. A run that is made longer before its decay loses nothing."""
    return _warmed_up(config, lambda left: jnp.minimum(left / config.decay_share, 1))


def build_schedule(config: Config, peak: float) -> optax.Schedule:
    train = dataclasses.replace(config.train, learning_rate=peak)
    return SCHEDULES.configured(train.schedule, config)(train)


def build_optimizer(config: Config) -> optax.GradientTransformationExtraArgs:
    """With a rate of their own, the heads are also clipped apart from the encoder."""
    train = config.train

    def clipped(peak: float, delay: int = 0) -> optax.GradientTransformationExtraArgs:
        build, rate = OPTIMIZERS.configured(train.optimizer, config), build_schedule(config, peak)
        if delay:
            rate = _delayed(rate, delay, train.warmup_steps)
        own = build(rate, dataclasses.replace(train, learning_rate=peak))
        return optax.chain(optax.clip_by_global_norm(train.clip_norm), own)

    def part(path: Any, _: Array) -> str:
        if is_frozen(path, train):
            return "encoder" if train.freeze_encoder else "embeddings"
        return "encoder" if path[0].key in ("encoder", *slow_heads) else "heads"

    encoder_rate, head_rate = train.learning_rate, train.head_learning_rate
    slow_heads = () if train.freeze_encoder else train.trained_heads
    if head_rate is None and not (
        train.freeze_encoder or train.freeze_embeddings or train.encoder_delay
    ):
        return clipped(encoder_rate)
    delay = math.ceil(train.encoder_delay * train.steps)
    parts = {
        "encoder": optax.set_to_zero() if train.freeze_encoder else clipped(encoder_rate, delay),
        "heads": clipped(encoder_rate if head_rate is None else head_rate),
    }
    if train.freeze_embeddings:
        parts["embeddings"] = optax.set_to_zero()
    return optax.partition(parts, lambda params: jax.tree.map_with_path(part, params))


def is_frozen(path: Any, config: TrainConfig) -> bool:
    names = [step.key for step in path[:2]]
    is_embedding = names == ["encoder", "tokens"]
    return (config.freeze_encoder and names[0] == "encoder") or (
        config.freeze_embeddings and is_embedding
    )


def _delayed(rate: optax.Schedule, delay: int, warmup: int) -> optax.Schedule:
    """Is 0 for the first steps, and then has a warm-up of its own."""
    return lambda done: rate(done) * jnp.clip((done + 1 - delay) / max(warmup, 1), 0, 1)


def _warmed_up(config: TrainConfig, decay: Callable[[Array], Array]) -> optax.Schedule:
    """Peaks on the last warm-up step. `decay` gets the share of the later steps that is left."""

    def rate(updates_done: Any) -> Array:
        done = jnp.asarray(updates_done, jnp.float32)
        rising = (done + 1) / max(config.warmup_steps, 1)
        left = (config.steps - done) / max(config.steps - config.warmup_steps, 1)
        return config.learning_rate * jnp.minimum(rising, decay(left))

    return rate
