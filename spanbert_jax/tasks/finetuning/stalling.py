"""Tells a run that does little better than a trivial baseline, and says what to change."""

from spanbert_jax.config.schema import TRIAL_STEPS, Config
from spanbert_jax.runtime.console import log
from spanbert_jax.tasks.finetuning.recipe import Recipe

# These are shares of the way from a baseline's score to a perfect one.
_LEAST_GAIN, _LEAST_EARLY_GAIN = 0.1, 0.03


def warn_if_stalled(
    recipe: Recipe,
    inputs: int,
    metric: str,
    score: float,
    baselines: dict[str, float],
    config: Config,
    step: int,
) -> None:
    """`baselines` has the score of each trivial way to answer, by its description."""
    if not baselines or config.train.steps <= TRIAL_STEPS:
        return
    way, baseline = max(baselines.items(), key=lambda item: item[1])
    is_early = step < config.train.steps
    if score >= baseline + (_LEAST_EARLY_GAIN if is_early else _LEAST_GAIN) * (100 - baseline):
        return
    remedy = _remedy(recipe, inputs, config)
    log.warning(
        f"The model has learnt little{f' by step {step:,}' if is_early else ''}: its {metric} is "
        f"{score:.1f}, and {way} gives {baseline:.1f}. {remedy} If that does not help, "
        "check the labels with `spanbert inspect`."
    )


def _remedy(recipe: Recipe, inputs: int, config: Config) -> str:
    """Names the setting that is far from the rules. If none is, a longer run is the best bet."""
    train, rate = config.train, recipe.rate(config.model, inputs)
    least = recipe.least_steps(config.model)
    changes = []
    if not train.freeze_encoder and not rate / 2 < train.learning_rate < 2 * rate:
        changes.append(f"train.learning_rate={rate:.2g} in place of {train.learning_rate:.2g}")
    if train.steps < least or not changes:
        steps = least if train.steps < least else 3 * train.steps
        changes.append(f"train.steps={steps} in place of {train.steps}")
    return f"Try {' and '.join(changes)}."
