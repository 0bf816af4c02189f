"""Amending a run, which means continuing it with another length, learning rate or schedule."""

from typing import Any

from spanbert_jax.config import keys
from spanbert_jax.config.phases import parse_phases
from spanbert_jax.config.schema import Config
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError

_ALWAYS_AMENDABLE = (
    "train.steps",
    "train.epochs",
    "train.warmup_steps",
    "train.warmup_share",
    "train.schedule",
    "train.decay_share",
    "train.learning_rate",
    "train.patience",
)


def amendable_keys(stored: Config, requested: Config) -> set[str]:
    """Return the config keys that `--amend` may change.

    These keys affect neither the order of the data nor the shapes of the optimiser's state.

    Args:
      stored: The config that is stored in the work directory.
      requested: The config of the current command.
    """
    amendable = set(_ALWAYS_AMENDABLE)
    if any(phase.share for phase in parse_phases(stored.train.phases)):
        amendable.remove("train.steps")  # It would move the boundaries between the phases.
    # Setting or unsetting this key would change the structure of the optimiser's state.
    if None not in (stored.train.head_learning_rate, requested.train.head_learning_rate):
        amendable.add("train.head_learning_rate")
    schedule_section = f"{requested.train.schedule}."
    return amendable | {key for key in keys.all_keys() if key.startswith(schedule_section)}


def describe_amendment(stored: Config, requested: Config, step: int) -> dict[str, Any] | None:
    """Log how a resumed run's config has changed, and return the entry for `config.json`.

    Args:
      stored: The config that is stored in the work directory.
      requested: The config of the current command.
      step: The step of the newest checkpoint.

    Returns:
      The step and a description of each change, or None if nothing has changed.

    Raises:
      UserError: The new number of steps is not greater than the number already done.
    """
    changes = keys.describe_differences(stored, requested)
    if not changes:
        return None
    if requested.train.steps <= step and requested.train.steps != stored.train.steps:
        raise UserError(
            f"The run is already at step {step:,}, so it cannot be amended to end at step "
            f"{requested.train.steps:,}. Raise train.steps or train.epochs."
        )
    log.info(f"Amending the run after step {step:,}: {'; '.join(changes)}.")
    return {"step": step, "changes": changes}
