"""Tells the user when a run has learnt little more than an answer that needs no model."""

from spanbert_jax.config.schema import TRIAL_STEPS, TrainConfig
from spanbert_jax.runtime.console import log

# Of the way from the baseline to a perfect score.
_LEAST_GAIN = 0.1


def warn_if_stalled(
    metric: str, score: float, baselines: dict[str, float], config: TrainConfig
) -> None:
    """`baselines` has the score of each trivial way to answer, by its description."""
    if not baselines or config.steps <= TRIAL_STEPS:
        return
    way, baseline = max(baselines.items(), key=lambda item: item[1])
    if score >= baseline + _LEAST_GAIN * (100 - baseline):
        return
    log.warning(
        f"The model has learnt little: its {metric} is {score:.1f}, and {way} gives "
        f"{baseline:.1f}. Train for longer than these {config.steps:,} steps (train.epochs), try "
        f"train.learning_rate={config.learning_rate / 3:.2g} and {config.learning_rate * 3:.2g}, "
        "or another seed. If nothing helps, check the labels with `predict --side-by-side`."
    )
