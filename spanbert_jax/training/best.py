"""Which checkpoint is the model, and when to stop waiting for a better one."""

from spanbert_jax.config.schema import TrainConfig
from spanbert_jax.runtime.errors import UserError
from spanbert_jax.training.checkpoint_files import Best
from spanbert_jax.training.job import Metrics


def is_best(figures: Metrics, best: Best | None, metric: str | None, is_last: bool) -> bool:
    if metric is None:
        return is_last
    sign = -1 if metric.endswith("loss") else 1
    return best is None or sign * figures[metric] > sign * best.figures[metric]


def is_out_of_patience(step: int, best: Best | None, config: TrainConfig) -> bool:
    """It follows from the steps alone, so a resumed run decides the same."""
    if not (config.patience and config.valid_every and best):
        return False
    return step % config.valid_every == 0 and (
        step - best.step >= config.patience * config.valid_every
    )


def check_metric(metric: str, figures: Metrics) -> None:
    if metric not in figures:
        raise UserError(f"train.best_metric must be one of {', '.join(figures)}, not {metric!r}.")
