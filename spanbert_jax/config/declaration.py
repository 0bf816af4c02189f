"""Declares a config key: its default, its limits and when it may change."""

import dataclasses
from collections.abc import Callable
from typing import Any

# The upper limit of any model dimension. Whether a model fits in memory is checked separately.
LARGEST_SIZE = 2**24


def key(
    default: Any,
    *,
    minimum: float | None = None,
    maximum: float | None = None,
    may_change_on_resume: bool = False,
    may_change_after_training: bool = False,
    fixed_by: str | None = None,
    automatic: bool = False,
    normalize: Callable[[Any], Any] | None = None,
) -> Any:
    """Return the dataclass field for a config key.

    Args:
      default: The key's default value, or a function that returns it.
      minimum: The lowest value allowed.
      maximum: The highest value allowed.
      may_change_on_resume: The key does not affect what a run computes, so a run may resume with
        another value.
      may_change_after_training: The key controls how input is read or decoded, so commands such as
        `predict` accept another value for a trained model.
      fixed_by: The name of the module whose weights determine the key. A run that loads those
        weights through `init_from` takes the key from them.
      automatic: If the user leaves the key unset, a run may choose it from its model or its data.
        Otherwise it gets `default`.
      normalize: Checks a value that may be written in several forms, and returns its stored form.
    """
    rules: dict[str, Any] = {
        "minimum": minimum,
        "maximum": maximum,
        "may_change_on_resume": may_change_on_resume,
        "may_change_after_training": may_change_after_training,
        "fixed_by": fixed_by,
        "automatic": automatic,
        "normalize": normalize,
    }
    if callable(default):
        return dataclasses.field(default_factory=default, metadata=rules)
    return dataclasses.field(default=default, metadata=rules)
