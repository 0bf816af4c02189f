"""The built-in optimisers and learning-rate schedules, and decorators that register new ones."""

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
from spanbert_jax.models.weights import STANDARDIZER, Params

Optimizer = Callable[..., optax.GradientTransformation]
Schedule = Callable[..., optax.Schedule]


def optimizer(build: Optimizer) -> Optimizer:
    """Register the decorated function, so that `train.optimizer` can select it by its name.

    Args:
      build: Takes the learning rate, as an Optax schedule, and the `train` section of the config.
        It returns any Optax optimiser, which receives gradients that are already clipped. Its
        keyword-only arguments become the keys of a config section with the function's name.
    """
    OPTIMIZERS.add_decorated(build)
    return build


def schedule(build: Schedule) -> Schedule:
    """Register the decorated function, so that `train.schedule` can select it by its name.

    Args:
      build: Takes the `train` section of the config, in which `steps` and `warmup_steps` have their
        final values. It returns an Optax schedule, which maps the number of finished updates to the
        learning rate. Its keyword-only arguments become the keys of a config section with the
        function's name.
    """
    SCHEDULES.add_decorated(build)
    return build


def decay_mask(params: Params) -> Params:
    """Return an Optax `mask` that applies weight decay only to dense kernels and embeddings.

    The mask goes by name and not by rank, because the layers are stacked, which makes their biases
    and scales matrices too.

    Args:
      params: The model's weights.
    """
    return jax.tree.map_with_path(lambda path, _: path[-1].key in ("kernel", "embedding"), params)


@optimizer
def adamw(rate: optax.Schedule, config: TrainConfig) -> optax.GradientTransformation:
    """Build AdamW, without weight decay on biases and normalisation layers."""
    return optax.adamw(
        rate,
        config.adam_beta1,
        config.adam_beta2,
        config.adam_epsilon,
        weight_decay=config.weight_decay,
        mask=decay_mask,
    )


@optimizer
def muon(rate: optax.Schedule, config: TrainConfig) -> optax.GradientTransformation:
    """Build an optimiser that uses Muon for the encoder layers' matrices and AdamW for the rest."""

    def choose_method(path: Any, weight: Array) -> str:
        """Return "muon" for the path of an encoder layer's matrix, and "adamw" for any other."""
        # Optax would choose by rank, which is wrong here because the layers are stacked.
        is_encoder_kernel = (path[0].key, path[-1].key) == ("encoder", "kernel")
        return "muon" if is_encoder_kernel and weight.ndim > 1 else "adamw"

    matrix_axes = optax.contrib.MuonDimensionNumbers(-2, -1)
    methods = {
        "muon": optax.contrib.muon(
            rate, weight_decay=config.weight_decay, muon_weight_dimension_numbers=matrix_axes
        ),
        "adamw": adamw(lambda updates_done: config.muon_adam_share * rate(updates_done), config),
    }
    return optax.partition(methods, lambda params: jax.tree.map_with_path(choose_method, params))


@schedule
def linear(config: TrainConfig) -> optax.Schedule:
    """Build a schedule that warms up, then falls linearly to reach 0 just after the last step."""
    return _add_warmup(config, lambda remaining: remaining)


@schedule
def cosine(config: TrainConfig) -> optax.Schedule:
    """Build a schedule that warms up, then falls to 0 along half a cosine wave."""
    return _add_warmup(
        config, lambda remaining: (1 - jnp.cos(jnp.pi * jnp.minimum(remaining, 1))) / 2
    )


@schedule
def constant(config: TrainConfig) -> optax.Schedule:
    """Build a schedule that warms up, then stays at the peak learning rate."""
    return _add_warmup(config, jnp.ones_like)


@schedule
def wsd(config: TrainConfig) -> optax.Schedule:
    """Build a warmup-stable-decay schedule, which holds the peak rate until a final linear decay.

    A run that is extended before its decay begins is the same as one that was planned that long.
    """
    return _add_warmup(config, lambda remaining: jnp.minimum(remaining / config.decay_share, 1))


def build_schedule(config: Config, peak_rate: float) -> optax.Schedule:
    """Build the schedule that `train.schedule` names, with this peak learning rate."""
    train = dataclasses.replace(config.train, learning_rate=peak_rate)
    return SCHEDULES.configured(train.schedule, config)(train)


def build_optimizer(config: Config) -> optax.GradientTransformationExtraArgs:
    """Build a run's complete optimiser, with gradient clipping, schedules and frozen weights.

    If the heads have their own learning rate, or part of the encoder is frozen or delayed, then the
    encoder and the heads get separate optimisers and their gradients are clipped separately.
    """
    train = config.train
    trains_all_alike = train.head_learning_rate is None and not (
        train.freeze_encoder or train.freeze_embeddings or train.encoder_delay
    )
    if trains_all_alike and train.encoder_layers is None:
        return _build_clipped_optimizer(config, train.learning_rate)

    # Heads that are already trained are updated as gently as the encoder.
    encoder_modules = ("encoder",) if train.trains_only_heads else ("encoder", *train.trained_heads)

    def choose_group(path: Any, _: Array) -> str:
        """Return the optimiser group of the weight at `path`: encoder, heads or embeddings.

        The last group has whatever is frozen while part of the encoder is trained.
        """
        if is_frozen(path, train):
            return "encoder" if train.trains_only_heads else "embeddings"
        return "encoder" if path[0].key in encoder_modules else "heads"

    groups: dict[Any, optax.GradientTransformation] = {}
    if train.trains_only_heads:
        groups["encoder"] = optax.set_to_zero()
    else:
        delay_steps = math.ceil(train.encoder_delay * train.steps)
        groups["encoder"] = _build_clipped_optimizer(config, train.learning_rate, delay_steps)
        if train.encoder_layers:
            groups["encoder"] = _for_top_layers(groups["encoder"], train.encoder_layers)
    head_rate = train.head_learning_rate
    groups["heads"] = _build_clipped_optimizer(
        config, train.learning_rate if head_rate is None else head_rate
    )
    if train.freeze_embeddings or train.encoder_layers or config.model.head_layers:
        groups["embeddings"] = optax.set_to_zero()
    return optax.partition(groups, lambda params: jax.tree.map_with_path(choose_group, params))


def is_frozen(path: Any, config: TrainConfig) -> bool:
    """Return whether the weight at this path of the parameter tree is excluded from training."""
    names = [part.key for part in path[:2]]
    if names[0] != "encoder":
        return names[0] == STANDARDIZER
    if config.trains_only_heads or (config.encoder_layers and names[1] != "layers"):
        return True
    return config.freeze_embeddings and names[1] == "tokens"


def count_trained(params: Params, config: TrainConfig) -> int:
    """Return the number of weights that training changes."""
    count = 0
    for path, weight in jax.tree.leaves_with_path(params):
        if is_frozen(path, config):
            continue
        if config.encoder_layers and path[0].key == "encoder":  # These are the stacked layers.
            count += config.encoder_layers * math.prod(weight.shape[1:])
        else:
            count += weight.size
    return count


def _for_top_layers(
    inner: optax.GradientTransformationExtraArgs, count: int
) -> optax.GradientTransformationExtraArgs:
    """Restrict an optimiser to the top `count` of the encoder's layers, whose weights are stacked.

    It keeps no state for the layers below them, and gives those updates of zero.
    """

    def top(tree: Params) -> Params:
        """Cut the stacked arrays in a tree down to the layers that are trained."""
        return tree | {"encoder": jax.tree.map(lambda stack: stack[-count:], tree["encoder"])}

    def pad(update: Array, stack: Array) -> Array:
        """Extend the top layers' update with zeros to the shape of the whole stack."""
        return jnp.pad(update, [(len(stack) - len(update), 0)] + [(0, 0)] * (stack.ndim - 1))

    def update(gradients: Any, state: Any, params: Any = None, **extra: Any) -> tuple[Any, Any]:
        """Return the updates of all the weights, and the inner optimiser's new state."""
        updates, state = inner.update(top(gradients), state, top(params), **extra)
        padded = jax.tree.map(pad, updates["encoder"], gradients["encoder"])
        return updates | {"encoder": padded}, state

    return optax.GradientTransformationExtraArgs(lambda params: inner.init(top(params)), update)


def _build_clipped_optimizer(
    config: Config, peak_rate: float, delay_steps: int = 0
) -> optax.GradientTransformationExtraArgs:
    """Build the optimiser that `train.optimizer` names, preceded by clipping of the global norm."""
    rate = build_schedule(config, peak_rate)
    if delay_steps:
        rate = _delay_schedule(rate, delay_steps, config.train.warmup_steps)
    build = OPTIMIZERS.configured(config.train.optimizer, config)
    update_rule = build(rate, dataclasses.replace(config.train, learning_rate=peak_rate))
    return optax.chain(_clip_by_global_norm(config.train.clip_norm), update_rule)


def _clip_by_global_norm(max_norm: float) -> optax.GradientTransformation:
    """Return a transformation that scales the gradients down to at most this norm.

    Optax's own version divides each gradient, for which XLA makes a separate pass over memory. It
    folds a multiplication into the optimiser's pass, which saves a twentieth of a short CPU step.
    """

    def clip(gradients: Any, _: Any) -> Any:
        """Return the gradients, multiplied by one factor of at most 1."""
        return optax.tree.scale(jnp.minimum(max_norm / optax.tree.norm(gradients), 1), gradients)

    return optax.stateless(clip)


def _delay_schedule(rate: optax.Schedule, delay_steps: int, warmup_steps: int) -> optax.Schedule:
    """Return a schedule that is 0 for `delay_steps`, then rises to `rate` over `warmup_steps`."""

    def delayed_rate(updates_done: Any) -> Array:
        """Return the learning rate after this many updates, which is 0 during the delay."""
        scale = jnp.clip((updates_done + 1 - delay_steps) / max(warmup_steps, 1), 0, 1)
        return rate(updates_done) * scale

    return delayed_rate


def _add_warmup(config: TrainConfig, decay: Callable[[Array], Array]) -> optax.Schedule:
    """Return a schedule that rises linearly to its peak on the last warm-up step, and then decays.

    Args:
      config: The run's `train` settings.
      decay: Maps the remaining fraction of the steps after the warm-up to a fraction of the peak.
    """

    def rate(updates_done: Any) -> Array:
        """Return the learning rate after this many updates, with warm-up and decay."""
        done = jnp.asarray(updates_done, jnp.float32)
        warmup = (done + 1) / max(config.warmup_steps, 1)
        remaining = (config.steps - done) / max(config.steps - config.warmup_steps, 1)
        return config.learning_rate * jnp.minimum(warmup, decay(remaining))

    return rate
