"""Warns when a run does little better than a trivial baseline, and says what to change."""

import statistics
from collections.abc import Mapping, Sequence

from spanbert_jax.config.schema import TRIAL_STEPS, Config
from spanbert_jax.runtime.console import log

# How far a run must have come, as a fraction of the way from the baseline to a perfect score.
_MIN_FINAL_GAIN = 0.1
_MIN_EARLY_GAIN = 0.03
# A training loss below this fraction of the first one means that the training data is fitted.
_FITTED_LOSS_FRACTION = 0.1
# A loss counts as still falling if its last third is below this fraction of its middle third.
_FALLING_LOSS_FRACTION = 0.97


def warn_if_stalled(
    *,
    metric: str,
    score: float,
    baselines: Mapping[str, float],
    training_losses: Sequence[float],
    default_learning_rate: float,
    minimum_steps: int,
    config: Config,
    step: int,
) -> None:
    """Log a warning with advice if a validation score is hardly above the best trivial baseline.

    Args:
      metric: The name of the main metric, which is a percentage.
      score: Its value on the validation data.
      baselines: The score of each trivial way to answer, by a description of it.
      training_losses: The training losses that the run has logged so far.
      default_learning_rate: The rate that `train.auto` would choose for this run.
      minimum_steps: The fewest steps that `train.auto` would choose.
      config: The run's config.
      step: The step that the score belongs to.
    """
    if not baselines or config.train.steps <= TRIAL_STEPS:
        return
    description, baseline = max(baselines.items(), key=lambda item: item[1])
    is_early = step < config.train.steps
    min_gain = _MIN_EARLY_GAIN if is_early else _MIN_FINAL_GAIN
    if score >= baseline + min_gain * (100 - baseline):
        return
    when = f" by step {step:,}" if is_early else ""
    log.warning(
        f"The model has learnt little{when}: its validation {metric} is {score:.1f}, and "
        f"{description} gives {baseline:.1f}. "
        f"{_advice(training_losses, default_learning_rate, minimum_steps, config)} You can also "
        "check how the labels were read with `spanbert inspect`."
    )


def _advice(
    losses: Sequence[float], default_learning_rate: float, minimum_steps: int, config: Config
) -> str:
    """Return the remedy that follows from the training loss curve and the run's settings."""
    train = config.train
    if train.encoder_layers == 0 and train.auto:
        return (
            "A frozen encoder's vectors may not show what these labels depend on. Train the "
            "encoder too, with the same config but without :fast or train.encoder_layers=0."
        )
    third = len(losses) // 3
    recent_loss = statistics.fmean(losses[-max(third, 1) :]) if losses else None
    if recent_loss is not None and recent_loss < _FITTED_LOSS_FRACTION * losses[0]:
        return (
            f"The training loss has already fallen to {recent_loss:.2g}, so the model has "
            "overfitted and a longer run will not help. Label more examples, start from a larger "
            "encoder, or first adapt the encoder to your text with --config=adapt."
        )

    changes = []
    is_rate_usual = default_learning_rate / 2 < train.learning_rate < 2 * default_learning_rate
    if not is_rate_usual and not train.trains_only_heads:
        changes.append(
            f"train.learning_rate={default_learning_rate:.2g} in place of {train.learning_rate:.2g}"
        )
    if train.steps < minimum_steps:
        changes.append(f"train.steps={minimum_steps} in place of {train.steps}")
    if changes:
        return f"Try {' and '.join(changes)}."

    if recent_loss is None or not third:
        return "Too few training losses are logged to tell why. Lower train.log_every to see more."
    if recent_loss < _FALLING_LOSS_FRACTION * statistics.fmean(losses[-2 * third : -third]):
        return (
            f"The training loss is still falling. Try train.steps={3 * train.steps} in place of "
            f"{train.steps}."
        )
    return (
        f"The training loss has stopped falling at {recent_loss:.2g}, so a longer run is unlikely "
        "to help. Try a larger encoder."
    )
