"""The record that each step of a migration changes."""

import dataclasses
from typing import Any

from spanbert_jax.config.keys import Settings


@dataclasses.dataclass
class Stored:
    """The settings and metadata of a run or an export.

    Attributes:
        settings: The value of each config key.
        metadata: The task's metadata, such as its labels.
        placeholders: For each key that the run's command did not set, the value that the same
            command gives today. When the run resumes, that value is replaced by the stored one.
        is_finished: Whether training has ended.
        valid_digest: The hash of the validation data. A run without one gets it when it resumes.
    """

    settings: Settings
    metadata: dict[str, Any]
    placeholders: Settings = dataclasses.field(default_factory=dict)
    is_finished: bool = True
    valid_digest: str | None = None

    @property
    def has_training_settings(self) -> bool:
        """Whether the `train` section was stored, which is true of a run but not of an export."""
        return "train.epochs" in self.settings

    def keep(self, key: str, earlier: Any, today: Any) -> None:
        """Keep a key at its earlier default, even when the run's command is repeated today.

        Args:
            key: A config key whose default has changed, or that is new.
            earlier: The old default, or the value that gives the behaviour from before the key.
            today: The value that a command gets today if it does not set the key.
        """
        if self.settings.setdefault(key, earlier) == earlier:
            self.placeholders.setdefault(key, today)
