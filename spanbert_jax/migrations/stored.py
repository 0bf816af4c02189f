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
        """Whether the saved config has a `train` section, which a run has and an export lacks."""
        return "train.epochs" in self.settings

    def keep(self, key: str, earlier: Any, today: Any) -> None:
        """Make a model saved by an older release keep a config key's old default.

        A missing key gets the value `earlier`. If the key has that value, a resumed run also keeps
        it when its command, by not setting the key, asks for the new default.

        Args:
            key: A config key whose default has changed, or that is new.
            earlier: The old default, or the value that gives the behaviour from before the key.
            today: The value that a command gets today if it does not set the key.
        """
        if self.settings.setdefault(key, earlier) == earlier:
            self.placeholders.setdefault(key, today)
