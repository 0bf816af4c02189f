"""Going on with a run under another length, rate or schedule."""

from typing import Any

from spanbert_jax.config import keys
from spanbert_jax.config.schema import Config
from spanbert_jax.runtime.console import log
from spanbert_jax.runtime.errors import UserError

_KEYS = "steps epochs warmup_steps warmup_share schedule decay_share learning_rate patience"


def amendable_keys(stored: Config, wanted: Config) -> set[str]:
    """Those that change neither the data's order nor the shapes of the optimiser's state."""
    names = {f"train.{name}" for name in _KEYS.split()}
    if None not in (stored.train.head_learning_rate, wanted.train.head_learning_rate):
        names.add("train.head_learning_rate")
    return names | {key for key in keys.all_keys() if key.startswith(f"{wanted.train.schedule}.")}


def amendment(stored: Config, wanted: Config, step: int) -> dict[str, Any] | None:
    """What the work directory records of a change after that step, if there is one."""
    if not (changes := keys.differences(stored, wanted)):
        return None
    if wanted.train.steps <= step and wanted.train.steps != stored.train.steps:
        raise UserError(
            f"The run is at step {step:,}, so it cannot be amended to {wanted.train.steps:,} "
            "steps. Raise train.steps or train.epochs."
        )
    log.info(f"Amending the run after step {step:,}: {'; '.join(changes)}.")
    return {"step": step, "changes": changes}
