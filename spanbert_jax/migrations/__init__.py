"""Upgrades what earlier releases stored. No other part of the package knows their formats.

A stored model must never get today's default for a key that decides its results. So a release that
adds such a key, or changes a default, raises `FORMAT_VERSION` and adds a step in a new module.
"""

from collections.abc import Callable
from typing import Any

from spanbert_jax.migrations import version_1, version_2, version_3
from spanbert_jax.migrations.stored import Stored

__all__ = ["FORMAT_VERSION", "Stored", "upgrade_export", "upgrade_stored"]

FORMAT_VERSION = 4  # The version of work directories and exports.
# Each step upgrades its version to the next one.
_STEPS: tuple[Callable[[Stored], None], ...] = (
    version_1.upgrade,
    version_2.upgrade,
    version_3.upgrade,
)


def upgrade_stored(stored: Stored, version: int) -> Stored:
    """Upgrade a saved run's or export's settings and metadata to the current format version.

    `version` is the one that they were written in. They are changed in place, and also returned.
    """
    for upgrade in _STEPS[version - 1 :]:
        upgrade(stored)
    return stored


def upgrade_export(extras: dict[str, Any]) -> dict[str, Any]:
    """Return the `spanbert_jax` part of an export's config.json in today's format."""
    version = extras["format_version"]
    if version == 1:
        extras = extras | version_1.missing_export_fields(extras["settings"]["task"])
    model = upgrade_stored(Stored(extras["settings"], extras["head"]), version)
    return extras | {"settings": model.settings, "head": model.metadata}
