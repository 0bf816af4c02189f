"""Upgrades format version 1, which release 0.1.0 wrote."""

from typing import Any

from spanbert_jax.config.keys import Settings
from spanbert_jax.migrations.stored import Stored

# The keys that version 2 added, with the values that give the behaviour of version 1.
_ADDED_KEYS: Settings = {
    "model.architecture": "bert",
    "model.norm_epsilon": None,
    "data.weights": (),
    "train.optimizer": "adamw",
    "train.schedule": "linear",
    "train.decay_share": 0.5,
    "train.muon_adam_share": 0.6,
    "train.freeze_encoder": False,
    "train.best_metric": None,
    "train.patience": None,
    "objective.sbo_weight": 1.0,
    "objective.unigram_start": False,
    "objective.validation": "as_trained",
    "objective.losses": (),
    "coref.method": "ranking",
    "glue.unlabelled": "auto",
    "relation.negative_label": "auto",
}


def upgrade(stored: Stored) -> None:
    """Upgrade a saved config from format version 1 to 2, in place, by adding the new keys.

    Each gets the value that preserves the old behaviour.
    """
    stored.settings = _ADDED_KEYS | stored.settings


def missing_export_fields(task: str) -> dict[str, Any]:
    """Return the config.json fields to add to a model exported in format version 1.

    Only the coreference head had no counterpart in transformers, and so kept our tensor names.
    """
    return {"modules": [task] if task == "coref" else [], "head_digest": None}
